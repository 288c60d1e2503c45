"""The generated code of `demosaic`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache

from runner.compute.source import float_literal
from runner.frames.formats import ORDERS
from runner.frames.spec import ImageSpec
from runner.stages.colour.base import ALPHA, COLOURS
from runner.stages.colour.demosaic_filters import BILINEAR, CORRECTION, TAPS, ColourLevels, DemosaicFilters, by_colour
from runner.stages.fusion.code import CodeEmitter, kind_of, shuffle
from runner.stages.fusion.index import Index, OffsetIndex, uniform
from runner.stages.fusion.pixels import Pixels

_LARGEST_SHORT = 2**15 - 1
_MOST_SIXTEENTHS = 28  # The largest sum of the positive weights of BILINEAR and CORRECTION together.


class Demosaiced(Pixels):
    """The colour image of an upstream mosaic."""

    reads = 3  # A later stage that reads it several times repeats its arithmetic, but few of its loads.
    margin = 4

    def __init__(self, upstream: Pixels, target: ImageSpec, levels: ColourLevels, is_corrected: bool) -> None:
        super().__init__(upstream, target, target)
        self._levels, self._is_corrected, fmt = levels, is_corrected, upstream.raster.format
        self._reach = 2 if is_corrected else 1
        # The order is a parameter, since after a flip it depends on the frame's size.
        self.parameters = {"red": ORDERS.index(fmt.order)}
        # 16-bit lanes halve the work. A sample in a 16-bit word may exceed its format's peak, and so is never narrowed.
        self._is_narrow = (
            fmt.dtype == "uint8" and fmt.peak * (_MOST_SIXTEENTHS if is_corrected else 4) < _LARGEST_SHORT - 8
        )

    def read(self, code: CodeEmitter, components: Sequence[int], x: Index, y: Index) -> list[str]:
        c_type = "short" if self._is_narrow and code.lanes > 1 else "int"
        lanes = _IntegerLanes(code, c_type)
        with self._checked_once(code, x, y):
            sums = self._sums(lanes, x, y)
        red = self.parameter("red")
        is_other_row = lanes.let(f"{lanes.is_odd(y)} ^ {lanes.is_odd(uniform(code, f'{red} >> 1'))}")
        is_green = lanes.let(f"{lanes.is_odd(x)} ^ {lanes.is_odd(OffsetIndex(red))} ^ {is_other_row}")
        is_red_row = lanes.let(f"~{is_other_row}")

        def filtered(filters: DemosaicFilters) -> list[str]:
            terms = ([f"({c_type}){weight} * {sums[name]}" for name, weight in each.items()] for each in filters)
            return by_colour(lanes.where, is_green, is_red_row, [lanes.let(" + ".join(t) or "0") for t in terms])

        quarters, fmt = filtered(BILINEAR), self.raster.format
        if not self._is_corrected:
            values = [self._scaled(lanes, colour, quarters[colour], 2) for colour in COLOURS]
        elif self._levels.has_one_scale:
            totals = (lanes.let(f"({a} << 2) + {b}") for a, b in zip(quarters, filtered(CORRECTION), strict=True))
            values = [self._scaled(lanes, colour, total, 4) for colour, total in enumerate(totals)]
        else:
            values = self._balanced(lanes, quarters, filtered(CORRECTION), is_green, is_red_row)
        return [values[index] if index < ALPHA else code.let(kind_of(fmt), str(fmt.peak)) for index in components]

    def _checked_once(self, code: CodeEmitter, x: Index, y: Index) -> AbstractContextManager[None]:
        """Returns a context that replaces the checks of plain vector loads, which would cost as much as the filter."""
        if not y.is_uniform or x.is_uniform or not isinstance(x, OffsetIndex):
            return nullcontext()
        width, height, reach = self.length(0, 0), self.length(0, 1), self._reach
        # A load may be up to twice as long as its lanes need, which must not pass the end of the last row.
        is_short_of_end = f"{y.most} + {reach} < {height} - 1 || 2 * {x.most} - {x.least} + {reach + 8} < {width}"
        return code.requiring_only(f"{x.least} >= {reach} && {x.most} + {reach} < {width} && ({is_short_of_end})")

    def _sums(self, lanes: "_IntegerLanes", x: Index, y: Index) -> dict[str, str]:
        """Emits the sum of the samples of each of TAPS that the method needs."""
        code, reach = lanes.code, self._reach
        columns, rows = (
            {at: here.scaled(code, 1, at).mirrored(code, self.length(0, axis)) for at in range(-reach, reach + 1)}
            for axis, here in enumerate((x, y))
        )
        is_run = y.is_uniform and isinstance(x, OffsetIndex) and x.offsets == tuple(range(code.lanes))
        shares_loads = code.lanes > 1 and is_run and bool(self.upstream.raster.format.group)

        @cache
        def samples(i: int, j: int) -> str:
            ends = reach if j == 0 else 1 if abs(j) == 1 else 0  # The outermost columns that this row needs.
            if abs(i) == ends or not shares_loads:
                return lanes.of(self.upstream.read(code, [0], columns[i], rows[j])[0])
            # Shuffling the outer columns costs less than unpacking this one. Each lane stays in its half.
            half = code.lanes // 2
            picks = [at + i + (ends if at % half < half // 2 else code.lanes - ends) for at in range(code.lanes)]
            return lanes.let(shuffle(samples(-ends, j), samples(ends, j), picks))

        return {
            name: lanes.let(" + ".join(samples(*tap) for tap in taps))
            for name, taps in TAPS.items()
            if self._is_corrected or not name.startswith("far")
        }

    def _scaled(self, lanes: "_IntegerLanes", colour: int, total: str, fraction_bits: int) -> str:
        """Emits the output sample for an interpolated one that has `fraction_bits` below its point."""
        fmt, scale, offset = self.raster.format, *(each[colour] for each in self._levels)
        if scale != 1 or offset or fmt.is_float or lanes.c_type == "int":
            scaled = f"{lanes.to_float(total)} * {float_literal(scale / 2**fraction_bits)}"
            return self._finished(lanes.code, colour, scaled)
        # The same result as in floats, with ties to even.
        half = f"(short){(1 << fraction_bits - 1) - 1} + ({total} >> {fraction_bits} & (short)1)"
        rounded = lanes.let(f"({total} + {half}) >> {fraction_bits}")
        rounded = lanes.let(f"MIN({rounded}, ({lanes.vector}){min(fmt.peak, _LARGEST_SHORT)})")
        return lanes.widened(lanes.let(f"MAX({rounded}, ({lanes.vector})0)"))

    def _balanced(
        self, lanes: "_IntegerLanes", quarters: list[str], corrections: list[str], is_green: str, is_red_row: str
    ) -> list[str]:
        """Emits samples for colours of different scales. A correction has the scale of the pixel's own colour."""
        code, scale = lanes.code, self._levels.scale
        red, green, blue = (code.splat("float", float_literal(each / 16)) for each in scale)
        own = f"{lanes.widened(is_green)} != 0 ? {green} : {lanes.widened(is_red_row)} != 0 ? {red} : {blue}"
        own = code.let("float", own)
        return [
            self._finished(
                code, at, f"{lanes.to_float(a)} * {float_literal(scale[at] / 4)} + {lanes.to_float(b)} * {own}"
            )
            for at, (a, b) in enumerate(zip(quarters, corrections, strict=True))
        ]

    def _finished(self, code: CodeEmitter, colour: int, scaled: str) -> str:
        offset, fmt = self._levels.offset[colour], self.raster.format
        return code.quantize(f"{scaled} + {float_literal(offset)}" if offset or fmt.is_float else scaled, fmt)


