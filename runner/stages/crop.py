from typing import Annotated

from runner.frames.spec import Array, FrameSpec, ImageSpec
from runner.keys.kinds import SIZE, Size, whole
from runner.keys.model import key
from runner.stages.core.base import PixelStage
from runner.stages.core.window import Corner, Window, checked_corner, window_placement
from runner.stages.fusion.pixels import Pixels


class Crop(PixelStage):
    """Keeps a rectangle of the frame."""

    label = "crop"
    takes_mosaic = True
    runs_user_code = False
    is_exact_everywhere = True

    size: Annotated[Size, SIZE] = key("The size of the rectangle to keep.")
    x: Annotated[int | None, whole()] = key(
        "The rectangle's left edge, in pixels. By default it is centred horizontally.", None
    )
    y: Annotated[int | None, whole()] = key(
        "The rectangle's top edge, in pixels. By default it is centred vertically.", None
    )

    @property
    def has_fixed_output_size(self) -> bool:
        return True

    def pixels(self, upstream: Pixels) -> Pixels:
        return Window(upstream, self.size, self._corner(upstream.raster))

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        kept = []
        for index, samples in enumerate(components):
            x, y = source.format.components[index].grid.size(*self._corner(source))
            width, height = target.size_of(index)
            kept.append(samples[y : y + height, x : x + width])
        return kept

    def placement(self, spec: FrameSpec) -> Array:
        source = self.raster(spec)
        return window_placement(self.size, self._corner(source), Size(source.width, source.height))

    def _corner(self, source: ImageSpec) -> Corner:
        return checked_corner(self, source.format, self.size, Size(source.width, source.height), (self.x, self.y))
