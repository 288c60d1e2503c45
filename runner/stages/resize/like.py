"""The work of `resize: {like}`: it turns the input upright, crops it, scales it and pads it."""

import math
from typing import NamedTuple

from runner.frames.formats import MAX_CHANNELS, Grid, tensor_format
from runner.frames.spec import Array, FrameSpec, ImageSpec, TensorSpec, as_raster
from runner.keys.kinds import Size
from runner.rounding import ceil_div
from runner.stages.core.base import PixelStage, Stage, shaped_like
from runner.stages.flip import Flip
from runner.stages.resize.taps import AxisScaling
from runner.stages.transpose import Transpose

# Positions are rounded to this fraction of a pixel, since the last bits of a matrix product differ between hosts.
_PRECISION = 1 << 16


class AxisSpan(NamedTuple):
    """Along one axis, the input's pixels that lie in the output, and the output's pixels that they cover."""

    cut: int  # The first of those input pixels.
    corner: int  # The first of those output pixels.
    scaling: AxisScaling

    @property
    def is_scaled(self) -> bool:
        return self.scaling != (self.scaling.kept, self.scaling.kept, 0, self.scaling.kept)

    def on_grid(self, shift: int) -> AxisScaling:
        """Returns the scaling of a component whose samples are `1 << shift` pixels long."""
        source, kept = ceil_div(self.scaling.source, 1 << shift), ceil_div(self.scaling.kept, 1 << shift)
        is_plain_resize = self.scaling.scaled == self.scaling.kept and self.scaling.first == 0
        if is_plain_resize:  # That stretches each component by itself.
            return AxisScaling(source, kept, 0, kept)
        scaled = self.scaling.scaled * source / self.scaling.source
        return AxisScaling(source, scaled, self.scaling.first / (1 << shift), kept)


class Alignment(NamedTuple):
    """The size of the output, and the 3x3 affine map from its points to the input's, in fractions of their sizes."""

    size: Size
    matrix: Array

    @property
    def _is_transposed(self) -> bool:
        return bool(abs(self.matrix[0, 1]) > abs(self.matrix[0, 0]))

    def _line(self, axis: int) -> tuple[float, float]:
        """Returns the factor and the offset that map one of the output's axes to the input."""
        row = self.matrix[axis ^ self._is_transposed]
        return float(row[axis]), float(row[2])

    def turns(self, whole: Stage) -> list[PixelStage]:
        """Returns the stages that give the input's axes the directions of the output's."""
        names = (name for axis, name in enumerate(("horizontal", "vertical")) if self._line(axis)[0] < 0)
        flips = [Flip.part_of(whole, axis=name) for name in names]
        return [Transpose.part_of(whole), *flips] if self._is_transposed else [*flips]

    def spans(self, source: ImageSpec) -> tuple[AxisSpan, AxisSpan]:
        """Returns the span of each of the output's axes. `source` is the input before any transpose or flip."""
        across, down = (source.height, source.width) if self._is_transposed else (source.width, source.height)
        return self._span(0, across, source.format.chroma), self._span(1, down, source.format.chroma)

    def _span(self, axis: int, inputs: int, chroma: Grid) -> AxisSpan:
        (factor, offset), outputs, unit = self._line(axis), self.size[axis], 1 << chroma[axis]
        if factor < 0:
            factor, offset = -factor, 1 - offset
        low = max(math.floor(_rounded(offset * inputs)), 0) // unit * unit
        high = min(math.ceil(_rounded((offset + factor) * inputs)), inputs)
        start, end = (_rounded((edge / inputs - offset) / factor * outputs) for edge in (low, high))
        # An output pixel is covered if its centre is.
        first, last = max(math.ceil(start - 0.5), 0), min(math.ceil(end - 0.5), outputs)
        if low >= high or first >= last:
            return AxisSpan(0, outputs, AxisScaling(1, 1, 0, 1))  # One pixel, just outside the output.
        first -= first % unit
        return AxisSpan(low, first, AxisScaling(high - low, end - start, first - start, last - first))


def _rounded(position: float) -> float:
    return round(position * _PRECISION) / _PRECISION


def size_of(spec: FrameSpec) -> Size | None:
    """Returns the size of an image, or of a tensor with its channels first or last. Other tensors have none."""
    if raster := as_raster(spec):
        return Size(raster.width, raster.height)
    return Size(spec.shape[-1], spec.shape[-2]) if len(spec.shape) >= 3 and set(spec.shape[:-3]) <= {1} else None


def channels_first(spec: FrameSpec) -> ImageSpec | None:
    """Returns an image spec for a tensor of a few channels x height x width, or None for any other frame."""
    if as_raster(spec) or (size := size_of(spec)) is None or spec.shape[-3] > MAX_CHANNELS:
        return None
    return ImageSpec(tensor_format(spec.dtype, spec.shape[-3], planar=True), *size, playback=spec.playback)


def spec_like(spec: FrameSpec, raster: ImageSpec) -> FrameSpec:
    """Does the work of `shaped_like` for channels first too. A single channel then loses its axis."""
    if not channels_first(spec):
        return shaped_like(spec, raster)
    return TensorSpec(raster.dtype, raster.shape, raster.playback)
