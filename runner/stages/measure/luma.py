"""The first step of `measure`, which makes a gray image of integers from a frame of any format."""

from dataclasses import replace

from runner.frames.formats import FORMATS
from runner.frames.spec import Array, FrameSpec, ImageSpec
from runner.stages.convert import Convert
from runner.stages.core.base import PixelStage
from runner.stages.fusion.pixels import Pixels
from runner.stages.fusion.repack import Repack


class Luma(PixelStage):
    """Keeps the luma of YUV and gray as it is. RGB and floats become gray as in `convert`, in 16 bits if over 8."""

    label = "measure"
    runs_user_code = False
    is_exact_everywhere = True

    def raster(self, spec: FrameSpec) -> ImageSpec:
        return self.image(spec)

    def pixels(self, upstream: Pixels) -> Pixels:
        source = upstream.raster
        if convert := self._conversion(source):
            return convert.pixels(upstream)
        depth = source.format.depth
        gray = replace(source, format=FORMATS["gray" if depth == 8 else f"gray{depth}le"])
        return Repack(self.label, source, gray, (0,)).pixels(upstream)

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        convert = self._conversion(source)
        return convert.compute(source, target, components) if convert else components[:1]

    def _conversion(self, source: ImageSpec) -> Convert | None:
        if source.format.model != "rgb" and not source.format.is_float:
            return None
        return Convert.part_of(self, format="gray" if source.format.depth == 8 else "gray16le")
