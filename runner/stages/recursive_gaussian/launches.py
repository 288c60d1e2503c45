"""The launches of recursive_gaussian for one plane, on either kind of device.

`filters` has the coefficients along the rows, and then those down the columns.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from runner.compute import source
from runner.compute.device import DeviceInfo, power_of_two_within
from runner.compute.plan import Argument, Buffer, Constant, Launch, Program, regroupable
from runner.compute.source import C_TYPES, ints
from runner.frames.formats import PixelFormat, tensor_format
from runner.frames.spec import ImageSpec
from runner.rounding import ceil_div, rounded_up
from runner.stages.filters.planes import StoredPlane

_LABEL = "recursive_gaussian"
_GPU_TILE, _GPU_PIXELS = 16, 32


def cpu_launches(device: DeviceInfo, given: StoredPlane, made: StoredPlane, filters: Constant) -> Iterator[Launch]:
    (width, height), channels, lanes = given.size, len(given.components), 16 if device.avx512 else 8
    program = _program(device, "cpu", lanes, given.format, made.format, CHANNELS=channels)
    # deriche_cpu.cl explains bands, slabs, runs and strips.
    # Splitting a frame costs another sweep, so it is done only where whole frames would leave cores idle.
    pieces = 1 if given.batch % device.units == 0 or given.batch >= 4 * device.units else device.units
    runs, bands = ceil_div(width * channels, lanes), ceil_div(height, lanes)
    slab_bands, strip_runs = ceil_div(bands, pieces), ceil_div(runs, 2 * pieces) * 2
    slabs, vector = ceil_div(bands, slab_bands), 4 * lanes
    states = Buffer((bands + slabs) * runs * 2 * vector)
    scratch_count = lanes + ceil_div(width, lanes) * channels * (lanes + 2)
    scratch = Buffer(slabs * scratch_count * vector)
    _, *layout = given.arguments  # The output has the same.
    shared: tuple[Argument, ...] = (given.buffer, states, filters, *layout, *ints(width, height, slab_bands))
    yield Launch(_LABEL, program, "sweep", (*shared, np.int32(strip_runs * lanes)), (ceil_div(runs, strip_runs),), (1,))
    yield Launch(_LABEL, program, "blur", (*shared, made.buffer, scratch, np.int32(scratch_count)), (slabs,), (1,))


def gpu_launches(device: DeviceInfo, given: StoredPlane, made: StoredPlane, filters: Constant) -> Iterator[Launch]:
    """Yields two passes, each of which filters the columns and stores them as rows."""
    channels, local_bytes_per_item = len(given.components), 4 * (_GPU_TILE + 1)
    limit = min(device.max_group, device.max_items[0], device.local_memory // local_bytes_per_item)
    # With a power of two, the columns that smaller groups cover never outnumber those that `states` is sized for.
    pixels = power_of_two_within(min(_GPU_PIXELS * (2 if channels == 1 else 1), limit // channels))
    floats = ImageSpec(tensor_format("float32", channels), *given.size[::-1])
    transposed = StoredPlane(Buffer(floats.nbytes), floats, 0, given.batch)
    for axis, old, new in ((1, given, transposed), (0, transposed, made)):
        width, height = old.size
        states = Buffer(8 * rounded_up(width, pixels) * channels * ceil_div(height, _GPU_TILE))
        numbers = (*ints(axis), *old.arguments[1:], *new.arguments[1:], *ints(width, height))
        args: tuple[Argument, ...] = (old.buffer, new.buffer, states, filters, *numbers)
        launch_within = partial(_filter_columns, device, (old.format, new.format), args, width, channels)
        yield regroupable(launch_within, pixels * channels)


def _filter_columns(
    device: DeviceInfo,
    formats: tuple[PixelFormat, PixelFormat],
    args: tuple[Argument, ...],
    width: int,
    channels: int,
    most: int,
) -> Launch:
    pixels = power_of_two_within(most // channels)
    program = _program(device, "gpu", 1, *formats, CHANNELS=channels, PIXELS=pixels, TILE=_GPU_TILE)
    items = rounded_up(width, pixels) * channels
    return Launch(_LABEL, program, "filter_columns", args, (items,), (pixels * channels,))


def _program(
    device: DeviceInfo, schedule: str, lanes: int, old: PixelFormat, new: PixelFormat, **defines: int
) -> Program:
    return source.program(
        device,
        source.numbers(lanes),
        source.text("deriche.cl", __file__),
        source.text(f"deriche_{schedule}.cl", __file__),
        # Over black areas the state decays into denormals, which CPUs are slow at.
        options=("-cl-denorms-are-zero",) if device.is_cpu else (),
        IN_T=C_TYPES[old.dtype],
        OUT_T=C_TYPES[new.dtype],
        **source.output_limits(new),
        **defines,
    )
