"""The ways to run a convolution. Each says where it applies, and the first that does is taken."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from runner.compute.plan import Constant, Launch, TiledLaunch
from runner.frames.spec import Array
from runner.nn.graph import REAL
from runner.nn.kernels import source
from runner.nn.kernels.convolution import Convolution
from runner.nn.kernels.loop import Loop, table
from runner.nn.views import View
from runner.nn.windows import within
from runner.stages.source import ints, parts_of

_CPU_BLOCK_ROWS, _CPU_BLOCK_COLUMNS = 96, 256
_CPU_DEPTH = 128  # The weights of a tile over this depth stay in the first-level cache.
_GPU_GROUP, _GPU_BLOCK_ROWS, _GPU_DEPTH = 256, 128, 16
_GPU_TILES = {128: (16, 8), 64: (16, 4), 32: (8, 4)}  # By columns: the work items across, and the columns of each.
_NOWHERE = 2**30


class Algorithm(NamedTuple):
    applies: Callable[[Convolution], bool]
    launches: Callable[[Convolution], Sequence[Launch]]


def launches_for(conv: Convolution) -> Sequence[Launch]:
    *before, last = next(each for each in ALGORITHMS if each.applies(conv)).launches(conv)
    return [*before, replace(last, flops=2 * conv.rows * conv.filters.size)]


def _depthwise(conv: Convolution) -> list[Launch]:
    items, channels, height, width = conv.out.shape
    shape = (items, conv.groups, conv.columns, height, width)

    def grouped(view: View) -> View:
        return replace(view, shape=shape, strides=(view.strides[0], conv.columns, 1, *view.strides[2:]))

    def by_channel(values: Array) -> View:
        return replace(View.of(values), shape=shape, strides=(0, conv.columns, 1, 0, 0))

    def taps(axis: int) -> View:
        starts = np.arange(shape[3 + axis]) * conv.stride[axis] - conv.before[axis]
        positions = np.add.outer(starts, np.arange(conv.filters.shape[2 + axis]) * conv.dilation[axis])
        return table(within(positions, conv.x.shape[2 + axis], "constant").astype(np.int32), 3 + axis, shape)

    x = replace(conv.x, shape=shape, strides=(*conv.x.strides[:2], 0, 0, 0))
    sizes = dict(zip(("height", "width"), conv.filters.shape[2:], strict=True))
    loop = Loop(
        "depthwise",
        grouped(conv.out),
        {"x": x, "filter": by_channel(conv.filters.reshape(channels, -1).T), "bias": by_channel(conv.bias)},
        {"tap_rows": taps(0), "tap_columns": taps(1)},
        sizes | {"row_stride": conv.x.strides[2], "column_stride": conv.x.strides[3], "channels": channels},
        conv.then,
        [grouped(each) if isinstance(each, View) else by_channel(each) for each in conv.extras],
        reads=conv.depth,
    )
    return [loop.launch(conv.label, conv.device)]


def _panels(conv: Convolution) -> list[Launch]:
    lanes = source.lanes_of(conv.device)
    # AVX-512 has twice the registers, and so room for twice the rows.
    rows, vectors = 12 if conv.device.avx512f else 6, 2
    width = vectors * lanes
    tiles, most_tiles = parts_of(conv.columns, width), _CPU_BLOCK_COLUMNS // width
    blocks = parts_of(tiles, most_tiles)
    stretch = parts_of(conv.depth, parts_of(conv.depth, _CPU_DEPTH) * lanes) * lanes
    program = conv.program(
        "conv_cpu.cl", ROWS=rows, VECTORS=vectors, DEPTH=_CPU_DEPTH, BLOCK_ROWS=_CPU_BLOCK_ROWS, BLOCK_TILES=most_tiles
    )
    weights = conv.packed(conv.filters, width, conv.depth), conv.packed(conv.bias, width, 1)
    args = (*weights, *ints(parts_of(tiles, blocks), stretch), *conv.arguments())
    items = (conv.groups * blocks,)
    return [TiledLaunch(conv.label, program, "conv_panels", args, items, (1,), conv.rows, _CPU_BLOCK_ROWS)]


def _tiles(conv: Convolution) -> list[Launch]:
    # A wider tile does more for each fetch, which is worth a few columns of padding.
    width = min(_GPU_TILES, key=lambda columns: parts_of(conv.columns, columns) * (columns + 24))
    across, span = _GPU_TILES[width]
    depth, x = parts_of(conv.depth, _GPU_DEPTH) * _GPU_DEPTH, conv.x
    dtype = "float16" if conv.is_half and np.abs(conv.filters).max() < np.finfo(np.float16).max else REAL
    packed = conv.packed(conv.filters, width, depth, dtype)
    weights = Constant(packed.nbytes, lambda: packed.data().reshape(-1, 4, across).swapaxes(1, 2).copy())

    channels, height, kernel_width = conv.filters.shape[1:]
    dy, dx, channel = np.indices((height, kernel_width, channels)).reshape(3, -1) * np.c_[[*conv.dilation, 1]]
    taps = np.full((depth, 4), _NOWHERE, np.int32)
    taps[: conv.depth, :3] = np.c_[dy * x.strides[2] + dx * x.strides[3] + channel, dy, dx]

    moves = (stride for axis, stride in enumerate(x.strides) if axis != 1 and x.shape[axis] > 1)
    is_aligned = not any(each % 4 for each in (channels, x.pitch, x.offset, *moves))
    sizes = {"GROUP": _GPU_GROUP, "BLOCK_ROWS": _GPU_BLOCK_ROWS, "DEPTH": _GPU_DEPTH, "ACROSS": across, "SPAN": span}
    program = conv.program("conv_gpu.cl", WEIGHT=source.C_TYPES[dtype], **sizes, **{"ALIGNED": 1} if is_aligned else {})
    args = (weights, Constant.of(conv.bias), Constant.of(taps), *ints(depth), *conv.arguments())
    items = (conv.groups * parts_of(conv.columns, width) * _GPU_GROUP,)
    return [TiledLaunch(conv.label, program, "conv_tiles", args, items, (_GPU_GROUP,), conv.rows, _GPU_BLOCK_ROWS)]


ALGORITHMS = (
    Algorithm(lambda conv: conv.groups > 1 and conv.filters.shape[1] == 1, _depthwise),
    Algorithm(lambda conv: conv.device.is_cpu, _panels),
    Algorithm(lambda conv: True, _tiles),
)
