"""The stages erode and dilate."""

from collections.abc import Iterator
from typing import Annotated, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from runner import limits
from runner.compute.device import DeviceInfo
from runner.compute.plan import Launch
from runner.frames.spec import Array, ImageSpec
from runner.keys.kinds import Size
from runner.keys.model import key
from runner.stages.filters import sliding
from runner.stages.filters.planes import StoredPlane
from runner.stages.filters.ranks import RankStage, window_size

_STRIP_BYTES, _BAND = 16384, 64
_MOST_ROWS_AT_ONCE = 16
_LARGEST_SINGLE_PASS = 25  # On a GPU, a window of more pixels takes a vertical and a horizontal pass.


class _Morphology(RankStage):
    """A stage that takes the least or the greatest sample of a rectangle."""

    takes_least: ClassVar[bool]

    size: Annotated[Size, window_size(limits.MORPHOLOGY_SIDE)] = key("The size of the rectangle.", Size(3, 3))

    @property
    def window(self) -> Size:
        return self.size

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        pick, made = np.min if self.takes_least else np.max, []
        for samples in components:
            columns = pick(sliding_window_view(self.extended(samples), self.size.height, axis=0), axis=-1)
            made.append(self.restored(pick(sliding_window_view(columns, self.size.width, axis=1), axis=-1), source))
        return made

    def launches(self, device: DeviceInfo, source: StoredPlane, target: StoredPlane) -> Iterator[Launch]:
        (width, height), fmt, pick = self.size, source.format, "least" if self.takes_least else "greatest"
        if sliding.uses_blocks(device, source):
            rows = min(height, max(2, height // 2), _MOST_ROWS_AT_ONCE)
            whole = self.window_filter(device, fmt, self.size, "morphology_cpu.cl", PICK=pick, ROWS=rows)
            strip = _STRIP_BYTES // fmt.itemsize
            yield sliding.cpu_launch(device, whole, source, target, strip, _BAND // rows * rows)
            return
        passes = [(self.size, source, target)]
        if width * height > _LARGEST_SINGLE_PASS and min(self.size) > 1:
            columns = sliding.between_passes(source, fmt.dtype)
            passes = [(Size(1, height), source, columns), (Size(width, 1), columns, target)]
        for window, given, made in passes:
            one_pass = self.window_filter(device, fmt, window, "morphology_gpu.cl", PICK=pick)
            yield sliding.gpu_launch(device, one_pass, given, made)


class Erode(_Morphology):
    """Replaces each sample with the least in a rectangle around it, which shrinks bright areas."""

    label = "erode"
    takes_least = True


class Dilate(_Morphology):
    """Replaces each sample with the greatest in a rectangle around it, which grows bright areas."""

    label = "dilate"
    takes_least = False
