"""Convolution on the tensor cores of NVIDIA's GPUs from Ampere on (conv_mma.cl)."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from runner.compute.plan import Constant, Launch, TiledLaunch
from runner.compute.source import ceil_div, flags, ints, launch_of_items
from runner.nn.graph import REAL
from runner.nn.kernels import source
from runner.nn.kernels.convolution import Convolution
from runner.nn.views import View, channels_last

_CHUNK, _RUN = 16, 8  # The bytes in one asynchronous copy, and the adjacent output channels that a lane stores.
_ALIGNING_GROUP = 256
_FEW_ROWS, _DEEP_BYTES = 16, 1024
# The compute capabilities on which fp32 uses the tensor cores. On the others TF32 is no faster than float32, so the
# three TF32 products that replace one float32 product would be slower.
_FAST_AT_TF32 = ((8, 0), (9, 0), (10, 0))


class MmaTile(NamedTuple):
    """The tiling of one work group. Each field becomes the define of the same name in conv_mma.cl."""

    block_rows: int
    columns: int
    warps_down: int
    warps_across: int
    stages: int
    chunks: int


def applies(conv: Convolution) -> bool:
    return conv.device.capability in _FAST_AT_TF32 or (conv.device.has_ptx and conv.weight_type != REAL)


def launches(conv: Convolution) -> list[Launch]:
    dtype, preparation = "int8" if conv.is_integer else conv.weight_type, list[Launch]()
    input_type, sum_type = (conv.x.dtype, "int32") if conv.is_integer else (dtype, REAL)
    size = np.dtype(dtype).itemsize
    piece = _CHUNK // 2 if conv.filters.shape[1] * size <= _CHUNK // 2 else _CHUNK
    if conv.x.dtype != input_type or not conv.is_aligned(piece // size):
        preparation, conv = _align_input(conv, input_type, piece // size)
    tile = _choose_tile(conv, dtype)
    step = tile.chunks * _CHUNK // size
    steps = ceil_div(conv.depth, step)
    program = conv.program(
        "ptx.cl",
        "conv_mma.cl",
        PIECE=piece,
        SUM=source.C_TYPES[sum_type],
        **{name.upper(): value for name, value in tile._asdict().items()},
        **flags(
            POINTWISE=conv.is_pointwise and not conv.depth % step,
            WHOLE_RUNS=conv.has_aligned_epilogue(_RUN),
            COPIES_PADDING=conv.is_padded and conv.zero != 0,
        ),
    )
    weights = _as_fragments(conv.packed(conv.filters, tile.columns, steps * step, dtype), tile.columns, size)
    taps = Constant.of(conv.taps((steps + 1) * step)[:: piece // size].copy())
    padding = Constant.of(np.full(_CHUNK, conv.zero, input_type))
    args = (weights, conv.packed(conv.bias, tile.columns, 1, sum_type), taps, padding, *ints(steps), *conv.arguments())
    group = 32 * tile.warps_down * tile.warps_across
    items = (conv.groups * ceil_div(conv.columns, tile.columns) * group,)
    launch = TiledLaunch(conv.label, program, "conv_tensor_cores", args, items, (group,), conv.rows, tile.block_rows)
    return [*preparation, launch]


def _choose_tile(conv: Convolution, dtype: str) -> MmaTile:
    """Returns the tiling for a layer. Every tiling fits in the 48 KiB of local memory that OpenCL promises.

    The choice depends on the shape of one frame and never on the batch size, so that a compiled model serves any batch.
    """
    if conv.columns <= 32:
        return MmaTile(128, 32, 4, 1, stages=3, chunks=4)
    if conv.rows < _FEW_ROWS:  # There are too few work groups to hide each other's memory latency.
        return MmaTile(64, 64, 2, 2, stages=3, chunks=8)
    # Longer steps need fewer barriers, and shorter ones start multiplying sooner.
    stages, chunks = (2, 8) if conv.depth * np.dtype(dtype).itemsize >= _DEEP_BYTES else (3, 4)
    if dtype == REAL:  # The three TF32 products need the registers that a larger tile would take.
        return MmaTile(64, 64, 2, 2, stages, chunks)
    is_wide = not ceil_div(conv.columns, 64) % 2
    return MmaTile(64, 128, 1, 4, stages, chunks) if is_wide else MmaTile(128, 64, 2, 2, stages, chunks)


def _align_input(conv: Convolution, dtype: str, multiple: int) -> tuple[list[Launch], Convolution]:
    """Returns a launch that copies the input to an aligned layout, and the convolution that reads the copy.

    The copy is of `dtype`, channels last, with each group's channels padded with zeros to a multiple of `multiple`.
    """
    x, channels = conv.x, conv.filters.shape[1]
    padding = (0, -channels % multiple)
    copied = View.new(dtype, (x.shape[0], conv.groups * (channels + padding[1]), *x.shape[2:]), channels_last(4))
    types = {"IN": source.C_TYPES[x.dtype], "OUT": source.C_TYPES[dtype]}
    program = source.program(conv.device, ["conv_align.cl"], multiple, source.COPY, False, **types)
    sizes = ints(x.pitch, x.offset, *x.strides, x.shape[0], *x.shape[2:], conv.groups, channels)
    args = (x.memory, copied.memory, *sizes)
    items = copied.pitch // multiple
    launch = launch_of_items(conv.device, conv.label, program, "align_input", args, items, _ALIGNING_GROUP)
    return [launch], replace(conv, x=copied, filters=np.pad(conv.filters, ((0, 0), padding, (0, 0), (0, 0))))


def _as_fragments(packed: Constant, columns: int, size: int) -> Constant:
    """Reorders packed weights as the lanes of a warp hold them, so that a lane's 16-byte load serves two products."""
    depth_axes, column_axes = (2, 4, 4 // size), (columns // 32, 4, 2, 2, 2)
    order = (0, 4, 6, 5, 8, 2, 7, 1, 3)
    return Constant(packed.nbytes, lambda: packed.data().reshape(-1, *depth_axes, *column_axes).transpose(order).copy())
