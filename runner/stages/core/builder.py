"""Collects the launches of a pipeline's stages into a Plan, putting off each store while stages can fuse."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Protocol

from runner.compute import ragged
from runner.compute.device import DeviceInfo
from runner.compute.plan import Buffer, Copy, Launch, Plan, Step
from runner.frames.spec import Array, FrameSpec, ImageSpec
from runner.stages.fusion.kernel import fused_launch, geometry
from runner.stages.fusion.pixels import Pixels

# Fusing repeats upstream's code for every sample read from it. Past this many reads, a store is cheaper.
_MOST_READS = 12
_GEOMETRIES_KEPT = 256
_MANY_STEPS = 8


class Fusable(Protocol):
    @property
    def label(self) -> str: ...

    def raster(self, spec: FrameSpec) -> ImageSpec: ...

    def pixels(self, upstream: Pixels) -> Pixels: ...


Alternative = Callable[[Buffer, Buffer], Launch]


class Builder:
    def __init__(self, spec: FrameSpec, device: DeviceInfo, batch: int, room: int | None = None) -> None:
        """With `room`, the bytes to allow for each input frame, the plan takes any size if it can."""
        self.device, self.batch, self.spec = device, batch, spec
        self.saved: dict[str, Buffer] = {}
        self._input_spec, self._room = spec, room
        self._input = self._buffer = Buffer(spec.nbytes)
        self._steps: list[Step] = []
        self._pending: Pixels | None = None
        self._fused: list[Fusable] = []
        self._alone: Alternative | None = None
        self._geometry_of: Callable[[FrameSpec], Array] | None = None

    def add(self, step: Step) -> None:
        self._steps.append(step)

    def stored(self) -> Buffer:
        """The buffer that holds the frame as the stages so far leave it."""
        if self._pending is not None:
            target = Buffer(self.spec.nbytes)
            if self._alone and len(self._fused) == 1:
                self.add(self._alone(self._buffer, target))
            else:
                self.add(self._fused_launch(self._pending, target))
            self._buffer, self._pending, self._fused = target, None, []
        return self._buffer

    def produce(self, spec: FrameSpec) -> Buffer:
        """A new buffer, which the caller fills, to be the frame from here on."""
        self.stored()
        self.spec, self._buffer = spec, Buffer(spec.nbytes)
        return self._buffer

    def hand_on(self, spec: FrameSpec, filled: Buffer) -> None:
        """After `stored`, makes a buffer of the caller's the frame from here on."""
        self.spec, self._buffer = spec, filled

    def fuse(self, stage: Fusable, alone: Alternative | None = None) -> None:
        """Adds a stage as pending code. `alone` makes a faster launch for when no neighbour joins it."""
        raster = stage.raster(self.spec)
        # Storing is what drops the low bits of a format such as rgb565le, so that cannot be put off.
        can_fuse = self._pending and self._pending.raster == raster and not raster.format.bits
        fused = stage.pixels(self._pending) if self._pending and can_fuse else None
        if fused is None or not _worth_fusing(fused):
            self.stored()
            fused = stage.pixels(Pixels.stored(self.spec, raster))
        self._pending, self._alone, self.spec = fused, alone, fused.spec
        self._fused.append(stage)

    def plan(self) -> Plan:
        if self.stored() is self._input:
            self.add(Copy("copy", self._input, self.produce(self.spec)))
        ends = self._input, self._buffer
        plan = Plan(self._input_spec, self.spec, self.batch, *ends, tuple(self._steps), self._geometry_of)
        # A CPU's threads fall asleep at the end of each kernel, unless another batch has work for them.
        has_many_gaps = self.device.uses_cpu_schedules and self.device.units > 1 and len(plan.steps) >= _MANY_STEPS
        return replace(plan, streams=2) if has_many_gaps and not plan.user_launches else plan

    def _fused_launch(self, pixels: Pixels, target: Buffer) -> Launch:
        label = " + ".join(dict.fromkeys(stage.label for stage in self._fused))
        chain = pixels.chain()
        # Which axes of a tensor are its size is plain only where it is read as height x width x channels.
        is_sized_plainly = chain[0].raster.shape[:2] == self._input_spec.shape[:2]
        if self._room is None or self._steps or not is_sized_plainly or not any(node.resamples for node in chain):
            return fused_launch(label, pixels, self.device, self._buffer, target)
        self._geometry_of = lru_cache(_GEOMETRIES_KEPT)(partial(_geometry_of, tuple(self._fused)))
        pitch = ragged.room_for(geometry(pixels), max(self._room, self._input_spec.nbytes))
        self._input = replace(self._input, pitch=pitch)
        return fused_launch(label, pixels, self.device, self._input, target, any_size=True)


def _worth_fusing(fused: Pixels) -> bool:
    reads, resampled = 1, False
    for node in fused.chain():
        if resampled and (node.reads > 1 or node.resamples):
            return False
        reads, resampled = reads * node.reads, resampled or node.resamples
    return reads <= _MOST_READS


def _geometry_of(stages: tuple[Fusable, ...], spec: FrameSpec) -> Array:
    pixels = Pixels.stored(spec, stages[0].raster(spec))
    for stage in stages:
        pixels = stage.pixels(pixels)
    return geometry(pixels)
