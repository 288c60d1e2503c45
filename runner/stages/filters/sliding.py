"""The launches of a filter that slides a window over a plane, on either kind of device.

A filter has a .cl file for each schedule. The CPU's supplies `work` for sliding_cpu.cl, and the GPU's supplies
`filter_pixel` for sliding_gpu.cl.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from runner.compute import source
from runner.compute.device import DeviceInfo
from runner.compute.plan import Argument, Buffer, Constant, Launch, Program, regroupable
from runner.compute.source import C_TYPES, ceil_div, ints, rounded_up
from runner.frames.formats import PixelFormat
from runner.frames.spec import Array, ImageSpec
from runner.keys.kinds import Size
from runner.stages.filters.planes import StoredPlane

BLOCK = 64  # The samples that the CPU's kernels take at a time.
BORDERS = {"replicate": "edge", "reflect": "reflect", "zero": "constant"}  # With the names that np.pad has for them.
_GPU_GROUP, _GPU_GROUP_WIDTH = 256, 32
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
    (width, height), window, args = given.size, sliding.window, _arguments(sliding, given, made)
    parts = source.text("sliding_gpu.cl", __file__), *sliding.parts

    def launch_within(most: int) -> Launch:
        across = device.group_size(min(most, _GPU_GROUP_WIDTH))
        down = device.group_size(min(most, device.max_group) // across, axis=1)
        tile = (across + window.width - 1) * (down + window.height - 1) * len(given.components) * given.format.itemsize
        is_tiled = not device.is_cpu and window.width * window.height >= _TILED_FROM and tile < device.local_memory
        defines = {"GROUP_WIDTH": across, "GROUP_HEIGHT": down} if is_tiled else {}
        program = _program(device, sliding, given, made, parts, **defines)
        items = rounded_up(width, across), rounded_up(height, down)
        return Launch(sliding.label, program, "filter", args, items, (across, down))

    return regroupable(launch_within, _GPU_GROUP)


def between_passes(plane: StoredPlane, fmt: PixelFormat) -> StoredPlane:
    """Returns a new buffer of the plane's size, for the result of a first pass. `fmt` has the plane's channels."""
    frame = ImageSpec(fmt, *plane.size)
    return StoredPlane(Buffer(frame.nbytes), frame, 0)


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
        **sliding.defines,
        **own,
    }
    return source.program(device, source.text("sliding.cl", __file__), *parts, **defines)
