"""The launch of conv_gpu.cl, which any GPU can run."""

from runner.compute.plan import Constant, Launch, TiledLaunch
from runner.compute.source import ints, parts_of
from runner.nn.kernels import source
from runner.nn.kernels.convolution import Convolution

_GROUP, _BLOCK_ROWS, _DEPTH = 256, 128, 16
_TILES = {128: (16, 8), 64: (16, 4), 32: (8, 4)}  # By columns: the work items across, and the columns of each.


def launches(conv: Convolution) -> list[Launch]:
    # A wider tile does more for each fetch, which is worth a few columns of padding.
    width = min(_TILES, key=lambda columns: parts_of(conv.columns, columns) * (columns + 24))
    across, span = _TILES[width]
    depth, dtype = parts_of(conv.depth, _DEPTH) * _DEPTH, conv.weight_type
    packed = conv.packed(conv.filters, width, depth, dtype)
    weights = Constant(packed.nbytes, lambda: packed.data().reshape(-1, 4, across).swapaxes(1, 2).copy())
    sizes = {"GROUP": _GROUP, "BLOCK_ROWS": _BLOCK_ROWS, "DEPTH": _DEPTH, "ACROSS": across, "SPAN": span}
    sizes |= {"ALIGNED": 1} if conv.is_aligned(4) else {}
    program = conv.program("conv_gpu.cl", WEIGHT=source.C_TYPES[dtype], **sizes)
    args = (weights, Constant.of(conv.bias), Constant.of(conv.taps(depth)), *ints(depth), *conv.arguments())
    items = (conv.groups * parts_of(conv.columns, width) * _GROUP,)
    return [TiledLaunch(conv.label, program, "conv_tiles", args, items, (_GROUP,), conv.rows, _BLOCK_ROWS)]
