from typing import Annotated

from runner.frames.spec import Array, FrameSpec, ImageSpec
from runner.keys.kinds import SIZE, Size, whole
from runner.keys.model import key
from runner.stages.core.base import PixelStage
from runner.stages.core.window import Corner, FillColour, Padded, checked_corner, fill_samples, placed, window_placement
from runner.stages.fusion.pixels import Pixels


class Pad(PixelStage):
    """Places the frame on a larger canvas."""

    label = "pad"
    takes_mosaic = True
    runs_user_code = False
    is_exact_everywhere = True

    size: Annotated[Size, SIZE] = key("The size of the canvas.")
    x: Annotated[int | None, whole()] = key(
        "The position of the frame's left edge on the canvas. By default it is centred horizontally.", None
    )
    y: Annotated[int | None, whole()] = key(
        "The position of the frame's top edge on the canvas. By default it is centred vertically.", None
    )
    fill: FillColour = key("The colour of the canvas.", (0,))

    @property
    def has_fixed_output_size(self) -> bool:
        return True

    def pixels(self, upstream: Pixels) -> Pixels:
        source = upstream.raster
        return Padded(upstream, self.size, self._corner(source), fill_samples(self, self.fill, source))

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        return placed(components, target, self._corner(source), fill_samples(self, self.fill, source))

    def placement(self, spec: FrameSpec) -> Array:
        source = self.raster(spec)
        x, y = self._corner(source)
        return window_placement(self.size, (-x, -y), Size(source.width, source.height))

    def _corner(self, source: ImageSpec) -> Corner:
        return checked_corner(self, source.format, Size(source.width, source.height), self.size, (self.x, self.y))
