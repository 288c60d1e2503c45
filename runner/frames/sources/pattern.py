"""Generated frames. Each depends only on its number and the seed, on any machine."""

import numpy as np

from runner.frames.colour import colour_map
from runner.frames.samples import pack, quantize, site_colours
from runner.frames.sources.reader import CountedReader
from runner.frames.spec import Array, FrameSpec, ImageSpec, image_spec
from runner.rounding import ceil_div

_BARS = ((1, 1, 1), (1, 1, 0), (0, 1, 1), (0, 1, 0), (1, 0, 1), (1, 0, 0), (0, 0, 1), (0, 0, 0))
_PIXELS_PER_FRAME = 2


class NoiseReader(CountedReader):
    """Generates uniform noise over all valid sample values. Floats are from 0 to 1."""

    def __init__(self, spec: FrameSpec, count: int, seed: int) -> None:
        self.spec, self.count, self._seed = spec, count, seed

    def _fill(self, first: int, rows: Array) -> None:
        # NumPy promises that a bit generator's raw stream never changes, and promises less of its distributions.
        words = ceil_div(self.spec.nbytes, 8)
        bits = np.random.PCG64(self._seed).advance(first * words).random_raw(len(rows) * words)
        rows[:] = bits.view(np.uint8).reshape(len(rows), -1)[:, : self.spec.nbytes]
        samples = rows.view(self.spec.dtype)
        if samples.dtype.kind == "f":
            digits = np.finfo(samples.dtype).nmant
            samples[:] = (samples.view(f"u{samples.itemsize}") & ((1 << digits) - 1)) * 2.0**-digits
        elif isinstance(self.spec, ImageSpec) and self.spec.format.depth % 8 and not self.spec.format.group:
            samples &= self.spec.format.peak << self.spec.format.shift


class BarsReader(CountedReader):
    """Generates eight colour bars that drift to the left."""

    spec: ImageSpec

    def __init__(self, spec: ImageSpec, count: int, seed: int) -> None:
        self.spec, self.count, self._seed = spec, count, seed
        matrix, offset = colour_map(image_spec("rgb24", 1, 1), spec)
        colours = (matrix * (255 * np.array(_BARS))[:, None]).sum(axis=2) + offset
        self._colours = quantize(np.column_stack([colours, np.full(len(_BARS), spec.format.peak)]), spec.format)

    def _fill(self, first: int, rows: Array) -> None:
        width = self.spec.width
        for number, row in enumerate(rows, first + self._seed):
            bars = (np.arange(width) + number * _PIXELS_PER_FRAME % width) % width * len(_BARS) // width
            components = [
                self._colours[bars[None, :: 1 << component.grid.x], index]
                for index, component in enumerate(self.spec.format.components)
            ]
            if self.spec.format.order:
                components = [self._colours[bars, site_colours(self.spec)]]
            row[:] = pack(self.spec, components).reshape(-1).view(np.uint8)
