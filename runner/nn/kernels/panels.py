"""The general convolution on a CPU (conv_cpu.cl): input patches are packed into panels and multiplied in tiles."""

import numpy as np

from runner.compute.plan import Constant, Launch, TiledLaunch
from runner.compute.source import ints
from runner.nn.kernels import source
from runner.nn.kernels.convolution import Convolution
from runner.rounding import ceil_div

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
    per_word = 1 if not conv.is_integer else 4 if conv.device.avx512f and conv.device.vnni else 2
    depth = ceil_div(conv.depth, per_word)
    depth_step = ceil_div(depth, ceil_div(depth, _DEPTH) * lanes) * lanes
    sizes = {"ROWS": rows, "VECTORS": vectors, "DEPTH": _DEPTH, "BLOCK_ROWS": _BLOCK_ROWS, "BLOCK_TILES": max_tiles}
    sizes |= {"PER_WORD": per_word} | ({"VNNI": 1} if per_word == 4 else {})
    program = conv.program("products_cpu.cl", "conv_cpu.cl", **sizes)
    if conv.is_integer:
        weights = _integer_weights(conv, width, depth, per_word)
    else:
        weights = conv.packed(conv.filters, width, depth), conv.packed(conv.bias, width, 1)
    args = (*weights, *ints(ceil_div(tiles, blocks), depth_step), *conv.arguments())
    items = (conv.groups * blocks,)
    return [TiledLaunch(conv.label, program, "conv_panels", args, items, (1,), conv.rows, _BLOCK_ROWS)]


def _integer_weights(conv: Convolution, width: int, depth: int, per_word: int) -> tuple[Constant, Constant]:
    """Returns the filters, with `per_word` consecutive terms in each of `depth` words, and the bias."""
    packed = conv.packed(conv.filters, width, depth * per_word, f"int{32 // per_word}")
    filters = Constant(packed.nbytes, lambda: packed.data().reshape(-1, per_word, width).swapaxes(1, 2).copy())
    raised_by = 128 if conv.x.dtype == "int8" else 0
    bias = conv.bias - raised_by * conv.filters.sum(axis=(1, 2, 3), dtype=np.int32)
    return filters, conv.packed(bias, width, 1, "int32")
