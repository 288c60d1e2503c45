"""The launch of conv_mma.cl, on NVIDIA's GPUs from Ampere on."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from runner.compute.plan import Constant, Launch, TiledLaunch, regroupable
from runner.compute.source import ints, parts_of, rounded_up
from runner.nn.graph import REAL
from runner.nn.kernels import source
from runner.nn.kernels.convolution import Convolution
from runner.nn.views import View, channels_last

_CHUNK, _RUN = 16, 8
_ALIGNING_GROUP = 256
_FEW_ROWS, _DEEP_BYTES = 16, 1024
# The others have no more TF32 arithmetic than float32, and three products would be slower than one.
_FAST_AT_TF32 = ((8, 0), (9, 0), (10, 0))


class MmaTile(NamedTuple):
    block_rows: int
    columns: int
    warps_down: int
    warps_across: int
    stages: int
    chunks: int


def applies(conv: Convolution) -> bool:
    capability = conv.device.capability
    return capability in _FAST_AT_TF32 or (capability >= (8, 0) and conv.weight_type != REAL)


def launches(conv: Convolution) -> list[Launch]:
    dtype, before = conv.weight_type, list[Launch]()
    size = np.dtype(dtype).itemsize
    piece = _CHUNK // 2 if conv.filters.shape[1] * size <= _CHUNK // 2 else _CHUNK
    if conv.x.dtype != dtype or not conv.is_aligned(piece // size):
        before, conv = _aligned(conv, dtype, piece // size)
    tile = _tile(conv, dtype)
    step = tile.chunks * _CHUNK // size
    steps = parts_of(conv.depth, step)
    flags = {"POINTWISE": conv.is_pointwise and not conv.depth % step, "WHOLE_RUNS": not conv.columns % _RUN}
    program = conv.program(
        "ptx.cl",
        "conv_mma.cl",
        PIECE=piece,
        **{name.upper(): value for name, value in tile._asdict().items()},
        **{name: 1 for name, is_so in flags.items() if is_so},
    )
    weights = _as_fragments(conv.packed(conv.filters, tile.columns, steps * step, dtype), tile.columns, size)
    taps = Constant.of(conv.taps((steps + 1) * step)[:: piece // size].copy())
    args = (weights, conv.packed(conv.bias, tile.columns, 1), taps, *ints(steps), *conv.arguments())
    group = 32 * tile.warps_down * tile.warps_across
    items = (conv.groups * parts_of(conv.columns, tile.columns) * group,)
    launch = TiledLaunch(conv.label, program, "conv_tensor_cores", args, items, (group,), conv.rows, tile.block_rows)
    return [*before, launch]


def _tile(conv: Convolution, dtype: str) -> MmaTile:
    """By shape alone, so that a compiled model serves any batch. Each fits the 48 KiB that OpenCL promises."""
    if conv.columns <= 32:
        return MmaTile(128, 32, 4, 1, stages=3, chunks=4)
    if conv.rows < _FEW_ROWS:  # Too few groups to hide each other's waits.
        return MmaTile(64, 64, 2, 2, stages=3, chunks=8)
    # Longer steps meet fewer barriers, and shorter ones start sooner.
    stages, chunks = (2, 8) if conv.depth * np.dtype(dtype).itemsize >= _DEEP_BYTES else (3, 4)
    if dtype == REAL:  # Its three products need the registers.
        return MmaTile(64, 64, 2, 2, stages, chunks)
    is_wide = not parts_of(conv.columns, 64) % 2
    return MmaTile(64, 128, 1, 4, stages, chunks) if is_wide else MmaTile(128, 64, 2, 2, stages, chunks)


def _aligned(conv: Convolution, dtype: str, multiple: int) -> tuple[list[Launch], Convolution]:
    """Copies the input to `dtype`, channels last, and pads each group's channels with zeros to a `multiple`."""
    x, channels = conv.x, conv.filters.shape[1]
    spare = (0, -channels % multiple)
    copied = View.new(dtype, (x.shape[0], conv.groups * (channels + spare[1]), *x.shape[2:]), channels_last(4))
    types = {"IN": source.C_TYPES[x.dtype], "OUT": source.C_TYPES[dtype]}
    program = source.program(conv.device, ["conv_align.cl"], multiple, source.COPY, False, **types)
    sizes = ints(x.pitch, x.offset, *x.strides, x.shape[0], *x.shape[2:], conv.groups, channels)
    args = (x.memory, copied.memory, *sizes)

    def launch_within(most: int) -> Launch:
        group = conv.device.group_size(most)
        items = rounded_up(copied.pitch // multiple, group)
        return Launch(conv.label, program, "align_input", args, (items,), (group,))

    launch = regroupable(launch_within, _ALIGNING_GROUP)
    return [launch], replace(conv, x=copied, filters=np.pad(conv.filters, ((0, 0), spare, (0, 0), (0, 0))))


def _as_fragments(packed: Constant, columns: int, size: int) -> Constant:
    """In the order in which lanes hold them, so that 16 bytes serve a lane for two products."""
    depth_axes, column_axes = (2, 4, 4 // size), (columns // 32, 4, 2, 2, 2)
    order = (0, 4, 6, 5, 8, 2, 7, 1, 3)
    return Constant(packed.nbytes, lambda: packed.data().reshape(-1, *depth_axes, *column_axes).transpose(order).copy())
