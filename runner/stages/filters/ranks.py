"""What median, erode and dilate share: the key `size`, and the order of samples."""

from abc import abstractmethod
from typing import Any

import numpy as np

from runner.compute import source
from runner.compute.device import DeviceInfo
from runner.frames.formats import PixelFormat
from runner.frames.spec import Array, FrameSpec, ImageSpec
from runner.keys.kinds import SIZE, Kind, Size, whole
from runner.keys.tree import described
from runner.stages.filters.planes import PlaneStage
from runner.stages.filters.sliding import WindowFilter, c_type, padded


def window_size(most: int) -> Kind:
    """Returns the Kind of a window's size, which is the side of a square or WIDTHxHEIGHT."""
    side = whole(1, most)

    def read(value: Any) -> Size:
        try:
            is_pair = isinstance(value, list) or (isinstance(value, str) and not value.strip().isdigit())
            return Size(*map(side.read, SIZE.read(value) if is_pair else (value, value)))
        except ValueError:
            raise ValueError(f"expected a side from 1 to {most}, or WIDTHxHEIGHT, not {described(value)}") from None

    return Kind(read, f"side or WIDTHxHEIGHT, up to {most}", {"anyOf": [side.schema, SIZE.schema]})


class RankStage(PlaneStage):
    """A stage that picks one of the samples in a window, by their order.

    Floats are compared as integers that have the same order, so that -0 and NaN have one place on every device.
    """

    runs_user_code = False
    is_exact_everywhere = True

    @property
    @abstractmethod
    def window(self) -> Size: ...

    def output_spec(self, spec: FrameSpec) -> FrameSpec:
        self.raster(spec)
        return spec

    def extended(self, samples: Array) -> Array:
        """Returns a component as ordered integers with their borders, for a reference."""
        if samples.dtype.kind == "f":
            samples = _negatives_reversed(samples.view(f"i{samples.itemsize}"))
        return padded(samples, self.window)

    def restored(self, picked: Array, image: ImageSpec) -> Array:
        """Returns the samples that ordered integers stand for."""
        return _negatives_reversed(picked).view(image.dtype) if image.format.is_float else picked

    def window_filter(
        self, device: DeviceInfo, fmt: PixelFormat, window: Size, file: str, **defines: int | str
    ) -> WindowFilter:
        """Returns the filter in a .cl file of this folder, which can use ranks.cl."""
        bits = 8 * fmt.itemsize
        held = {16: "short", 32: "int"}[bits] if fmt.is_float else c_type(fmt)
        defines |= {"IN_T": held, "OUT_T": held, "BITS": bits, "LANES": (512 if device.avx512 else 256) // bits}
        defines |= source.flags(FLOATS=fmt.is_float, SIGNED=not held.startswith("u"))
        parts = source.text("ranks.cl", __file__), source.text(file, __file__)
        return WindowFilter(self.label, window, parts, defines)


def _negatives_reversed(bits: Array) -> Array:
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
