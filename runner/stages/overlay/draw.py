from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated

import numpy as np

from runner.compute.source import text
from runner.frames.colour import colour_map
from runner.frames.samples import quantize
from runner.frames.spec import Array, FrameSpec, ImageSpec, as_image, image_spec
from runner.keys.kinds import VALUE_NAME, Flag, whole
from runner.keys.model import key
from runner.stages.core.base import CombiningStage
from runner.stages.core.values import Need
from runner.stages.core.wiring import Wiring
from runner.stages.fusion.code import CodeEmitter, kind_of
from runner.stages.fusion.index import Index
from runner.stages.fusion.pixels import Pixels
from runner.stages.overlay.marks import OPAQUE, PALETTE, BoxMarks
from runner.stages.overlay.plane import FRAME, PLANE, largest, read_largest

_TABLE_LENGTH = 32  # As palette.cl expects.


class Draw(CombiningStage):
    """Draws boxes on its input, with their labels, scores, masks and key points, in a colour for each class."""

    label = "draw"
    runs_user_code = False
    is_exact_everywhere = True

    boxes: Annotated[str, VALUE_NAME] = key("The name of a record with `boxes`.")
    labels: Flag = key("Whether to write each box's label and score.", True)
    thickness: Annotated[int | None, whole(1, 200)] = key(
        "The width of the lines, in pixels. By default it grows with the frame, and is 3 at 1920x1080.", None
    )
    masks: Flag = key("Whether to tint the `mask` of each box that has one.", True, is_added=True)

    def needs(self) -> list[Need]:
        return [Need(PLANE, "boxes", "frames")]

    def add_to(self, wiring: Wiring, last: int) -> int:
        """Adds a node that draws indices of PALETTE on the host, and then the one that paints the frame by them."""
        given, boxes = wiring.input_of(self, last), wiring.value(self.boxes, self.place("boxes"))
        wiring.require_input(self, given)
        wiring.require(boxes, "record", self.place("boxes"), self.boxes)
        marks = BoxMarks.part_of(self, whole=self, labels=self.labels, masks=self.masks, thickness=self.thickness)
        return wiring.add(self, given, {PLANE: wiring.add(marks, boxes, {FRAME: given})})

    def raster(self, spec: FrameSpec) -> ImageSpec:
        if image := as_image(spec):
            return image
        raise self.error(f"takes an image, not {spec}; name one with 'from', or put to_image before it")

    def pixels(self, upstream: Pixels) -> Pixels:
        return _Painted(upstream)

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        *images, plane = components
        made = []
        for component, samples, colours in zip(source.format.components, images, _palette(source), strict=True):
            indices = largest(plane, component.grid)
            colour = colours[indices % OPAQUE]
            if source.format.is_float:
                tinted = (colour + samples) * np.float32(0.5)
            else:
                tinted = ((colour.astype(np.int32) + samples) >> 1).astype(samples.dtype)
            made.append(np.where(indices >= OPAQUE, colour, np.where(indices > 0, tinted, samples)))
        return made


@lru_cache(64)
def _palette(image: ImageSpec) -> Array:
    """Returns PALETTE in an image's own samples, with a row for each component. Its colours are opaque."""
    matrix, offset = colour_map(image_spec("rgb24", 1, 1), image)
    rows = (matrix[:, None] * PALETTE).sum(axis=2) + offset[:, None]
    opaque = np.full((len(image.format.components) - len(rows), len(PALETTE)), image.format.peak)
    return quantize(np.r_[rows, opaque], image.format)


class _Painted(Pixels):
    """The upstream frame, with a colour of the palette wherever a side input has an index other than 0."""

    functions = text("palette.cl", __file__)

    def __init__(self, upstream: Pixels) -> None:
        super().__init__(upstream, upstream.spec, upstream.raster)
        self._plane = self.side_input(PLANE, image_spec("gray", self.raster.width, self.raster.height))
        for index, colours in enumerate(_palette(self.raster)):
            words = colours if self.raster.format.is_float else colours.astype(np.int32)
            self.parameters[f"palette{index}"] = np.resize(words, _TABLE_LENGTH)

    def read(self, code: CodeEmitter, components: Sequence[int], x: Index, y: Index) -> list[str]:
        fmt = self.raster.format
        mark = read_largest(code, self._plane, fmt.components[components[0]].grid, x, y)
        values = []
        for index, sample in zip(components, self.upstream.read(code, components, x, y), strict=True):
            table = self.parameter(f"palette{index}")
            colour = f"{code.wide('in_palette')}({table}, {mark} & {_TABLE_LENGTH - 1})"
            colour = code.let(kind_of(fmt), f"{code.wide('from_bits')}({colour})" if fmt.is_float else colour)
            tinted = f"({colour} + {sample}) {'* 0.5f' if fmt.is_float else '>> 1'}"
            values.append(code.let(kind_of(fmt), f"{mark} >= {OPAQUE} ? {colour} : {mark} != 0 ? {tinted} : {sample}"))
        return values
