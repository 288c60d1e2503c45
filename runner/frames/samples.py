"""Converts between a frame in its stored layout and one NumPy array for each component."""

from collections.abc import Sequence

import numpy as np

from runner.frames.formats import PADDING_VALUE, PixelFormat
from runner.frames.spec import Array, ImageSpec
from runner.rounding import ceil_div, rounded_up


def planes_of(spec: ImageSpec, frame: Array) -> list[Array]:
    """Returns views of a contiguous frame's planes, each rows x samples."""
    samples = frame.reshape(-1).view(spec.dtype)
    return [samples[offset : offset + rows * length].reshape(rows, length) for offset, rows, length in spec.extents]


def unpack(spec: ImageSpec, frame: Array) -> list[Array]:
    planes = planes_of(spec, frame)
    if spec.format.group:
        return [_from_groups(spec, planes[0])]
    components = []
    for index, component in enumerate(spec.format.components):
        samples = planes[component.plane][:, component.offset :: component.step][:, : spec.size_of(index)[0]]
        if bits := component.bits:  # The top bits are repeated below, so that the largest value becomes 255.
            field = (samples >> component.low_bit) & ((1 << bits) - 1)
            samples = field << (8 - bits) | field >> (2 * bits - 8)
        components.append(samples >> spec.format.shift if spec.format.shift else samples)
    return components


def pack(spec: ImageSpec, components: Sequence[Array]) -> Array:
    if spec.format.group:
        return _in_groups(spec, components[0])
    frame = np.empty(spec.shape, spec.dtype)
    if spec.format.bits:
        fields = zip(spec.format.components, components, strict=True)
        frame[:] = sum(samples.astype(spec.dtype) >> (8 - each.bits) << each.low_bit for each, samples in fields)
        return frame
    if not spec.format.has_plain_samples:
        frame[:] = PADDING_VALUE
    planes = planes_of(spec, frame)
    for component, samples in zip(spec.format.components, components, strict=True):
        target = planes[component.plane][:, component.offset :: component.step]
        target[:, : samples.shape[1]] = samples
        # A row of packed 4:2:2 at an odd width has room for one more luma sample.
        target[:, samples.shape[1] :] = samples[:, -1:]
    return frame << spec.format.shift if spec.format.shift else frame


def _from_groups(spec: ImageSpec, rows: Array) -> Array:
    group, low_bits = spec.format.group, spec.format.depth - 8
    groups = rows.reshape(spec.height, -1, group + 1).astype(np.uint16)
    low = groups[..., group:] >> np.arange(0, 8, low_bits, dtype=np.uint16) & (1 << low_bits) - 1
    samples: Array = (groups[..., :group] << low_bits | low).reshape(spec.height, -1)
    return samples[:, : spec.width]


def _in_groups(spec: ImageSpec, samples: Array) -> Array:
    """Returns the rows of a MIPI format. Zeros complete the last group of each."""
    group, low_bits = spec.format.group, spec.format.depth - 8
    whole = np.zeros((spec.height, rounded_up(spec.width, group)), np.uint16)
    whole[:, : spec.width] = samples
    groups = whole.reshape(spec.height, -1, group)
    low = ((groups & (1 << low_bits) - 1) << np.arange(0, 8, low_bits, dtype=np.uint16)).sum(axis=2, dtype=np.uint16)
    return np.dstack([groups >> low_bits, low]).astype(np.uint8).reshape(spec.shape)


def site_colours(spec: ImageSpec) -> Array:
    """Returns the colour of each pixel of a mosaic: 0 for red, 1 for green and 2 for blue."""
    cell = np.array(["rgb".index(colour) for colour in spec.format.order], np.uint8).reshape(2, 2)
    return np.tile(cell, (ceil_div(spec.height, 2), ceil_div(spec.width, 2)))[: spec.height, : spec.width]


def quantize(values: Array, fmt: PixelFormat) -> Array:
    """Converts floats to samples: rounded to nearest with ties to even, saturated, and with NaN as the lowest value."""
    if fmt.is_float:
        with np.errstate(over="ignore"):
            return values.astype(fmt.dtype)
    rounded: Array = np.rint(np.fmin(np.fmax(values, fmt.floor), fmt.peak))
    return rounded.astype(fmt.unpacked.dtype)
