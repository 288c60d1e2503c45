from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np

from runner.compute.source import float_literal
from runner.frames.colour import colour_map
from runner.frames.formats import FORMATS, Grid, PixelFormat
from runner.frames.kinds import FORMAT, MATRIX, RANGE
from runner.frames.samples import quantize
from runner.frames.spec import Array, FrameSpec, ImageSpec, in_format
from runner.keys.kinds import choice
from runner.keys.model import key
from runner.stages.core.base import PixelStage
from runner.stages.fusion.code import CodeEmitter
from runner.stages.fusion.index import Index
from runner.stages.fusion.pixels import Pixels

_ALPHA = 3


class Convert(PixelStage):
    """Changes the pixel format, the colour matrix or the range."""

    label = "convert"
    takes_mosaic = True
    runs_user_code = False
    is_exact_everywhere = True

    format: Annotated[str | None, FORMAT] = key("The pixel format of the output. By default the input's.", None)
    matrix: Annotated[str | None, MATRIX] = key(
        "The colour matrix of the output. By default the input's, or else bt601.", None
    )
    range: Annotated[str | None, RANGE] = key(
        "The colour range of the output. By default that of a YUV input, or else limited for YUV and full for gray.",
        None,
    )
    chroma: Annotated[str, choice(("nearest", "bilinear"))] = key(
        "How chroma is upsampled. Downsampling always averages.", "nearest"
    )

    def check(self) -> None:
        if not self.given("format", "matrix", "range"):
            raise self.error("needs the key 'format'")

    def raster(self, spec: FrameSpec) -> ImageSpec:
        return self.image(spec)

    def pixels(self, upstream: Pixels) -> Pixels:
        return _Converted(upstream, self._target(upstream.raster), self.chroma == "bilinear")

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        converted = []
        for index, formula in enumerate(_formulas(source.resized(1, 1), target.resized(1, 1))):
            if formula.copies is not None:
                converted.append(components[formula.copies])
                continue
            total = np.full(target.size_of(index)[::-1], formula.offset, np.float32)
            for term, factor in formula.terms:
                grids = source.format.components[term].grid, target.format.components[index].grid
                samples = components[term].astype(np.float32)
                with np.errstate(all="ignore"):
                    for axis in (0, 1):
                        change = grids[1][axis] - grids[0][axis]
                        samples = self._on_grid(samples.T, change, target.size_of(index)[axis])
                    total += np.float32(factor) * samples
            converted.append(quantize(total, target.format))
        return converted

    def _on_grid(self, samples: Array, change: int, length: int) -> Array:
        """Returns the samples with their first axis halved (`change` is 1), doubled (-1) or unchanged (0)."""
        at = np.arange(length)
        if change > 0:
            return (samples[2 * at] + samples.take(2 * at + 1, axis=0, mode="clip")) * np.float32(0.5)
        if change == 0 or self.chroma == "nearest":
            return samples[at >> -change]
        farther = samples.take((at >> 1) + np.where(at & 1, 1, -1), axis=0, mode="clip")
        return np.float32(0.75) * samples[at >> 1] + np.float32(0.25) * farther

    def _target(self, source: ImageSpec) -> ImageSpec:
        fmt = FORMATS[self.format] if self.format else source.format
        if fmt.order != source.format.order:
            raise self.error(_mosaic_advice(source, fmt), "format")
        if fmt.order and (keys := self.given("matrix", "range")):
            raise self.error(f"{source} is a mosaic, which has no {keys[0]}; demosaic it first", keys[0])
        if fmt.model == "rgb":
            self._refuse_colour_meant_for_input(source, fmt)
        return in_format(source, fmt, self.matrix, self.range)

    def _refuse_colour_meant_for_input(self, source: ImageSpec, fmt: PixelFormat) -> None:
        for name, asked, harmless in (
            ("matrix", self.matrix, source.format.model != "yuv" or self.matrix == source.matrix),
            ("range", self.range, self.range in ("full", source.range)),
        ):
            if asked and not harmless:
                raise self.error(
                    f"describes the output, and {fmt.name} has no such {name}; "
                    f"if the input ({source}) is {asked}, write '{name}: {asked}' on the input",
                    name,
                )


def _mosaic_advice(source: ImageSpec, fmt: PixelFormat) -> str:
    if not fmt.order:
        return f"{source} is a mosaic, with one colour in each pixel; demosaic it first"
    if source.format.order:
        return f"cannot change the order of {source}; crop and flip do, and the input's 'format' declares it"
    return f"cannot make a mosaic of {source}; if the input is one, write 'format: {fmt.name}' on the input"


class _ComponentFormula(NamedTuple):
    """One output component, as `offset` plus a sum of `terms`. A term is an input component and its factor."""

    offset: float
    terms: tuple[tuple[int, float], ...]
    copies: int | None = None  # Set if the output is just this input component, unchanged.


@lru_cache(64)
def _formulas(source: ImageSpec, target: ImageSpec) -> list[_ComponentFormula]:
    if source.format.order:
        old, new = source.format.peak, target.format.peak
        return [_ComponentFormula(0, ((0, new / old),), 0 if new == old else None)]
    formulas = []
    for index, (factors, offset) in enumerate(zip(*colour_map(source, target), strict=True)):
        terms = tuple((term, float(factor)) for term, factor in enumerate(factors) if factor)
        term, factor = terms[0] if terms else (0, 0)
        is_same = (
            (len(terms), factor, offset) == (1, 1, 0)
            and source.format.peak == target.format.peak
            and source.format.components[term].grid == target.format.components[index].grid
        )
        formulas.append(_ComponentFormula(float(offset), terms, term if is_same else None))
    if len(target.format.components) > _ALPHA:
        formulas.append(_alpha_formula(source.format, target.format))
    return formulas


