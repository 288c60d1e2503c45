"""The two ways in which a device runs `lut`: in a kernel of its own, or as code in a fused kernel."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from runner.compute import source
from runner.compute.device import DeviceInfo
from runner.compute.plan import Buffer, Constant, Launch, regroupable
from runner.frames.formats import PixelFormat, tensor_format
from runner.frames.spec import Array, FrameSpec, TensorSpec, as_raster
from runner.rounding import ceil_div
from runner.stages.fusion.code import CodeEmitter, kind_of
from runner.stages.fusion.index import Index, look_up_each
from runner.stages.fusion.pixels import Pixels

_CPU_RUN, _GPU_RUN, _GPU_GROUP = 1 << 16, 16, 128  # A run is the samples that one work item maps.


class ResolvedLut(NamedTuple):
    """The table, the mapped channels and the output format of a lut, for one input spec."""

    table: Array  # An entry for every value of the input's dtype, lowest first: offset and clamp are folded in.
    # For each component of an image, each colour of a mosaic, or each place on the last axis of a tensor.
    mapped: tuple[bool, ...]
    format: PixelFormat | None  # The output's format, or None if the output is a tensor.


def mapped_pattern(spec: FrameSpec, lut: ResolvedLut) -> tuple[bool, ...]:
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


def flat_launch(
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
        return Launch("lut", program, "lut", args, (ceil_div(spec.count, run * group) * group,), (group,))

    return regroupable(launch_within, largest_group)


class LookedUp(Pixels):
    """The upstream frame with its samples mapped through a table."""

    def __init__(self, upstream: Pixels, spec: FrameSpec, lut: ResolvedLut) -> None:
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
