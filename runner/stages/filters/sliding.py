"""The launches of a filter that slides a window over a plane, on either kind of device.

A filter has a .cl file for each schedule. The CPU's supplies `work` for sliding_cpu.cl, and the GPU's supplies
`filter_pixel` for sliding_gpu.cl.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from runner.compute import source
from runner.compute.device import DeviceInfo
from runner.compute.plan import Argument, Buffer, Constant, Launch, Program, regroupable
from runner.compute.source import C_TYPES, ints
from runner.errors import RunnerError
from runner.frames.formats import PixelFormat, tensor_format
from runner.frames.spec import Array, ImageSpec, too_large
from runner.keys.kinds import Size
from runner.rounding import ceil_div, rounded_up
from runner.stages.filters.planes import GPU_GROUP, StoredPlane, item_per_pixel

BLOCK = 64  # The samples that the CPU's kernels take at a time.
BORDERS = {"replicate": "edge", "reflect": "reflect", "zero": "constant"}  # With the names that np.pad has for them.
_CPU_COLUMNS, _GPU_COLUMN_GROUP = 256, 64
_TILED_FROM = 10  # In a smaller window, the GPU's cache serves the neighbours as well as local memory would.


class WindowFilter(NamedTuple):
    """The source and the arguments of one pass of a filter."""

    label: str
    window: Size
    parts: tuple[str, ...]  # The texts of its source, for one of the two schedules.
    defines: Mapping[str, int | str] = {}
    table: Array = np.zeros(1, np.int32)  # 32-bit words for the kernel.
    border: str = "replicate"


def padded(samples: Array, window: Size, border: str = "replicate") -> Array:
    """Extends a component, so that each pixel's window starts at that pixel's position. The references use it."""
    sides = [(side // 2, (side - 1) // 2) for side in window[::-1]]
    extended: Array = np.pad(samples, sides, BORDERS[border])  # type: ignore[call-overload]
    return extended


def uses_blocks(device: DeviceInfo, plane: StoredPlane) -> bool:
    """Whether a plane gets the CPU's schedule, whose rows must hold a whole block."""
    return device.uses_cpu_schedules and plane.size[0] * len(plane.components) >= BLOCK


def cpu_launch(
    device: DeviceInfo, sliding: WindowFilter, given: StoredPlane, made: StoredPlane, strip: int, band: int
) -> Launch:
    """Returns a launch in which a work item makes `band` rows of at most `strip` samples."""
    (width, height), pixels = given.size, strip // len(given.components)
    parts = source.text("sliding_cpu.cl", __file__), *sliding.parts
    program = _program(device, sliding, given, made, parts, BLOCK=BLOCK, STRIP=pixels)
    args = (*_arguments(sliding, given, made), *ints(band))
    return Launch(sliding.label, program, "filter", args, (ceil_div(width, pixels), ceil_div(height, band)), (1, 1))


def gpu_launch(device: DeviceInfo, sliding: WindowFilter, given: StoredPlane, made: StoredPlane) -> Launch:
    """Returns a launch in which a work item makes one pixel. A large window is read from local memory, if it fits."""
    window, args = sliding.window, _arguments(sliding, given, made)
    parts = source.text("sliding_gpu.cl", __file__), *sliding.parts

    def launch_within(most: int) -> Launch:
        items, (across, down) = item_per_pixel(device, given, most)
        tile = (across + window.width - 1) * (down + window.height - 1) * len(given.components) * given.format.itemsize
        is_tiled = not device.is_cpu and window.width * window.height >= _TILED_FROM and tile < device.local_memory
        defines = {"GROUP_WIDTH": across, "GROUP_HEIGHT": down} if is_tiled else {}
        program = _program(device, sliding, given, made, parts, **defines)
        return Launch(sliding.label, program, "filter", args, items, (across, down))

    return regroupable(launch_within, GPU_GROUP)


def column_launch(
    device: DeviceInfo, sliding: WindowFilter, given: StoredPlane, made: StoredPlane, band: int
) -> Launch:
    """Returns the launch of a filter with a kernel of its own, whose work item makes `band` rows of some columns."""
    columns, most = (_CPU_COLUMNS, 1) if device.uses_cpu_schedules else (1, _GPU_COLUMN_GROUP)
    program = _program(device, sliding, given, made, sliding.parts)
    args = (*_arguments(sliding, given, made), *ints(columns, band))
    across, bands = ceil_div(given.size[0] * len(given.components), columns), ceil_div(given.size[1], band)

    def launch_within(most: int) -> Launch:
        group = device.group_size(most)
        return Launch(sliding.label, program, "filter", args, (rounded_up(across, group), bands), (group, 1))

    return regroupable(launch_within, most)


def tile_launch(
    device: DeviceInfo,
    sliding: WindowFilter,
    given: StoredPlane,
    made: StoredPlane,
    tiles: tuple[int, int],
    scratch: int,
) -> Launch:
    """Returns the launch of a filter with a kernel of its own, whose work group makes one channel of a tile.

    On a GPU each group gets `scratch` bytes of a buffer.
    """
    program, across = _program(device, sliding, given, made, sliding.parts), tiles[0] * len(given.components)
    is_cpu = device.uses_cpu_schedules
    args = (*_arguments(sliding, given, made), Buffer(4 if is_cpu else across * tiles[1] * scratch))
    return regroupable(
        partial(_in_groups, device, sliding.label, program, args, across, tiles[1]), 1 if is_cpu else _GPU_COLUMN_GROUP
    )


def _in_groups(
    device: DeviceInfo, label: str, program: Program, args: tuple[Argument, ...], across: int, down: int, most: int
) -> Launch:
    group = device.group_size(most)
    return Launch(label, program, "filter", args, (across * group, down), (group, 1))


def between_passes(plane: StoredPlane, dtype: str) -> StoredPlane:
    """Returns a new buffer of the plane's size and channels, for the result of a first pass."""
    frame = ImageSpec(tensor_format(dtype, len(plane.components)), *plane.size)
    if problem := too_large(frame):
        raise RunnerError(f"a filter's two passes need a frame between them, but {problem}")
    return StoredPlane(Buffer(frame.nbytes), frame, 0, plane.batch)


def c_type(fmt: PixelFormat) -> str:
    """Returns the C type of a sample. These kernels compare samples, so uint32 cannot be held as an int."""
    return "uint" if fmt.dtype == "uint32" else C_TYPES[fmt.dtype]


def _arguments(sliding: WindowFilter, given: StoredPlane, made: StoredPlane) -> tuple[Argument, ...]:
    return *given.arguments, *made.arguments, Constant.of(sliding.table), *ints(*given.size)


def _program(
    device: DeviceInfo, sliding: WindowFilter, given: StoredPlane, made: StoredPlane, parts: tuple[str, ...], **own: int
) -> Program:
    defines: dict[str, Any] = {
        "IN_T": c_type(given.format),
        "OUT_T": c_type(made.format),
        "CHANNELS": len(given.components),
        "WINDOW_WIDTH": sliding.window.width,
        "WINDOW_HEIGHT": sliding.window.height,
        f"BORDER_{sliding.border.upper()}": 1,
        "IN_ORDER": source.in_order(device),
        **sliding.defines,
        **own,
    }
    return source.program(device, source.text("sliding.cl", __file__), *parts, **defines)
