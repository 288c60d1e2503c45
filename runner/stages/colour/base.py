"""What the stages that compute in RGB share: conversions around them, and passing alpha on."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from runner.frames.spec import Array, FrameSpec, ImageSpec
from runner.stages.convert import Convert
from runner.stages.core.base import PixelStage
from runner.stages.core.builder import PlanBuilder
from runner.stages.fusion.code import CodeEmitter
from runner.stages.fusion.index import Index
from runner.stages.fusion.pixels import Pixels

COLOURS = (0, 1, 2)
ALPHA = 3


class RgbStage(PixelStage):
    """A PixelStage whose `pixels` and `compute` work in RGB. Conversions before and after it handle other formats."""

    runs_user_code = False
    is_exact_everywhere = True

    def steps(self, source: ImageSpec) -> list[PixelStage]:
        """Returns this stage with the conversions that it needs. By default, gray and YUV become RGB and stay that."""
        fmt = source.format
        if fmt.model == "rgb":
            return [self]
        return [self.conversion(format="rgbf32le" if fmt.is_float else "rgb48le" if fmt.depth > 8 else "rgb24"), self]

    def conversion(self, **keys: Any) -> Convert:
        return Convert.part_of(self, **keys)

    def raster(self, spec: FrameSpec) -> ImageSpec:
        return self.image(spec)

    def output_spec(self, spec: FrameSpec) -> FrameSpec:
        for step in self.steps(self.raster(spec)):
            spec = PixelStage.output_spec(step, spec)
        return spec

    def lower(self, builder: PlanBuilder) -> None:
        for step in self.steps(self.raster(builder.spec)):
            builder.fuse(step)

    def reference(self, spec: FrameSpec, frame: Array) -> Array:
        for step in self.steps(self.raster(spec)):
            spec, frame = PixelStage.output_spec(step, spec), PixelStage.reference(step, spec, frame)
        return frame


class RecolouredPixels(Pixels):
    """An RGB frame in which each pixel's colour is a function of the upstream pixel's. Alpha stays as it is."""

    def read(self, code: CodeEmitter, components: Sequence[int], x: Index, y: Index) -> list[str]:
        samples = self.upstream.read(code, range(len(self.raster.format.components)), x, y)
        if not code.is_prefetching:
            samples[:ALPHA] = (code.quantize(value, self.raster.format) for value in self.colour(code, samples[:ALPHA]))
        return [samples[index] for index in components]

    @abstractmethod
    def colour(self, code: CodeEmitter, samples: list[str]) -> list[str]:
        """Emits the code for a pixel with those samples of r, g and b, and returns a float expression for each."""
