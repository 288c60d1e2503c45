import re
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np

from runner.errors import choose_from
from runner.frames.formats import FORMATS, PREFERRED_FORMATS, PixelFormat, tensor_format
from runner.frames.samples import quantize, site_colours
from runner.frames.spec import Array, FrameSpec, ImageSpec, TensorSpec, as_raster
from runner.keys.key_files import reporting_file_errors
from runner.keys.kinds import NUMBER, PATH, Kind, UserPath, choice, number, several, whole
from runner.keys.model import key
from runner.stages.core.base import PixelStage
from runner.stages.core.builder import PlanBuilder
from runner.stages.fusion.pixels import Pixels
from runner.stages.lut.kernels import LookedUp, ResolvedLut, flat_launch, mapped_pattern
from runner.stages.lut.table import TABLE_DTYPES, given_table

_INPUT_DTYPES = ("uint8", "int16", "uint16")
_LONGEST_PERIOD = 64  # lut.cl gets the pattern of mapped channels as a 64-bit mask.


def _read_channels(value: Any) -> tuple[int | str, ...]:
    names: list[int | str] = []
    for each in value if isinstance(value, list) else [value]:
        if isinstance(each, str):
            words = re.findall(r"^all$|[1-9][0-9]{1,8}|[^, ]", each.lower())
            names += [int(word) if word.isascii() and word.isdigit() else word for word in words]
        else:
            names.append(whole().read(each))
    if not names:
        raise ValueError("expected at least one channel")
    return tuple(names)


_ENTRIES = several(NUMBER)
_TABLE = Kind(
    lambda value: _ENTRIES.read(value) if isinstance(value, list) else PATH.read(value),
    "list or path",
    {"type": ["array", "string"]},
)
_CHANNELS = Kind(_read_channels, "all, letters or indices", {"type": ["array", "string", "integer"]})


