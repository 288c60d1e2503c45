"""The code that crop, pad and resize share: placing one rectangle in another, and filling the border."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from runner.compute.source import float_literal
from runner.frames.colour import colour_map
from runner.frames.formats import FORMATS, PixelFormat
from runner.frames.samples import quantize
from runner.frames.spec import Array, ImageSpec
from runner.keys.kinds import NUMBER, Kind, Size, several
from runner.keys.tree import described
from runner.stages.core.base import PixelStage, Stage, shaped_like
from runner.stages.fusion.code import CodeEmitter, kind_of
from runner.stages.fusion.index import Index
from runner.stages.fusion.pixels import Pixels

Corner = tuple[int, int]
_LEVELS = several(NUMBER, most=4)
_HEX = "#[0-9a-fA-F]{6}"


def _colour(value: Any) -> str | tuple[float, ...]:
    if isinstance(value, str) and re.fullmatch(_HEX, value):
        return str(value)
    # An unquoted colour is a comment, and leaves no value.
    if value is None or (isinstance(value, str) and not re.fullmatch(r"[-+\d.,eE/_\s]+", value)):
        raise ValueError(
            f"expected a level, [r, g, b], or a colour such as '#00ff00' in quotes, not {described(value)}"
        )
    levels: tuple[float, ...] = _LEVELS.read(value)
    return levels


COLOUR = Kind(
    _colour, "level, [r, g, b] or '#rrggbb'", {"anyOf": [{"type": "string", "pattern": f"^{_HEX}$"}, _LEVELS.schema]}
)
FillColour = Annotated[str | tuple[float, ...], COLOUR]


def centred(fmt: PixelFormat, inner: Size, outer: Size) -> Corner:
    """Returns the corner that centres `inner` in `outer`, rounded down to a whole chroma sample."""
    x, y = ((big - small) // 2 >> shift << shift for small, big, shift in zip(inner, outer, fmt.chroma, strict=True))
    return x, y


def window_placement(size: Size, corner: Corner, whole: Size) -> Array:
    """Returns the `placement` matrix of a window of `size` whose top left corner is at `corner` in `whole`."""
    return np.array([[size.width, 0, corner[0]], [0, size.height, corner[1]], [0, 0, 1]]) / np.c_[[*whole, 1]]


def checked_corner(
    stage: PixelStage, fmt: PixelFormat, inner: Size, outer: Size, given: Sequence[int | None]
) -> Corner:
    """Returns the corner of `inner` in `outer`, centred where x or y is not given. Raises JobError if it is invalid."""
    if inner.width > outer.width or inner.height > outer.height:
        raise stage.error(f"{inner} does not fit inside {outer}; resize changes a frame's scale", "size")
    corner = list(centred(fmt, inner, outer))
    for axis, (name, at) in enumerate(zip("xy", given, strict=True)):
        if at is None:
            continue
        if at + inner[axis] > outer[axis]:
            raise stage.error(
                f"{inner} fits inside {outer} at {name} up to {outer[axis] - inner[axis]}, not {at}", name
            )
        if at % (1 << fmt.chroma[axis]):
            raise stage.error(
                f"{at} splits a chroma sample of {fmt.name}; make it even, or convert to 4:4:4 first", name
            )
        corner[axis] = at
    return corner[0], corner[1]


def fill_samples(stage: Stage, fill: str | tuple[float, ...], raster: ImageSpec, key: str = "fill") -> Array:
    """Returns the fill colour as a sample for each component. Levels are full range, at the frame's own bit depth."""
    fmt, channels = raster.format, len(raster.format.components)
    if isinstance(fill, str):
        fill = tuple(level * fmt.peak / 255 for level in bytes.fromhex(fill[1:]))
    if not fmt.is_float and not all(fmt.floor <= level <= fmt.peak for level in fill):
        raise stage.error(f"levels of {fmt.name} go from {fmt.floor} to {fmt.peak}", key)
    if fmt.order and len(fill) > 1:
        raise stage.error(f"expected one level for a mosaic, not {len(fill)}; demosaic it first to give a colour", key)
    if len(fill) not in ((1, channels) if fmt.model == "tensor" else (1, 3, max(channels, 3))):
        raise stage.error(f"expected one level, or one for each channel, not {len(fill)}", key)
    if fmt.model in ("tensor", "bayer"):
        return quantize(np.broadcast_to(np.array(fill, float), channels), fmt)
    rgb = ImageSpec(replace(FORMATS["rgb24"], dtype=fmt.dtype, depth=fmt.depth), 1, 1)
    matrix, offset = colour_map(rgb, raster)
    colours = (matrix * np.array(fill[:3])).sum(axis=1) + offset
    return quantize(np.append(colours, fill[3:] or fmt.peak)[:channels], fmt)


def sample_literal(sample: np.generic) -> str:
    """Returns a sample as the generated code holds it."""
    if sample.dtype == np.float32:
        return float_literal(sample.item())
    return f"(int){(sample.view(np.uint16) if sample.dtype == np.float16 else sample).item()}L"


def placed(components: list[Array], target: ImageSpec, corner: Corner, fill: Array) -> list[Array]:
    """Places each component at `corner` in a frame of the fill colour. This is the NumPy reference for Padded."""
    framed = []
    for index, samples in enumerate(components):
        x, y = target.format.components[index].grid.size(*corner)
        framed.append(np.full(target.size_of(index)[::-1], fill[index]))
        framed[-1][y : y + samples.shape[0], x : x + samples.shape[1]] = samples
    return framed


class Window(Pixels):
    """A rectangle of `size` whose top left corner is at `corner` in the upstream frame."""

    def __init__(self, upstream: Pixels, size: Size, corner: Corner) -> None:
        raster = upstream.raster.resized(*size).seen_from(*corner)
        super().__init__(upstream, shaped_like(upstream.spec, raster), raster)
        self.parameters = {"x": corner[0], "y": corner[1]}

    def read(self, code: CodeEmitter, components: Sequence[int], x: Index, y: Index) -> list[str]:
        return self.upstream.read(code, components, *self.upstream_position(code, components[0], x, y))

    def upstream_position(self, code: CodeEmitter, component: int, x: Index, y: Index) -> tuple[Index, Index]:
        grid = self.raster.format.components[component].grid
        left, top = f"({self.parameter('x')} >> {grid.x})", f"({self.parameter('y')} >> {grid.y})"
        return x.plus(code, left), y.plus(code, top)


class Padded(Window):
    """A frame of `size` that has the upstream frame at `corner`, and the fill colour around it."""

    def __init__(self, upstream: Pixels, size: Size, corner: Corner, fill: Array) -> None:
        super().__init__(upstream, size, (-corner[0], -corner[1]))
        self._fill = fill

    def read(self, code: CodeEmitter, components: Sequence[int], x: Index, y: Index) -> list[str]:
        kind = kind_of(self.raster.format)
        values = [code.let(kind, sample_literal(self._fill[index])) for index in components]
        position = self.upstream_position(code, components[0], x, y)
        axes = [(at, self.upstream.length(components[0], axis)) for axis, at in enumerate(position)]
        overlaps = " && ".join(f"{at.most} >= 0 && {at.least} < {length}" for at, length in axes)
        with code.block(f"if ({overlaps})"):
            lanes = [(at.value(code), length) for at, length in axes if not at.is_uniform]
            inside = " & ".join(f"({at} >= 0) & ({at} < {length})" for at, length in lanes) or "1"
            for value, found in zip(values, self.upstream.read(code, components, *position), strict=True):
                code.line(f"{value} = ({inside}) ? {found} : {value};")
        return values