class _IntegerLanes:
    """Emits integer arithmetic in lanes of `c_type`, which may be narrower than those of the surrounding code."""

    def __init__(self, code: CodeEmitter, c_type: str) -> None:
        self.code, self.c_type = code, c_type
        self.vector = code.wide("int") if c_type == "int" else code.vector_type(c_type, code.lanes)

    def let(self, expression: str) -> str:
        return self.code.uniform(self.vector, expression)

    def of(self, expression: str) -> str:
        value = self.code.let("int", expression)
        return value if self.c_type == "int" else self.let(f"CAST({value}, {self.vector})")

    def widened(self, value: str) -> str:
        return value if self.c_type == "int" else self.code.widened(value)

    def is_odd(self, index: Index) -> str:
        """Returns a mask, whose lanes are -1 or 0. What is the same for a whole row stays out of the loop over it."""
        if not isinstance(index, OffsetIndex):
            return self.of(f"-({index.name} & 1)")
        of_offsets = f"({self.vector})({', '.join(f'({self.c_type}){-(at & 1)}' for at in index.offsets)})"
        return self.let(of_offsets if index.even else f"{of_offsets} ^ ({self.c_type})-({index.base} & 1)")

    def to_float(self, value: str) -> str:
        return f"{self.code.wide('to_float')}({self.widened(value)})"

    def where(self, mask: str, chosen: str, other: str) -> str:
        return self.let(f"{mask} < ({self.c_type})0 ? {chosen} : {other}")