class Lut(PixelStage):
    """Maps samples through a table: `table[clamp(sample + offset, 0, len(table) - 1)]`."""

    label = "lut"
    takes_mosaic = True
    runs_user_code = False
    is_exact_everywhere = True

    table: Annotated[tuple[float, ...] | UserPath | None, _TABLE] = key(
        "The table's entries, or a .npy, text or raw file that holds them.", None
    )
    gamma: Annotated[float | None, number(0.001, 1000)] = key(
        "Instead of `table`, makes a gamma curve whose entry `i` is `peak * (i / peak) ** (1 / gamma)`.", None
    )
    offset: Annotated[int | None, whole(-(2**24), 2**24)] = key(
        "A number added to each sample before the lookup. By default 0, or half the table's length for int16 input.",
        None,
    )
    dtype: Annotated[str | None, choice(TABLE_DTYPES)] = key(
        "The element type of the table and the output. By default that of a .npy table, or else of the input.", None
    )
    channels: Annotated[tuple[int | str, ...] | None, _CHANNELS] = key(
        "The channels to map, such as `rgb` or `[0, 2]`. By default all but alpha and chroma.", None
    )

    def check(self) -> None:
        if len(self.given("table", "gamma")) != 1:
            raise self.error("needs either 'table' or 'gamma'")

    def files(self) -> list[UserPath]:
        return [self.table] if isinstance(self.table, UserPath) else []

    def output_spec(self, spec: FrameSpec) -> FrameSpec:
        lut = self._resolve(spec)
        if isinstance(spec, TensorSpec):
            return replace(spec, dtype=lut.table.dtype.name)
        if lut.format:
            return replace(spec, format=lut.format)
        shape = (spec.height, spec.width, len(spec.format.components))
        return TensorSpec(lut.table.dtype.name, shape, spec.playback)

    def pixels(self, upstream: Pixels) -> Pixels:
        return LookedUp(upstream, self.output_spec(upstream.spec), self._resolve(upstream.spec))

    def lower(self, builder: PlanBuilder) -> None:
        spec, lut = builder.spec, self._resolve(builder.spec)
        pattern = mapped_pattern(spec, lut)
        flat = partial(flat_launch, builder.device, spec, lut.table, pattern) if pattern else None
        if flat and as_raster(spec) is None:
            builder.add(flat(builder.current_buffer(), builder.new_output(self.output_spec(spec))))
        else:
            builder.fuse(self, standalone=flat)

    def reference(self, spec: FrameSpec, frame: Array) -> Array:
        if isinstance(spec, ImageSpec):
            return super().reference(spec, frame)
        table, mapped, _ = self._resolve(spec)
        return np.where(mapped, _looked_up(table, frame, True), _looked_up(table, frame, False))

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        table, mapped, fmt = self._resolve(source)
        if source.format.order:
            choices = [_looked_up(table, components[0], is_mapped) for is_mapped in (True, False)]
            return [np.where(np.array(mapped)[site_colours(source)], *choices)]
        order = range(len(components)) if fmt else source.format.channel_order
        return [_looked_up(table, components[index], mapped[index]) for index in order]

    def _resolve(self, spec: FrameSpec) -> ResolvedLut:
        if isinstance(spec, ImageSpec) and spec.format.group:
            lut = self._resolve(replace(spec, format=spec.format.unpacked))
            return lut._replace(format=spec.format) if lut.format == spec.format.unpacked else lut
        if spec.dtype not in _INPUT_DTYPES:
            advice = "convert" if isinstance(spec, ImageSpec) else "to_image"
            raise self.error(f"takes uint8, int16 or uint16 samples, not {spec}; {advice} can make those")
        mapped = self._mapped_channels(spec)
        if self.gamma is not None:
            table, fmt = self._gamma_table(spec, self.gamma)
        else:
            table = self._given_table(spec.dtype)
            fmt = _format_for(spec, table.dtype.name, float(table.max()))
        if isinstance(spec, ImageSpec) and spec.format.model == "yuv" and fmt != spec.format:
            self._check_new_yuv(spec.format, fmt, table, mapped)
        centre = len(table) // 2 if spec.dtype == "int16" and self.gamma is None else 0
        values = np.arange(np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max + 1)
        return ResolvedLut(
            table.take(values + (centre if self.offset is None else self.offset), mode="clip"), mapped, fmt
        )

    def _check_new_yuv(self, old: PixelFormat, new: PixelFormat | None, table: Array, mapped: tuple[bool, ...]) -> None:
        if new is None and old.is_subsampled:
            raise self.error(
                f"no format like {old.name} holds a {table.dtype} table that reaches {table.max():g}; "
                "put convert, to gray or a 4:4:4 format, before it"
            )
        if new is not None and not all(mapped):
            raise self.error(
                f"the output is {new.name}, where unmapped chroma would be off scale; "
                "change the depth with convert, or set 'channels: all'"
            )

    def _gamma_table(self, spec: FrameSpec, gamma: float) -> tuple[Array, PixelFormat | None]:
        dtype = self.dtype or spec.dtype
        fmt = _format_for(spec, dtype, 0)
        source = spec.format if isinstance(spec, ImageSpec) else tensor_format(spec.dtype, 1)
        target = fmt or tensor_format(dtype, 1)
        return quantize(target.peak * (np.arange(source.peak + 1) / source.peak) ** (1 / gamma), target), fmt

    def _given_table(self, input_dtype: str) -> Array:
        assert self.table is not None
        with reporting_file_errors(self, "table", self.table if isinstance(self.table, UserPath) else "the table"):
            return given_table(self.table, self.dtype, input_dtype)

    def _mapped_channels(self, spec: FrameSpec) -> tuple[bool, ...]:
        everything = self.channels is not None and "all" in self.channels
        if isinstance(spec, ImageSpec):
            names, order = [c.name for c in spec.format.components], spec.format.channel_order
            if spec.format.order:
                names, order = list("rgb"), (0, 1, 2)
            if self.channels is None or everything:
                return tuple(everything or name in "rgby" for name in names)
        elif self.channels is None or everything:
            return (True,)
        elif len(spec.shape) == 2 or spec.shape[-1] > _LONGEST_PERIOD:
            raise self.error(
                f"counts along a last axis of up to {_LONGEST_PERIOD} channels, which {spec} lacks", "channels"
            )
        else:
            names, order = [], tuple(range(spec.shape[-1]))
        chosen = set()
        for channel in self.channels:
            if channel in names:
                chosen.add(names.index(str(channel)))
            elif isinstance(channel, int) and channel < len(order):
                chosen.add(order[channel])
            else:
                known = [*names, *map(str, range(len(order)))]
                raise self.error(f"{spec} has no channel '{channel}'; {choose_from('', known)}", "channels")
        return tuple(index in chosen for index in range(len(order)))


def _format_for(spec: FrameSpec, dtype: str, largest: float) -> PixelFormat | None:
    """Returns the output format for samples of `dtype` up to `largest`, or None if the output must be a tensor.

    That is the input's own format if it holds them, and otherwise the deepest one with the same layout.
    """
    if not isinstance(spec, ImageSpec):
        return None
    old = spec.format
    alike = [
        fmt
        for fmt in (*(FORMATS if old.order else PREFERRED_FORMATS).values(), old)
        if (fmt.cells, fmt.chroma, fmt.order, fmt.group, fmt.dtype) == (old.cells, old.chroma, old.order, 0, dtype)
        and (fmt.is_float or largest <= fmt.peak)
    ]
    return old if old in alike else max(alike, key=lambda fmt: fmt.depth, default=None)


def _looked_up(table: Array, samples: Array, mapped: bool) -> Array:
    if mapped:
        return table[samples.astype(np.int32) - np.iinfo(samples.dtype).min]
    return quantize(samples.astype(np.float32), tensor_format(table.dtype.name, 1))
