from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from runner.compute import source
from runner.compute.device import DeviceInfo
from runner.compute.plan import Buffer, Launch
from runner.compute.source import float_literal
from runner.frames.formats import FORMATS, ORDERS, PixelFormat
from runner.frames.kinds import FORMAT
from runner.frames.samples import quantize, site_colours
from runner.frames.spec import Array, FrameSpec, ImageSpec, is_mosaic
from runner.keys.kinds import choice, number, several
from runner.keys.model import key
from runner.stages.colour.base import ALPHA, COLOURS, RgbStage
from runner.stages.core.affine import per_channel
from runner.stages.core.base import PixelStage
from runner.stages.core.builder import PlanBuilder
from runner.stages.fusion.code import CodeEmitter, kind_of, shuffle
from runner.stages.fusion.index import Index, OffsetIndex, uniform
from runner.stages.fusion.pixels import Pixels

# The neighbours of a pixel that have one colour and one weight, as offsets in x and y.
_TAPS = {
    "centre": ((0, 0),),
    "beside": ((-1, 0), (1, 0)),
    "above_below": ((0, -1), (0, 1)),
    "corners": ((-1, -1), (1, -1), (-1, 1), (1, 1)),
    "far_beside": ((-2, 0), (2, 0)),
    "far_above_below": ((0, -2), (0, 2)),
}
_Weights = dict[str, int]


class _Filters(NamedTuple):
    """The weights that give a colour, by where the nearest pixels of that colour are."""

    centre: _Weights
    cross: _Weights
    beside: _Weights
    above_below: _Weights
    corners: _Weights


# Bilinear interpolation, in quarters.
_BILINEAR = _Filters({"centre": 4}, {"beside": 1, "above_below": 1}, {"beside": 2}, {"above_below": 2}, {"corners": 1})
# What Malvar, He and Cutler add to it, in sixteenths. Each sums to zero, and reads only the pixel's own colour.
_CORRECTION = _Filters(
    {},
    {"centre": 8, "far_beside": -2, "far_above_below": -2},
    {"centre": 10, "corners": -2, "far_beside": -2, "far_above_below": 1},
    {"centre": 10, "corners": -2, "far_beside": 1, "far_above_below": -2},
    {"centre": 12, "far_beside": -3, "far_above_below": -3},
)
_CPU_BAND, _LARGEST_SHORT = 32, 2**15 - 1
_MOST_SIXTEENTHS = 28  # The largest sum of the positive weights of both.


class _Levels(NamedTuple):
    """For each of r, g and b: an output sample is `scale * (an interpolated input sample) + offset`."""

    scale: Array
    offset: Array

    @property
    def has_one_scale(self) -> bool:
        return bool((self.scale == self.scale[0]).all())


