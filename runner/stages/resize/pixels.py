"""The generated code of a resize. It filters vertically and then horizontally, in float32 with no rounding between."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from runner.frames.formats import Grid
from runner.keys.kinds import Size
from runner.stages.core.base import shaped_like
from runner.stages.fusion.code import CodeEmitter
from runner.stages.fusion.index import Index, consecutive, look_up, look_up_index, uniform
from runner.stages.fusion.pixels import Pixels
from runner.stages.resize.taps import Taps

_LONGEST_SPAN = 2048
# Fetching a vector lane by lane costs about as much as this many plain loads.
_GATHER_COST = 2
_PREFETCH_STEP = 64


class _AxisFilter(NamedTuple):
    """The C expressions that describe the filter of one axis at one output position."""

    at: Index  # The output position.
    start: Index  # The input position of its first tap.
    taps: str  # The number of taps.
    weights: str  # The table of weights.
    outputs: str  # The length of the output along this axis.
    inputs: str  # The length of the input.


class Resampled(Pixels):
    """The upstream frame scaled to `size`, with the horizontal and the vertical taps of each grid."""

    reads = 2
    resamples = True

    def __init__(
        self, upstream: Pixels, size: Size, taps: dict[Grid, tuple[Taps, Taps]], fixed_tap_count: int | None
    ) -> None:
        raster = upstream.raster.resized(*size)
        super().__init__(upstream, shaped_like(upstream.spec, raster), raster)
        self._fixed_tap_count = fixed_tap_count
        for grid, axes in taps.items():
            for axis, (starts, weights) in enumerate(axes):
                name = _axis_name(grid, axis)
                self.parameters |= {f"{name}_starts": starts, f"{name}_weights": weights, f"{name}_taps": len(weights)}

    def read(self, code: CodeEmitter, components: Sequence[int], x: Index, y: Index) -> list[str]:
        across, down = self._axis(code, components[0], 0, x), self._axis(code, components[0], 1, y)
        if self._fixed_tap_count == 1:
            return self.upstream.read(code, components, across.start, down.start)
        totals = self._zeros(code, components)
        if x.is_uniform or not y.is_uniform:
            self._sparse(code, components, across, down, totals)
        else:
            low = code.uniform("int", f"MAX({across.start.least}, 0) & ~1")
            span = code.uniform("int", f"MIN({across.start.most} + {across.taps}, {across.inputs}) - {low}")
            self._prefetch_next_row(code, components, across, y)
            with code.block(f"if ({span} <= MIN({_LONGEST_SPAN}, {across.taps} * {code.lanes * _GATHER_COST}))"):
                self._dense(code, components, across, down, totals, low, span)
            with code.block("else"):
                self._sparse(code, components, across, down, totals)
        quantize = code.quantize_bounded if self.raster.dtype == "uint8" else code.quantize
        return [quantize(total, self.raster.format) for total in totals]

    def _zeros(self, code: CodeEmitter, components: Sequence[int]) -> list[str]:
        """Declares a sum for each component. The compiler drops an addition to -0, whose sign only a float shows."""
        return [code.let("float", "0.0f" if self.raster.format.is_float else "-0.0f") for _ in components]

    def _prefetch_next_row(self, code: CodeEmitter, components: Sequence[int], across: _AxisFilter, y: Index) -> None:
        """Emits prefetches for the next output row. A strong reduction skips rows, which the CPU cannot predict."""
        low, high = across.start.least, across.start.most
        with code.prefetching():
            down = self._axis(code, components[0], 1, y.plus(code, "1"))
            with code.loop(f"{high} - {low} + 1", _PREFETCH_STEP // self._pixel_bytes()) as done:
                self._column(code, components, uniform(code, f"{low} + {done}"), down)

    def _pixel_bytes(self) -> int:
        stored = self.chain()[0].raster.format
        return stored.components[0].step * stored.itemsize

    def _sparse(
        self, code: CodeEmitter, components: Sequence[int], across: _AxisFilter, down: _AxisFilter, totals: list[str]
    ) -> None:
        """Emits code that computes only the input pixels that the taps touch."""
        with self._taps(code, across) as (column, weight):
            _accumulate(code, totals, weight, self._column(code, components, column, down))

    def _dense(
        self,
        code: CodeEmitter,
        components: Sequence[int],
        across: _AxisFilter,
        down: _AxisFilter,
        totals: list[str],
        low: str,
        span: str,
    ) -> None:
        """Emits code that filters `span` neighbouring columns with plain loads, and picks the taps out of those."""
        rows = [code.name() for _ in components]
        for row in rows:
            code.line(f"float_16 {row}[{_LONGEST_SPAN // code.lanes}];")
        with code.loop(span, code.lanes) as done:
            run = consecutive(code, code.uniform("int", f"{low} + {done}"))
            for row, value in zip(rows, self._column(code, components, run, down), strict=True):
                code.line(f"{row}[{done} / {code.lanes}] = {value};")
        # The first case is the usual one. With its constant span, `pick` has no branches.
        for header, most in ((f"if ({span} <= 32)", "32"), ("else", span)):
            with code.block(header), self._taps(code, across) as (column, weight):
                at = code.let("int", f"{column.value(code)} - {low}")
                _accumulate(code, totals, weight, [f"pick({row}, {at}, {most})" for row in rows])

    def _column(self, code: CodeEmitter, components: Sequence[int], x: Index, down: _AxisFilter) -> list[str]:
        """Emits the vertical filter at the input column `x`, and returns the sum for each component."""
        totals = self._zeros(code, components)
        with self._taps(code, down) as (row, weight):
            samples = self.upstream.read(code, components, x, row)
            _accumulate(code, totals, weight, [code.to_float(sample, self.raster.format) for sample in samples])
        return totals

    @contextmanager
    def _taps(self, code: CodeEmitter, axis: _AxisFilter) -> Iterator[tuple[Index, str]]:
        """Emits a loop over the taps of one axis, and yields the input position and the weight inside that loop."""
        code.line("UNROLL" if self._fixed_tap_count else "IN_ORDER")
        with code.loop(axis.taps) as tap:
            weight = look_up(code, "float", f"({axis.weights} + {tap} * {axis.outputs})", axis.at)
            yield axis.start.plus(code, tap).clamped(code, axis.inputs), weight

    def _axis(self, code: CodeEmitter, component: int, axis: int, at: Index) -> _AxisFilter:
        name = self.parameter(_axis_name(self.raster.format.components[component].grid, axis))
        outputs = self.length(component, axis)
        at = at.clamped(code, outputs)
        start = look_up_index(code, f"{name}_starts", at)
        taps = str(self._fixed_tap_count or f"{name}_taps")
        return _AxisFilter(at, start, taps, f"{name}_weights", outputs, self.upstream.length(component, axis))


def _axis_name(grid: Grid, axis: int) -> str:
    return f"{'xy'[axis]}{grid[axis]}"


def _accumulate(code: CodeEmitter, totals: list[str], weight: str, values: list[str]) -> None:
    for total, value in zip(totals, values, strict=True):
        code.line(f"{total} += {weight} * {value};")
