import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from runner.compute import source
from runner.compute.device import DeviceInfo
from runner.compute.plan import Buffer, Constant, Launch, regroupable
from runner.errors import choose_from
from runner.frames.formats import FORMATS, PREFERRED_FORMATS, PixelFormat, tensor_format
from runner.frames.samples import quantize, site_colours
from runner.frames.spec import Array, FrameSpec, ImageSpec, TensorSpec, as_raster
from runner.keys.kinds import NUMBER, PATH, Kind, UserPath, choice, number, several, whole
from runner.keys.model import key
from runner.stages.core.base import PixelStage
from runner.stages.core.builder import PlanBuilder
from runner.stages.fusion.code import CodeEmitter, kind_of
from runner.stages.fusion.index import Index, look_up_each
from runner.stages.fusion.pixels import Pixels
from runner.stages.key_files import reporting_file_errors
from runner.stages.lut.table import TABLE_DTYPES, given_table

_CPU_RUN, _GPU_RUN, _GPU_GROUP = 1 << 16, 16, 128  # A run is the samples that one work item maps.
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


class _ResolvedLut(NamedTuple):
    """The table, the mapped channels and the output format of a lut, for one input spec."""

    table: Array  # An entry for every value of the input's dtype, lowest first: offset and clamp are folded in.
    # For each component of an image, each colour of a mosaic, or each place on the last axis of a tensor.
    mapped: tuple[bool, ...]
    format: PixelFormat | None  # The output's format, or None if the output is a tensor.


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
        return _LookedUp(upstream, self.output_spec(upstream.spec), self._resolve(upstream.spec))

    def lower(self, builder: PlanBuilder) -> None:
        spec, lut = builder.spec, self._resolve(builder.spec)
        pattern = _pattern(spec, lut)
        flat = partial(_flat_launch, builder.device, spec, lut.table, pattern) if pattern else None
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

    def _resolve(self, spec: FrameSpec) -> _ResolvedLut:
        if isinstance(spec, ImageSpec) and spec.format.group:
            lut = self._resolve(replace(spec, format=spec.format.unpacked))
            return lut._replace(format=spec.format) if lut.format == spec.format.unpacked else lut
        if spec.dtype not in TABLE_DTYPES[:3]:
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
        return _ResolvedLut(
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


def _pattern(spec: FrameSpec, lut: _ResolvedLut) -> tuple[bool, ...]:
    """Returns which samples are mapped, as a pattern that repeats through the frame, or () if there is none."""
    if isinstance(spec, TensorSpec):
        return lut.mapped
    old, new = spec.format, lut.format
    if (
        old.shift
        or old.bits
        or old.group
        or (old.order and not all(lut.mapped))
        or (new and new.shift)
        or (len(old.planes) > 1 and new is None)
        or len(old.cells[0]) > len(old.components)
    ):
        return ()
    if all(lut.mapped):
        return (True,)
    return tuple(lut.mapped[index] for index in old.planes[0].cell) if len(old.planes) == 1 else ()


def _flat_launch(
    device: DeviceInfo, spec: FrameSpec, table: Array, pattern: tuple[bool, ...], stored: Buffer, target: Buffer
) -> Launch:
    """Returns the launch of lut.cl, which treats the batch as one row and is faster than a fused kernel."""
    run, largest_group = (_CPU_RUN, 1) if device.uses_cpu_schedules else (_GPU_RUN, _GPU_GROUP)
    kept = tensor_format(table.dtype.name, 1)
    program = source.program(
        device,
        source.text("lut.cl", __file__),
        IN_T=source.C_TYPES[spec.dtype],
        OUT_T=source.C_TYPES[kept.dtype],
        LOWEST=int(np.iinfo(spec.dtype).min),
        BYTES=int(spec.dtype == kept.dtype == "uint8"),
        RUN=run,
        PERIOD=len(pattern),
        MAPPED=f"{sum(is_mapped << at for at, is_mapped in enumerate(pattern))}UL",
        **source.output_limits(kept),
    )
    args = (stored, target, Constant.of(table), np.int32(spec.count))

    def launch_within(most: int) -> Launch:
        group = device.group_size(most)
        return Launch("lut", program, "lut", args, (source.ceil_div(spec.count, run * group) * group,), (group,))

    return regroupable(launch_within, largest_group)


class _LookedUp(Pixels):
    """The upstream frame with its samples mapped through a table."""

    def __init__(self, upstream: Pixels, spec: FrameSpec, lut: _ResolvedLut) -> None:
        raster = as_raster(spec)
        assert raster is not None
        super().__init__(upstream, spec, raster)
        fmt = upstream.raster.format
        self._order = range(len(fmt.components)) if lut.format else fmt.channel_order
        self._is_by_site = bool(fmt.order) and not all(lut.mapped)
        self._is_mapped = np.broadcast_to(True if fmt.order else lut.mapped, len(fmt.components))
        self._is_bytes = len(lut.table) == 256 and lut.table.dtype == np.uint8
        # A table of 65536 bytes stays bytes, since as 32-bit words it would not fit a processor's first cache.
        if self._is_bytes or lut.table.dtype != np.uint8:
            self.parameters["table"] = lut.table.astype(f"{kind_of(raster.format)}32")
        if lut.table.dtype == np.uint8:
            self.parameters["bytes"] = lut.table if self._is_bytes else np.pad(lut.table, (0, 4))
        if self._is_by_site:
            self.parameters["sites"] = sum(lut.mapped["rgb".index(colour)] << at for at, colour in enumerate(fmt.order))

    def read(self, code: CodeEmitter, components: Sequence[int], x: Index, y: Index) -> list[str]:
        sources = [self._order[index] for index in components]
        samples = self.upstream.read(code, sources, x, y)
        if self._is_by_site:
            site = code.let("int", f"({x.value(code)} & 1) + 2 * ({y.value(code)} & 1)")
            is_mapped = f"({code.splat('int', self.parameter('sites'))} >> {site} & 1) != 0"
            mapped, kept = (self._map(code, samples[0], each) for each in (True, False))
            return [code.let(kind_of(self.raster.format), f"{is_mapped} ? {mapped} : {kept}")]
        return [self._map(code, sample, self._is_mapped[index]) for index, sample in zip(sources, samples, strict=True)]

    def _map(self, code: CodeEmitter, sample: str, mapped: bool) -> str:
        old, new, table = self.upstream.raster.format, self.raster.format, self.parameter("table")
        if not mapped:
            return (
                sample if old.unpacked.dtype == new.unpacked.dtype else code.quantize(code.to_float(sample, old), new)
            )
        if self._is_bytes and code.lanes > 1:
            return code.let("int", f"look_up_bytes({table}, {self.parameter('bytes')}, {sample})")
        index, narrow = code.let("int", f"{sample} + {-old.floor}"), self.parameter("bytes")
        if "table" in self.parameters:
            return look_up_each(code, kind_of(new), table, index)
        if code.lanes == 1:
            return code.let("int", f"((__global const uchar *){narrow})[{index}]")
        return code.let("int", f"look_up_bytes_by_words({narrow}, {index})")
