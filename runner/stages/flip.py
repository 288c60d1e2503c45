from collections.abc import Sequence
from typing import Annotated

import numpy as np

from runner.frames.spec import Array, FrameSpec, ImageSpec
from runner.keys.kinds import choice
from runner.keys.model import key
from runner.stages.core.base import PixelStage
from runner.stages.fusion.code import CodeEmitter
from runner.stages.fusion.index import Index
from runner.stages.fusion.pixels import Pixels

_AXES = ("horizontal", "vertical")


class Flip(PixelStage):
    """Mirrors the frame."""

    label = "flip"
    takes_mosaic = True
    runs_user_code = False
    is_exact_everywhere = True

    axis: Annotated[str, choice(_AXES)] = key(
        "`horizontal` swaps left and right, and `vertical` swaps top and bottom.", "horizontal"
    )

    def pixels(self, upstream: Pixels) -> Pixels:
        return _Flipped(upstream, _AXES.index(self.axis))

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        return [np.fliplr(samples) if self.axis == "horizontal" else np.flipud(samples) for samples in components]

    def placement(self, spec: FrameSpec) -> Array:
        return np.array(
            [[-1, 0, 1], [0, 1, 0], [0, 0, 1]] if self.axis == "horizontal" else [[1, 0, 0], [0, -1, 1], [0, 0, 1]]
        )


class _Flipped(Pixels):
    def __init__(self, upstream: Pixels, axis: int) -> None:
        source = upstream.raster
        raster = source.seen_from(0, source.height - 1) if axis else source.seen_from(source.width - 1, 0)
        super().__init__(upstream, raster if raster.format.order else upstream.spec, raster)
        self._axis = axis

    def read(self, code: CodeEmitter, components: Sequence[int], x: Index, y: Index) -> list[str]:
        position = [x, y]
        backwards = position[self._axis].scaled(code, -1, -1)
        position[self._axis] = backwards.plus(code, self.length(components[0], self._axis))
        return self.upstream.read(code, components, *position)
