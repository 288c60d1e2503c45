"""The general convolution on a CPU (conv_cpu.cl): input patches are packed into panels and multiplied in tiles."""

from runner.compute.plan import Launch, TiledLaunch
from runner.compute.source import ceil_div, ints
from runner.nn.kernels import source
from runner.nn.kernels.convolution import Convolution

_BLOCK_ROWS, _BLOCK_COLUMNS = 96, 256
_DEPTH = 128  # The weights of a tile over this depth stay in the first-level cache.


def launches(conv: Convolution) -> list[Launch]:
    lanes = source.vector_lanes(conv.device)
    # AVX-512 has twice the registers, and so room for twice the rows.
    rows, vectors = 12 if conv.device.avx512f else 6, 2
    if conv.columns <= lanes:  # The first layer of many detectors would leave a second vector empty.
        rows, vectors = 12, 1
    width = vectors * lanes
    tiles, max_tiles = ceil_div(conv.columns, width), _BLOCK_COLUMNS // width
    blocks = ceil_div(tiles, max_tiles)
    depth_step = ceil_div(conv.depth, ceil_div(conv.depth, _DEPTH) * lanes) * lanes
    program = conv.program(
        "conv_cpu.cl", ROWS=rows, VECTORS=vectors, DEPTH=_DEPTH, BLOCK_ROWS=_BLOCK_ROWS, BLOCK_TILES=max_tiles
    )
    weights = conv.packed(conv.filters, width, conv.depth), conv.packed(conv.bias, width, 1)
    args = (*weights, *ints(ceil_div(tiles, blocks), depth_step), *conv.arguments())
    items = (conv.groups * blocks,)
    return [TiledLaunch(conv.label, program, "conv_panels", args, items, (1,), conv.rows, _BLOCK_ROWS)]
