"""Convolution on the tensor cores of NVIDIA's GPUs from Ampere on (conv_mma.cl)."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from runner.compute.plan import Constant, Launch, TiledLaunch
from runner.compute.source import flags, ints, launch_of_items
from runner.frames.spec import Array
from runner.nn.graph import HALF, REAL
from runner.nn.kernels import source
from runner.nn.kernels.convolution import Convolution
from runner.nn.views import View, channels_last, dense_strides
from runner.rounding import ceil_div

_CHUNK, _RUN = 16, 8  # The bytes in one asynchronous copy, and the adjacent output channels that a lane stores.
_ALIGNING_GROUP = 256
_FEW_ROWS, _DEEP_BYTES = 16, 1024
_HOPPER_LOCAL_BYTES, _HOPPER_REGISTERS = 227 << 10, 65536  # Of one multiprocessor.
_LOCAL_OVERHEAD = 2048  # For each work group: the driver's own bytes, and the ring's alignment.
_REGISTERS_BESIDE_SUMS = 48


class MmaTile(NamedTuple):
    """The tiling of one work group. Each field becomes the define of the same name in conv_mma.cl."""

    block_rows: int
    columns: int
    warps_down: int
    warps_across: int
    stages: int
    chunks: int
    overlap: int = 0


def applies(conv: Convolution) -> bool:
    return conv.device.is_fast_at_tf32 or (conv.device.has_ptx and conv.weight_type != REAL)


def takes_prologue(conv: Convolution) -> bool:
    return conv.x.dtype == conv.weight_type == HALF and not conv.is_integer and conv.is_aligned(_RUN)


def launches(conv: Convolution) -> list[Launch]:
    dtype = "int8" if conv.is_integer else conv.weight_type
    preparation, conv = _aligned(conv, conv.x.dtype if conv.is_integer else dtype)
    launch = _launch(conv, dtype, _choose_tile(conv, dtype), uses_wgmma=False)
    if conv.device.uses_wgmma and dtype != REAL and (tile := _choose_wgmma_tile(conv, dtype)):
        launch = replace(_launch(conv, dtype, tile, uses_wgmma=True), fallback=launch)
    return [*preparation, launch]


def _launch(conv: Convolution, dtype: str, tile: MmaTile, uses_wgmma: bool) -> Launch:
    size, sum_type = np.dtype(dtype).itemsize, "int32" if conv.is_integer else REAL
    piece, step = _piece_bytes(conv, size), tile.chunks * _CHUNK // size
    steps = ceil_div(conv.depth, step)
    program = conv.program(
        *("ptx.cl", "runs.cl", *["wgmma.cl"] * uses_wgmma, "conv_mma.cl"),
        PIECE=piece,
        SUM=source.C_TYPES[sum_type],
        **{name.upper(): value for name, value in tile._asdict().items()},
        **(_wgmma_defines(conv, tile) if uses_wgmma else {}),
        **flags(
            POINTWISE=conv.is_pointwise,
            WHOLE_RUNS=conv.has_aligned_epilogue(_RUN),
            COPIES_PADDING=conv.is_padded and conv.zero != 0,
        ),
    )
    packed = conv.packed(conv.filters, tile.columns, steps * step, dtype)
    weights = _as_swizzled_rows(packed, tile, size) if uses_wgmma else _as_fragments(packed, tile.columns, size)
    taps = Constant.of(conv.taps((steps + 1) * step)[:: piece // size].copy())
    padding = Constant.of(np.full(_CHUNK, conv.zero, conv.x.dtype))
    args = (weights, conv.packed(conv.bias, tile.columns, 1, sum_type), taps, padding, *ints(steps), *conv.arguments())
    group = 32 * tile.warps_down * tile.warps_across
    items = (conv.groups * ceil_div(conv.columns, tile.columns) * group,)
    if uses_wgmma:
        program = replace(program, ptx_target="sm_90a", options=(*program.options, *_register_limit(tile)))
    return TiledLaunch(conv.label, program, "conv_tensor_cores", args, items, (group,), conv.rows, tile.block_rows)


def _register_limit(tile: MmaTile) -> tuple[str, ...]:
    """Returns the option that leaves registers for as many work groups as a multiprocessor has local memory for."""
    group = 32 * tile.warps_down * tile.warps_across
    ring_bytes = tile.stages * (tile.block_rows + tile.columns) * tile.chunks * _CHUNK
    most_groups = _HOPPER_LOCAL_BYTES // (ring_bytes + _LOCAL_OVERHEAD)
    least = tile.block_rows * tile.columns // group + _REGISTERS_BESIDE_SUMS
    # Registers are given out eight at a time, and a work item can have 255.
    shares = (_HOPPER_REGISTERS // group // groups // 8 * 8 for groups in range(most_groups, 0, -1))
    return (f"-cl-nv-maxrregcount={min(next(each for each in shares if each >= least), 255)}",)


def _wgmma_defines(conv: Convolution, tile: MmaTile) -> dict[str, Any]:
    columns = tile.columns // tile.warps_across
    count = columns // 2
    sums = ", ".join(f"%{at}" for at in range(count))
    kind = {"uint8": "k32.s32.u8.s8", "int8": "k32.s32.s8.s8", HALF: "k16.f32.f16.f16"}[conv.x.dtype]
    factors = "1" if conv.is_integer else "1, 1, 1, 0, 0"  # The sums are kept, and nothing is negated or transposed.
    return {
        "WGMMA": f'"wgmma.mma_async.sync.aligned.m64n{columns}{kind} {{{sums}}}, %{count}, %{count + 1}, {factors};"',
        "SUM_REGISTER": '"r"' if conv.is_integer else '"f"',
        **source.x_macro("EACH_SUM", ((at,) for at in range(1, count))),
    }


def _choose_wgmma_tile(conv: Convolution, dtype: str) -> MmaTile | None:
    """Returns the tiling for `wgmma`, or None where `mma.sync` is faster. The bounds were measured on an H100."""
    depth_bytes = conv.depth * np.dtype(dtype).itemsize
    has_residual = any(isinstance(each, View) for each in conv.extras)

    def tile_width(most: int) -> int:
        """Returns the multiple of 32, up to `most`, that cuts the columns into the fewest tiles of one width."""
        return ceil_div(conv.columns, 32 * ceil_div(conv.columns, most)) * 32

    if conv.rows < _FEW_ROWS or (depth_bytes <= 448 and conv.columns <= 48 and not conv.is_pointwise):
        return None
    if depth_bytes <= 256 and (conv.columns <= 48 or (conv.is_integer and has_residual)):
        return None
    loads_more = has_residual or conv.prologue is not None
    if depth_bytes <= (256 if loads_more else 128):  # Many small groups keep the memory busy.
        return MmaTile(64, tile_width(128), 4, 1, stages=3, chunks=4)
    if conv.rows * ceil_div(conv.columns, 128) <= (800 if conv.is_pointwise else 400):  # Larger ones would be too few.
        return MmaTile(64, tile_width(128), 4, 1, stages=3, chunks=8)
    if tile_width(256) >= 160 and not conv.is_integer and depth_bytes >= (1024 if loads_more else 2304):
        return MmaTile(128, tile_width(256), 8, 1, stages=4, chunks=8, overlap=1)
    if depth_bytes <= 640 and not loads_more and not (conv.is_pointwise and conv.columns <= conv.depth // 2):
        return MmaTile(128, tile_width(128), 4, 1, stages=4, chunks=4, overlap=1)
    return MmaTile(128, tile_width(128), 8, 1, stages=3, chunks=8)


def _piece_bytes(conv: Convolution, size: int) -> int:
    return _CHUNK // 2 if conv.filters.shape[1] * size <= _CHUNK // 2 else _CHUNK


def _aligned(conv: Convolution, dtype: str) -> tuple[list[Launch], Convolution]:
    """Returns the launch, if any, that aligns the input in pieces, and the convolution that reads those."""
    size, channels = np.dtype(dtype).itemsize, conv.filters.shape[1]
    has_even_steps = not (conv.stride[1] % 2 or conv.x.shape[3] % 2) and conv.dilation[1] == conv.groups == 1
    if channels <= 4 and has_even_steps and dtype != REAL:
        preparation, conv = _align_input(conv, dtype, 4)
        return preparation, _in_pairs(conv)
    multiple = _piece_bytes(conv, size) // size
    return ([], conv) if conv.x.dtype == dtype and conv.is_aligned(multiple) else _align_input(conv, dtype, multiple)


def _in_pairs(conv: Convolution) -> Convolution:
    """Returns the same convolution with each two neighbouring pixels taken as one, which halves a first layer's copies.

    The input must be dense and of an even width, and the stride even.
    """
    (items, channels, height, width), shift = conv.x.shape, conv.before[1] % 2
    filters = np.pad(conv.filters, ((0, 0), (0, 0), (0, 0), (shift, (shift + conv.filters.shape[3]) % 2)))
    paired = filters.reshape(*filters.shape[:3], -1, 2).transpose(0, 4, 1, 2, 3)
    shape = items, 2 * channels, height, width // 2
    return replace(
        conv,
        x=replace(conv.x, shape=shape, strides=dense_strides(shape, channels_last(4))),
        filters=paired.reshape(len(filters), 2 * channels, *paired.shape[3:]),
        stride=(conv.stride[0], conv.stride[1] // 2),
        before=(conv.before[0], (conv.before[1] + shift) // 2),
    )


def _choose_tile(conv: Convolution, dtype: str) -> MmaTile:
    """Returns the tiling for a layer. Every tiling fits in the 48 KiB of local memory that NVIDIA's OpenCL allows.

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


def _as_swizzled_rows(packed: Constant, tile: MmaTile, size: int) -> Constant:
    """Reorders packed weights as wgmma reads them: for each step, a row for each column, in the order of CHUNK_OF."""

    def reorder() -> Array:
        # Columns change places as they do in `_as_fragments`, so that a lane gets 8 adjacent ones.
        split = packed.data().reshape(-1, tile.chunks, _CHUNK // size, tile.columns // 32, 4, 4, 2)
        rows = split.transpose(0, 3, 5, 4, 6, 1, 2).reshape(len(split), tile.columns, tile.chunks, -1)
        row, chunk = np.indices((tile.columns, tile.chunks))
        return np.ascontiguousarray(rows[:, row, chunk ^ row // (8 // tile.chunks) % tile.chunks])

    return Constant(packed.nbytes, reorder)