def _alpha_formula(source: PixelFormat, target: PixelFormat) -> _ComponentFormula:
    if len(source.components) <= _ALPHA:
        return _ComponentFormula(target.peak, ())
    return _ComponentFormula(0, ((_ALPHA, target.peak / source.peak),), _ALPHA if source.peak == target.peak else None)


class _Converted(Pixels):
    """The upstream frame in another pixel format, matrix or range."""

    def __init__(self, upstream: Pixels, target: ImageSpec, bilinear: bool) -> None:
        super().__init__(upstream, target, target)
        self._bilinear = bilinear
        self._formulas = _formulas(upstream.raster.resized(1, 1), target.resized(1, 1))
        for before, after in zip(upstream.raster.format.chroma, target.format.chroma, strict=True):
            self.reads *= 2 if after > before or (after < before and bilinear) else 1

    def read(self, code: CodeEmitter, components: Sequence[int], x: Index, y: Index) -> list[str]:
        grid = self.raster.format.components[components[0]].grid
        formulas = [self._formulas[index] for index in components]
        copied = sorted({formula.copies for formula in formulas if formula.copies is not None})
        copies = dict(zip(copied, self.upstream.read(code, copied, x, y), strict=True)) if copied else {}
        needed = sorted({term for formula in formulas if formula.copies is None for term, _ in formula.terms})
        inputs: dict[int, str] = {}
        for source_grid in dict.fromkeys(self._grid_of(term) for term in needed):
            terms = [term for term in needed if self._grid_of(term) == source_grid]
            is_averaged = all(new >= old for new, old in zip(grid, source_grid, strict=True))
            if is_averaged and not self.upstream.raster.format.is_float:
                inputs |= zip(terms, self._averaged(code, terms, grid, [x, y]), strict=True)
            else:
                inputs |= zip(terms, self._on_grid(code, terms, grid, [x, y], axis=1), strict=True)
        values = []
        for formula in formulas:
            if formula.copies is not None:
                values.append(copies[formula.copies])
            else:
                values.append(self._evaluate(code, formula, inputs))
        return values

    def _evaluate(self, code: CodeEmitter, formula: _ComponentFormula, inputs: dict[int, str]) -> str:
        fmt, parts = self.raster.format, [f"{float_literal(factor)} * {inputs[term]}" for term, factor in formula.terms]
        if formula.offset or fmt.is_float or not parts:  # Adding 0 changes only a float's -0.
            parts.insert(0, code.splat("float", float_literal(formula.offset)))
        if self.upstream.raster.format.unpacked.dtype != "uint8" or fmt.unpacked.dtype != "uint8":
            return code.quantize(" + ".join(parts), fmt)
        least = formula.offset + 255 * sum(min(factor, 0) for _, factor in formula.terms)
        most = formula.offset + 255 * sum(max(factor, 0) for _, factor in formula.terms)
        if least > -0.25 and most < 255.25:  # Every result rounds to a byte, so it needs no saturation.
            return code.let("int", f"{code.wide('rounded')}({' + '.join(parts)})")
        return code.quantize_bounded(" + ".join(parts), fmt)

    def _grid_of(self, term: int) -> Grid:
        return self.upstream.raster.format.components[term].grid

    def _averaged(self, code: CodeEmitter, terms: list[int], grid: Grid, position: list[Index]) -> list[str]:
        """Emits a faster equivalent of `_on_grid` for integer samples that are not scaled up. Both sum exactly."""
        columns, rows = (
            [here.scaled(code, 2, 0), here.scaled(code, 2, 1).clamped(code, self.upstream.length(terms[0], axis))]
            if grid[axis] > self._grid_of(terms[0])[axis]
            else [here]
            for axis, here in enumerate(position)
        )
        samples = [self.upstream.read(code, terms, x, y) for y in rows for x in columns]
        sums = (code.to_float(" + ".join(each), self.upstream.raster.format) for each in zip(*samples, strict=True))
        return [code.let("float", f"{total} * {float_literal(1 / len(samples))}") for total in sums]

    def _on_grid(self, code: CodeEmitter, terms: list[int], grid: Grid, position: list[Index], axis: int) -> list[str]:
        """Emits code that resamples input components to `grid` as floats, along `axis` and the axes below it."""
        if axis < 0:
            samples = self.upstream.read(code, terms, *position)
            return [code.to_float(sample, self.upstream.raster.format) for sample in samples]

        def at(index: Index) -> list[str]:
            moved = [*position[:axis], index, *position[axis + 1 :]]
            return self._on_grid(code, terms, grid, moved, axis - 1)

        here, length = position[axis], self.upstream.length(terms[0], axis)
        change = grid[axis] - self._grid_of(terms[0])[axis]
        if change > 0:
            pair = at(here.scaled(code, 2, 0)), at(here.scaled(code, 2, 1).clamped(code, length))
            return [code.let("float", f"({a} + {b}) * 0.5f") for a, b in zip(*pair, strict=True)]
        if change == 0 or not self._bilinear:
            return at(here.halved(code) if change else here)
        # The two samples around a pixel. The nearer is the second for an even pixel, and the first for an odd one.
        before, after = (at(here.scaled(code, 1, side).halved(code).clamped(code, length)) for side in (-1, 1))
        odd = code.let("float", f"{code.wide('to_float')}({code.splat('int', f'{here.value(code)} & 1')}) * 0.5f")
        return [
            code.let("float", f"(0.25f + {odd}) * {a} + (0.75f - {odd}) * {b}")
            for a, b in zip(before, after, strict=True)
        ]
