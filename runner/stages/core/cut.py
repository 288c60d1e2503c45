"""The launch that cuts regions from frames on the device, for `each_box` and `tiles`.

The kernel's input is a table of 32-bit words for each region: the frame's row in its batch and the samples in a frame,
then the offset and the row length of each of four planes, then for each grid the taps of its columns and of its rows.
So one plan serves frames and regions of every size.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from runner.compute import source
from runner.compute.device import DeviceInfo
from runner.compute.plan import Buffer, Launch, regroupable
from runner.frames.formats import Grid
from runner.frames.samples import pack, quantize, unpack
from runner.frames.spec import Array, ImageSpec
from runner.stages.resize.taps import AxisScaling, taps_for

_HEADER_WORDS = 12
_GPU_GROUP_WIDTH = 64
_LENGTHS_KEPT = 2048


def _tap_offsets(region: ImageSpec) -> tuple[dict[Grid, int], int]:
    """Returns the word at which each grid's taps start, and the number of words in a table."""
    offsets, end = {}, _HEADER_WORDS
    for grid in dict.fromkeys(component.grid for component in region.format.components):
        offsets[grid], end = end, end + 4 * sum(grid.size(region.width, region.height))
    return offsets, end


def table_bytes(region: ImageSpec) -> int:
    return 4 * _tap_offsets(region)[1]


def cut_launch(
    label: str, region: ImageSpec, device: DeviceInfo, frames: Buffer, tables: Buffer, out: Buffer
) -> Launch:
    fmt, (offsets, words) = region.format, _tap_offsets(region)
    components = []
    for index, each in enumerate(fmt.components):
        extent = region.extents[each.plane]
        layout = each.plane, each.step, each.offset, extent.offset + each.offset, extent.row_length
        components.append(f"COMPONENT{(*layout, *region.size_of(index), offsets[each.grid])}")
    load, store = f"(float)((x) >> {fmt.shift})", f"to_sample_1(x, {fmt.floor}.0f, {fmt.peak}.0f) << {fmt.shift}"
    if fmt.is_float:
        load, store = ("(x)", "(x)") if fmt.dtype == "float32" else ("from_half_1(x)", "to_half_1(x)")
    program = source.program(
        device,
        source.numbers(1),
        f"#define LOAD(x) ({load})\n#define STORE(x) ({store})",
        source.text("cut.cl", __file__),
        SAMPLE=source.C_TYPES[fmt.dtype],
        EACH_COMPONENT=" ".join(components),
        TABLE_WORDS=words,
        REGION_SAMPLES=region.count,
    )

    def launch_within(most: int) -> Launch:
        across = device.group_size(min(most, _GPU_GROUP_WIDTH))
        return Launch(label, program, "cut", (frames, tables, out), (across, region.height), (across, 1))

    return launch_within(1) if device.uses_cpu_schedules else regroupable(launch_within, _GPU_GROUP_WIDTH)


def fill_tables(tables: Array, frame: ImageSpec, region: ImageSpec, rows: Array, edges: Array) -> None:
    """Writes a table into each row of bytes, for the region with those edges in the frame at that row of its batch."""
    words = tables.view(np.int32)
    words[:, 0], words[:, 1] = rows, frame.count
    words[:, 2 : 2 + 2 * len(frame.extents)] = [
        n for extent in frame.extents for n in (extent.offset, extent.row_length)
    ]
    for grid, start in _tap_offsets(region)[0].items():
        for taps in _taps(frame, region, grid, edges):
            words[:, start : start + taps[0].size] = taps.reshape(len(taps), -1)
            start += taps[0].size


def cut_reference(frame: ImageSpec, pixels: Array, region: ImageSpec, edges: Array) -> Array:
    """Computes in NumPy what the kernel makes of one region."""
    made = []
    for component, samples in zip(frame.format.components, unpack(frame, pixels), strict=True):
        (columns, across), (rows, down) = (
            (taps[0, :, :2], taps[0, :, 2:].view(np.float32))
            for taps in _taps(frame, region, component.grid, edges[None])
        )
        near = samples[rows[:, :, None, None], columns]  # Row, its tap, column, its tap.
        with np.errstate(all="ignore"):
            upper, lower = near[:, 0].astype(np.float32), near[:, 1].astype(np.float32)
            blended = down[:, :1, None] * upper + down[:, 1:, None] * lower
            blended = quantize(across[:, 0] * blended[..., 0] + across[:, 1] * blended[..., 1], frame.format)
        made.append(np.where((down[:, 1:] == 0) & (across[:, 1] == 0), near[:, 0, :, 0], blended))
    return pack(region, made)


def _taps(frame: ImageSpec, region: ImageSpec, grid: Grid, edges: Array) -> Iterator[Array]:
    """Yields the two positions and the bits of the two weights of each column of each region, and then of each row.

    Beyond the edge of a region or of the frame, the last sample inside is repeated.
    """
    sizes = zip(grid, grid.size(frame.width, frame.height), grid.size(region.width, region.height), strict=True)
    for axis, (shift, whole, scaled) in enumerate(sizes):
        low, high = edges[:, axis] >> shift, -(-edges[:, axis + 2] >> shift)
        taps = np.stack([_taps_from_zero(length, scaled) for length in (high - low).tolist()])
        low, last = low.astype(np.int32)[:, None], np.minimum(high, whole).astype(np.int32)[:, None] - 1
        for positions in (taps[..., 0], taps[..., 1]):
            np.minimum(positions + low, last, out=positions)
        yield taps


@lru_cache(_LENGTHS_KEPT)
def _taps_from_zero(length: int, scaled: int) -> Array:
    """Returns a row for each output sample of a bilinear resize: two positions, and the bits of their weights."""
    starts, weights = taps_for("bilinear", False, AxisScaling(length, scaled, 0, scaled))
    return np.c_[np.c_[starts, starts + 1].clip(0), weights.T.view(np.int32)]
