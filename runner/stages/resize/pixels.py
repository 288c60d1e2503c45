"""The code of a resize: down each column first, then across, in float32 with no rounding between."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from runner.frames.formats import Grid
from runner.keys.kinds import Size
from runner.stages.core.base import shaped_like
from runner.stages.fusion.code import Code
from runner.stages.fusion.index import Index, consecutive, look_up, look_up_index, uniform
from runner.stages.fusion.pixels import Pixels
from runner.stages.resize.taps import Taps

_LONGEST_SPAN = 2048
# Fetching a vector lane by lane costs about as much as this many plain loads.
_GATHER_COST = 2
_PREFETCH_STEP = 64


class _Line(NamedTuple):
    """The expressions that describe one axis at one position."""

    at: Index
    start: Index
    taps: str
    weights: str
    outputs: str
    inputs: str


class Resampled(Pixels):
    reads = 2
    resamples = True

    def __init__(self, upstream: Pixels, size: Size, taps: dict[Grid, tuple[Taps, Taps]], fixed: int | None) -> None:
        raster = upstream.raster.resized(*size)
        super().__init__(upstream, shaped_like(upstream.spec, raster), raster)
        self._fixed = fixed
        for grid, axes in taps.items():
            for axis, (starts, weights) in enumerate(axes):
                name = _axis_name(grid, axis)
                self.parameters |= {f"{name}_starts": starts, f"{name}_weights": weights, f"{name}_taps": len(weights)}

    def read(self, code: Code, components: Sequence[int], x: Index, y: Index) -> list[str]:
        across, down = self._line(code, components[0], 0, x), self._line(code, components[0], 1, y)
        if self._fixed == 1:
            return self.upstream.read(code, components, across.start, down.start)
        totals = [code.let("float", "0.0f") for _ in components]
        if x.is_uniform or not y.is_uniform:
            self._sparse(code, components, across, down, totals)
        else:
            low = code.uniform("int", f"MAX({across.start.least}, 0) & ~1")
            span = code.uniform("int", f"MIN({across.start.most} + {across.taps}, {across.inputs}) - {low}")
            with code.block(f"if ({span} <= MIN({_LONGEST_SPAN}, {across.taps} * {code.lanes * _GATHER_COST}))"):
                self._dense(code, components, across, down, totals, low, span)
            with code.block("else"):
                self._prefetch_next_row(code, components, across, y)
                self._sparse(code, components, across, down, totals)
        return [code.quantize(total, self.raster.format) for total in totals]

    def _prefetch_next_row(self, code: Code, components: Sequence[int], across: _Line, y: Index) -> None:
        """A strong reduction skips rows, which the processor's own prefetcher cannot foresee."""
        low, high = across.start.least, across.start.most
        with code.scouting():
            down = self._line(code, components[0], 1, y.plus(code, "1"))
            with code.loop(f"{high} - {low} + 1", _PREFETCH_STEP // self._pixel_bytes()) as done:
                self._column(code, components, uniform(code, f"{low} + {done}"), down)

    def _pixel_bytes(self) -> int:
        stored = self.chain()[0].raster.format
        return stored.components[0].step * stored.itemsize

    def _sparse(self, code: Code, components: Sequence[int], across: _Line, down: _Line, totals: list[str]) -> None:
        """Computes only the input pixels that the taps touch."""
        with self._taps(code, across) as (column, weight):
            _accumulate(code, totals, weight, self._column(code, components, column, down))

    def _dense(
        self, code: Code, components: Sequence[int], across: _Line, down: _Line, totals: list[str], low: str, span: str
    ) -> None:
        """Filters `span` neighbouring columns with plain loads, then picks the taps out of those."""
        rows = [code.name() for _ in components]
        for row in rows:
            code.line(f"float_16 {row}[{_LONGEST_SPAN // code.lanes}];")
        with code.loop(span, code.lanes) as done:
            run = consecutive(code, code.uniform("int", f"{low} + {done}"))
            for row, value in zip(rows, self._column(code, components, run, down), strict=True):
                code.line(f"{row}[{done} / {code.lanes}] = {value};")
        with self._taps(code, across) as (column, weight):
            at = code.let("int", f"{column.value(code)} - {low}")
            _accumulate(code, totals, weight, [f"pick({row}, {at}, {span})" for row in rows])

    def _column(self, code: Code, components: Sequence[int], x: Index, down: _Line) -> list[str]:
        totals = [code.let("float", "0.0f") for _ in components]
        with self._taps(code, down) as (row, weight):
            samples = self.upstream.read(code, components, x, row)
            _accumulate(code, totals, weight, [code.to_float(sample, self.raster.format) for sample in samples])
        return totals

    @contextmanager
    def _taps(self, code: Code, line: _Line) -> Iterator[tuple[Index, str]]:
        if self._fixed:
            code.line("UNROLL")
        with code.loop(line.taps) as tap:
            weight = look_up(code, "float", f"({line.weights} + {tap} * {line.outputs})", line.at)
            yield line.start.plus(code, tap).clamped(code, line.inputs), weight

    def _line(self, code: Code, component: int, axis: int, at: Index) -> _Line:
        name = self.parameter(_axis_name(self.raster.format.components[component].grid, axis))
        outputs = self.length(component, axis)
        at = at.clamped(code, outputs)
        start = look_up_index(code, f"{name}_starts", at)
        taps = str(self._fixed or f"{name}_taps")
        return _Line(at, start, taps, f"{name}_weights", outputs, self.upstream.length(component, axis))


def _axis_name(grid: Grid, axis: int) -> str:
    return f"{'xy'[axis]}{grid[axis]}"


def _accumulate(code: Code, totals: list[str], weight: str, values: list[str]) -> None:
    for total, value in zip(totals, values, strict=True):
        code.line(f"{total} += {weight} * {value};")
