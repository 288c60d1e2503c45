import re
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from runner.compute.source import float_literal
from runner.frames.samples import quantize
from runner.frames.spec import Array, FrameSpec, ImageSpec
from runner.keys.kinds import VALUE_NAME, Flag, Kind, number
from runner.keys.model import key
from runner.stages.core.base import CombiningStage
from runner.stages.core.values import Need
from runner.stages.core.window import COLOUR, fill_samples, sample_literal
from runner.stages.core.wiring import Wiring
from runner.stages.fusion.code import CodeEmitter, kind_of
from runner.stages.fusion.index import Index
from runner.stages.fusion.pixels import Pixels
from runner.stages.overlay.masks import GROW_NEEDS_BOXES, BoxMask, BoxOrArrayMask, LineUpMask, MaskLevels
from runner.stages.overlay.plane import FRAME, PLANE, largest, read_largest


def _name_or_colour(value: Any) -> Any:
    return (VALUE_NAME if isinstance(value, str) and re.match(r"[^\W\d]", value) else COLOUR).read(value)


_OVER = Kind(_name_or_colour, f"name, {COLOUR.text}", {"anyOf": [{"type": "string"}, COLOUR.schema]})


class Blend(CombiningStage):
    """Shows its input where a mask is full or a box lies, and another image or a colour elsewhere."""

    label = "blend"
    runs_user_code = False
    is_exact_everywhere = True

    over: Annotated[str | tuple[float, ...], _OVER] = key(
        "The background: a value of the input's size and format, or a colour."
    )
    where: Annotated[str, VALUE_NAME] = key("The name of a mask, or of a record with `boxes`.")
    grow: Annotated[float, number(-0.99, 100)] = key("The fraction to add to each box's width and height.", 0)
    masks: Flag = key("Whether a box that has a `mask` covers only that.", True, is_added=True)

    @property
    def _background(self) -> str | None:
        """The name in `over`, or None if that is a colour."""
        return self.over if isinstance(self.over, str) and not self.over.startswith("#") else None

    def needs(self) -> list[Need]:
        return [Need(PLANE, "where", "frames"), *([Need(name, "over", "frames")] if (name := self._background) else [])]

    def add_to(self, wiring: Wiring, last: int) -> int:
        """Adds the nodes that make a mask which lines up with the input, and then the one that mixes by it."""
        given, where = wiring.input_of(self, last), wiring.value(self.where, self.place("where"))
        wiring.require_input(self, given)
        if (kind := wiring.kind(where)) == "frames":
            if self.grow:
                raise self.error(GROW_NEEDS_BOXES, "grow")
            levels = wiring.add(MaskLevels.part_of(self), where)
            mask = wiring.add(LineUpMask.part_of(self, like=FRAME), levels, {FRAME: given})
        elif kind == "crops":
            raise self.error(f"takes a mask or boxes, and '{self.where}' is an image for each box", "where")
        else:
            part = BoxMask if kind == "record" else BoxOrArrayMask
            mask = wiring.add(part.part_of(self, whole=self, grow=self.grow, masks=self.masks), where, {FRAME: given})
        return wiring.add(self, given, {PLANE: mask})

    def raster(self, spec: FrameSpec) -> ImageSpec:
        if (raster := super().raster(spec)).dtype in ("int32", "uint32"):
            raise self.error(f"cannot mix {spec}; 'expr: {{value: x, format: float32}}' changes its type")
        return raster

    def pixels(self, upstream: Pixels) -> Pixels:
        if name := self._background:
            self._check_background(name, upstream.spec)
        return _Blended(upstream, self.raster(self.spec_of(PLANE)), name or self._colour(upstream.raster))

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        fmt, count = source.format, len(source.format.components)
        plane, backgrounds = components[count], components[count + 1 :] or self._colour(source)
        full, made = np.iinfo(plane.dtype).max, []
        for component, front, back in zip(fmt.components, components[:count], backgrounds, strict=True):
            mask, a, b = largest(plane, component.grid), front.astype(np.float32), back.astype(np.float32)
            with np.errstate(all="ignore"):
                mixed = quantize(b + (a - b) * (mask.astype(np.float32) * np.float32(1 / full)), fmt)
            made.append(np.where(mask == full, front, np.where(mask == 0, back, mixed)))
        return made

    def _colour(self, raster: ImageSpec) -> Array:
        return fill_samples(self, self.over, raster, "over")

    def _check_background(self, name: str, spec: FrameSpec) -> None:
        other = self.spec_of(name)
        if isinstance(spec, ImageSpec) and isinstance(other, ImageSpec):
            keys = []
            if other.format != spec.format:
                keys.append(f"format: {spec.format.name}")
            if spec.format.model == "yuv" and other.matrix != spec.matrix:
                keys.append(f"matrix: {spec.matrix}")
            if spec.format.model != "rgb" and other.range != spec.range:
                keys.append(f"range: {spec.range}")
            steps = [f"'convert: {{{', '.join(keys)}}}'"] if keys else []
            if (other.width, other.height) != (spec.width, spec.height):
                steps.append(f"'resize: {{size: {spec.width}x{spec.height}}}' (or 'like')")
            advice = f"make it match with {' and '.join(steps)}" if steps else ""
        else:
            advice = "" if other == spec else "they need one type and shape, and to_image makes an image of a tensor"
        if advice:
            raise self.error(f"'{name}' is {other}, and the input is {spec}; {advice}", "over")


class _Blended(Pixels):
    """The upstream frame, mixed by a mask with a side input or with a sample for each component."""

    def __init__(self, upstream: Pixels, mask: ImageSpec, background: str | Array) -> None:
        super().__init__(upstream, upstream.spec, upstream.raster)
        self._mask = self.side_input(PLANE, mask)
        self._background = self.side_input(background, self.raster) if isinstance(background, str) else background

    def read(self, code: CodeEmitter, components: Sequence[int], x: Index, y: Index) -> list[str]:
        fmt, levels = self.raster.format, self._mask.raster.format
        mask = read_largest(code, self._mask, fmt.components[components[0]].grid, x, y)
        weight = code.let("float", f"{code.to_float(mask, levels)} * {float_literal(1 / levels.peak)}")
        if isinstance(self._background, Pixels):
            backs = self._background.read(code, components, x, y)
        else:
            backs = [code.let(kind_of(fmt), sample_literal(self._background[index])) for index in components]
        values = []
        for front, back in zip(self.upstream.read(code, components, x, y), backs, strict=True):
            a, b = code.to_float(front, fmt), code.to_float(back, fmt)
            mixed = f"{b} + ({a} - {b}) * {weight}"
            if fmt.is_float:  # Only rounding to an integer makes both ends exact by itself.
                mixed = f"{mask} == {levels.peak} ? {front} : {mask} == 0 ? {back} : {code.quantize(mixed, fmt)}"
            values.append(code.let(kind_of(fmt), mixed if fmt.is_float else f"{code.wide('rounded')}({mixed})"))
        return values
