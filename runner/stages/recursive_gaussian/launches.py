"""The launches of recursive_gaussian for one plane, on either kind of device."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from runner.compute import source
from runner.compute.device import DeviceInfo, power_of_two_within
from runner.compute.plan import Argument, Buffer, Constant, Launch, Program, regroupable
from runner.compute.source import C_TYPES, ceil_div, ints, rounded_up
from runner.frames.formats import PixelFormat, tensor_format

_LABEL = "recursive_gaussian"
_FLOATS = tensor_format("float32", 1)
_GPU_TILE, _GPU_PIXELS = 16, 32


class PlaneBlur(NamedTuple):
    """The buffers, formats and layout of one plane to filter.

    Counts and offsets are in samples, and are the same for the input and the output.
    """

    source: Buffer
    target: Buffer
    source_format: PixelFormat
    target_format: PixelFormat
    frame_count: int  # The samples in a whole frame, over all its planes.
    offset: int
    width: int
    height: int
    channels: int
    filters: Constant  # The coefficients along the rows, and then those down the columns.


def cpu_launches(plane: PlaneBlur, device: DeviceInfo, batch: int) -> Iterator[Launch]:
    lanes = 16 if device.avx512 else 8
    program = _program(device, "cpu", lanes, plane.source_format, plane.target_format, CHANNELS=plane.channels)
    # deriche_cpu.cl explains bands, slabs, runs and strips.
    # Splitting a frame costs another sweep, so it is done only where whole frames would leave cores idle.
    pieces = 1 if batch % device.units == 0 or batch >= 4 * device.units else device.units
    runs, bands = ceil_div(plane.width * plane.channels, lanes), ceil_div(plane.height, lanes)
    slab_bands, strip_runs = ceil_div(bands, pieces), ceil_div(runs, 2 * pieces) * 2
    slabs, vector = ceil_div(bands, slab_bands), 4 * lanes
    states = Buffer((bands + slabs) * runs * 2 * vector)
    scratch_count = lanes + ceil_div(plane.width, lanes) * plane.channels * (lanes + 2)
    scratch = Buffer(slabs * scratch_count * vector)
    sizes = ints(plane.frame_count, plane.offset, plane.width, plane.height, slab_bands)
    shared: tuple[Argument, ...] = (plane.source, states, plane.filters, *sizes)
    yield Launch(_LABEL, program, "sweep", (*shared, np.int32(strip_runs * lanes)), (ceil_div(runs, strip_runs),), (1,))
    yield Launch(_LABEL, program, "blur", (*shared, plane.target, scratch, np.int32(scratch_count)), (slabs,), (1,))


def gpu_launches(plane: PlaneBlur, device: DeviceInfo, batch: int) -> Iterator[Launch]:
    local_bytes_per_item = 4 * (_GPU_TILE + 1)
    limit = min(device.max_group, device.max_items[0], device.local_memory // local_bytes_per_item)
    # With a power of two, the columns that smaller groups cover never outnumber those that `states` is sized for.
    pixels = power_of_two_within(min(_GPU_PIXELS * (2 if plane.channels == 1 else 1), limit // plane.channels))
    count = plane.width * plane.height * plane.channels
    transposed = Buffer(4 * count)
    frame, intermediate = (plane.frame_count, plane.offset), (count, 0)
    for axis, buffers, formats, layouts, (width, height) in (
        (
            1,
            (plane.source, transposed),
            (plane.source_format, _FLOATS),
            (*frame, *intermediate),
            (plane.width, plane.height),
        ),
        (
            0,
            (transposed, plane.target),
            (_FLOATS, plane.target_format),
            (*intermediate, *frame),
            (plane.height, plane.width),
        ),
    ):
        states = Buffer(8 * rounded_up(width, pixels) * plane.channels * ceil_div(height, _GPU_TILE))
        args: tuple[Argument, ...] = (*buffers, states, plane.filters, *ints(axis, *layouts, width, height))
        launch_within = partial(_filter_columns, device, formats, args, width, plane.channels)
        yield regroupable(launch_within, pixels * plane.channels)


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
