"""The launch of conv_gpu.cl, which any GPU can run."""

import numpy as np

from runner.compute.plan import Constant, Launch, TiledLaunch
from runner.nn.graph import REAL
from runner.nn.kernels import source
from runner.nn.kernels.convolution import Convolution
from runner.stages.source import ints, parts_of

_GROUP, _BLOCK_ROWS, _DEPTH = 256, 128, 16
_TILES = {128: (16, 8), 64: (16, 4), 32: (8, 4)}  # By columns: the work items across, and the columns of each.
_NOWHERE = 2**30


def launches(conv: Convolution) -> list[Launch]:
    # A wider tile does more for each fetch, which is worth a few columns of padding.
    width = min(_TILES, key=lambda columns: parts_of(conv.columns, columns) * (columns + 24))
    across, span = _TILES[width]
    depth, x = parts_of(conv.depth, _DEPTH) * _DEPTH, conv.x
    dtype = "float16" if conv.is_half and np.abs(conv.filters).max() < np.finfo(np.float16).max else REAL
    packed = conv.packed(conv.filters, width, depth, dtype)
    weights = Constant(packed.nbytes, lambda: packed.data().reshape(-1, 4, across).swapaxes(1, 2).copy())

    channels, height, kernel_width = conv.filters.shape[1:]
    dy, dx, channel = np.indices((height, kernel_width, channels)).reshape(3, -1) * np.c_[[*conv.dilation, 1]]
    taps = np.full((depth, 4), _NOWHERE, np.int32)
    taps[: conv.depth, :3] = np.c_[dy * x.strides[2] + dx * x.strides[3] + channel, dy, dx]

    moves = (stride for axis, stride in enumerate(x.strides) if axis != 1 and x.shape[axis] > 1)
    is_aligned = not any(each % 4 for each in (channels, x.pitch, x.offset, *moves))
    sizes = {"GROUP": _GROUP, "BLOCK_ROWS": _BLOCK_ROWS, "DEPTH": _DEPTH, "ACROSS": across, "SPAN": span}
    program = conv.program("conv_gpu.cl", WEIGHT=source.C_TYPES[dtype], **sizes, **{"ALIGNED": 1} if is_aligned else {})
    args = (weights, Constant.of(conv.bias), Constant.of(taps), *ints(depth), *conv.arguments())
    items = (conv.groups * parts_of(conv.columns, width) * _GROUP,)
    return [TiledLaunch(conv.label, program, "conv_tiles", args, items, (_GROUP,), conv.rows, _BLOCK_ROWS)]