class Demosaic(RgbStage):
    """Makes a colour image of a Bayer mosaic, with its black level subtracted and its white balance applied."""

    label = "demosaic"
    takes_mosaic = True

    method: Annotated[str, choice(("malvar", "bilinear"))] = key(
        "`malvar` is the 5x5 filter of Malvar, He and Cutler. `bilinear` is faster and softer.", "malvar"
    )
    black: Annotated[tuple[float, ...], several(number(0, 65535))] = key(
        "The input level that becomes 0: one number, or `[r, g, b]`.", (0,)
    )
    white: Annotated[float | None, number(1, 65535)] = key(
        "The input level that becomes the output's peak, at a gain of 1. By default the input's peak.", None
    )
    gains: Annotated[tuple[float, ...], several(number(0, 10_000))] = key(
        "The factors of the white balance: one number, `[r, g, b]`, or `[r, b]` as libcamera reports them.", (1,)
    )
    format: Annotated[str, FORMAT] = key("The pixel format of the output.", "rgb48le")

    def check(self) -> None:
        if FORMATS[self.format].order:
            raise self.error("names the output, such as rgb24; the mosaic's format goes on the input", "format")

    def raster(self, spec: FrameSpec) -> ImageSpec:
        if isinstance(spec, ImageSpec) and is_mosaic(spec):
            return spec
        raise self.error(
            f"takes a Bayer mosaic, not {spec}; if the input is one, give it a 'format' such as bayer_rggb10p"
        )

    def steps(self, source: ImageSpec) -> list[PixelStage]:
        return [self] if FORMATS[self.format].model == "rgb" else [self, self.conversion(format=self.format)]

    def lower(self, builder: PlanBuilder) -> None:
        given = self.raster(builder.spec)
        scale, offset = self._levels(given.format, FORMATS[self.format])
        is_plain = (given.format.depth, self.format) in ((8, "rgb24"), (16, "rgb48le"))
        if builder.device.uses_cpu_schedules and is_plain and (scale == 1).all() and not offset.any():
            builder.fuse(self, standalone=partial(self._cpu_launch, builder.device, given))
        else:
            super().lower(builder)

    def _cpu_launch(self, device: DeviceInfo, given: ImageSpec, stored: Buffer, target: Buffer) -> Launch:
        """Returns the launch of demosaic_cpu.cl, which is about twice as fast as a fused kernel."""
        program = source.program(
            device,
            source.text("demosaic_cpu.cl", __file__),
            SAMPLE=source.C_TYPES[given.dtype],
            WORD="short" if given.dtype == "uint8" else "int",
            PAIRS=16 // given.format.itemsize,
            CORRECTED=int(self.method == "malvar"),
            BAND=_CPU_BAND,
        )
        sizes = source.ints(given.width, given.height, ORDERS.index(given.format.order))
        bands = source.ceil_div(given.height, _CPU_BAND)
        return Launch(self.label, program, "demosaic", (stored, target, *sizes), (bands,), (1,))

    def pixels(self, upstream: Pixels) -> Pixels:
        source, fmt = upstream.raster, FORMATS[self.format]
        target = replace(source, format=fmt if fmt.model == "rgb" else FORMATS["rgb48le"])
        return _Demosaiced(upstream, target, self._levels(source.format, target.format), self.method == "malvar")

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        levels, padded = (
            self._levels(source.format, target.format),
            np.pad(components[0], 2, "reflect").astype(np.int32),
        )
        sums = {
            name: sum(padded[2 + y :, 2 + x :][: source.height, : source.width] for x, y in taps)
            for name, taps in _TAPS.items()
        }
        sites = site_colours(source)
        is_red_row = (np.arange(source.height) % 2 == ORDERS.index(source.format.order) >> 1)[:, None]

        def filtered(filters: _Filters) -> list[Array]:
            estimates = [sum(weight * sums[name] for name, weight in weights.items()) for weights in filters]
            return _by_colour(np.where, sites == 1, is_red_row, estimates)

        made = []
        corrections = filtered(_CORRECTION) if self.method == "malvar" else [np.zeros(sites.shape, np.int32)] * 3
        for colour, quarters, correction in zip(COLOURS, filtered(_BILINEAR), corrections, strict=True):
            if levels.has_one_scale:
                total = (4 * quarters + correction).astype(np.float32) * (levels.scale[colour] / 16)
            else:
                total = quarters.astype(np.float32) * (levels.scale[colour] / 4)
                total += correction.astype(np.float32) * (levels.scale / 16)[sites]
            made.append(quantize(total + levels.offset[colour], target.format))
        opaque = np.full(sites.shape, target.format.peak, target.dtype)
        return [*made, opaque][: len(target.format.components)]

    def _levels(self, source: PixelFormat, target: PixelFormat) -> _Levels:
        black, white = per_channel(self, "black", 3), self.white or source.peak
        if white > source.peak:
            raise self.error(f"levels of {source.name} go up to {source.peak}, not {white:g}", "white")
        if black.max() > white - 1:
            raise self.error(f"must be below the white level, {white:g}, in the levels of {source.name}", "black")
        gains = np.insert(np.array(self.gains, float), 1, 1) if len(self.gains) == 2 else per_channel(self, "gains", 3)
        scale = gains * target.peak / (white - black)
        return _Levels(scale.astype(np.float32), (-black * scale).astype(np.float32))


def _by_colour(where: Callable[..., Any], is_green: Any, is_red_row: Any, estimates: Sequence[Any]) -> list[Any]:
    """Returns r, g and b, from the result of each of the _Filters. It serves both NumPy and the generated code."""
    centre, cross, beside, above_below, corners = estimates
    of_this_row, of_other_rows = where(is_green, beside, centre), where(is_green, above_below, corners)
    red, blue = where(is_red_row, of_this_row, of_other_rows), where(is_red_row, of_other_rows, of_this_row)
    return [red, where(is_green, centre, cross), blue]


class _Demosaiced(Pixels):
    reads = 3  # A later stage that reads it several times repeats its arithmetic, but few of its loads.
    margin = 4

    def __init__(self, upstream: Pixels, target: ImageSpec, levels: _Levels, is_corrected: bool) -> None:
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

        def filtered(filters: _Filters) -> list[str]:
            terms = ([f"({c_type}){weight} * {sums[name]}" for name, weight in each.items()] for each in filters)
            return _by_colour(lanes.where, is_green, is_red_row, [lanes.let(" + ".join(t) or "0") for t in terms])

        quarters, fmt = filtered(_BILINEAR), self.raster.format
        if not self._is_corrected:
            values = [self._scaled(lanes, colour, quarters[colour], 2) for colour in COLOURS]
        elif self._levels.has_one_scale:
            totals = (lanes.let(f"({a} << 2) + {b}") for a, b in zip(quarters, filtered(_CORRECTION), strict=True))
            values = [self._scaled(lanes, colour, total, 4) for colour, total in enumerate(totals)]
        else:
            values = self._balanced(lanes, quarters, filtered(_CORRECTION), is_green, is_red_row)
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
        """Emits the sum of the samples of each of _TAPS that the method needs."""
        code, reach = lanes.code, self._reach
        columns, rows = (
            {at: here.scaled(code, 1, at).mirrored(code, self.length(0, axis)) for at in range(-reach, reach + 1)}
            for axis, here in enumerate((x, y))
        )
        is_run = y.is_uniform and isinstance(x, OffsetIndex) and x.offsets == tuple(range(code.lanes)) != (0,)
        shares_loads = is_run and bool(self.upstream.raster.format.group)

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
            for name, taps in _TAPS.items()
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
