"""Collects the launches of a pipeline's stages into a Plan, and fuses neighbouring stages where that is faster."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Protocol

from runner import limits
from runner.compute import ragged
from runner.compute.device import DeviceInfo
from runner.compute.plan import Buffer, Launch, Step
from runner.frames.spec import Array, FrameSpec, ImageSpec
from runner.stages.fusion.kernel import fused_launch, geometry, side_inputs
from runner.stages.fusion.pixels import Pixels

# Fusing repeats the upstream code for every sample that is read. Past this many reads, a store is cheaper.
_MOST_READS = 12
_GEOMETRIES_KEPT = 1024


class Fusable(Protocol):
    """The interface that the PlanBuilder needs to fuse a step. PixelStage and Repack have it."""

    @property
    def label(self) -> str: ...

    @property
    def has_fixed_output_size(self) -> bool: ...

    def raster(self, spec: FrameSpec) -> ImageSpec: ...

    def pixels(self, upstream: Pixels) -> Pixels: ...


# Makes a stage's own launch from its input buffer and its output buffer.
StandaloneLaunch = Callable[[Buffer, Buffer], Launch]


class PlanBuilder:
    """A Plan under construction, for one input spec, device and batch size.

    `build_plan` makes one, and passes it to each stage's `lower` in turn. `spec` describes the current frame, which is
    the output of the stages so far. A stage with kernels of its own gets its input from `current_buffer` and its output
    from `new_output`, and calls `add`. A PixelStage calls `fuse` instead, and its code stays pending until something
    needs the frame in a buffer.
    """

    def __init__(self, spec: FrameSpec, device: DeviceInfo, batch: int, frame_capacity: int | None = None) -> None:
        """With `frame_capacity`, the bytes to reserve for each input frame, the plan takes any size if it can."""
        self.device, self.batch, self.spec = device, batch, spec
        self.others: Mapping[str, Buffer] = {}  # The values that the stage being lowered reads besides its input.
        self._input_spec, self._frame_capacity = spec, frame_capacity
        self.input = self._buffer = Buffer(spec.nbytes)
        self.steps: list[Step] = []
        self._pending: Pixels | None = None
        self._fused: list[Fusable] = []
        self._sides: list[Buffer] = []  # Of the pending stages' side inputs.
        self._standalone: StandaloneLaunch | None = None
        # Set if the plan takes frames of any size: it returns the first kernel's sizes and tables for one of them.
        self.geometry_of: Callable[[FrameSpec], Array] | None = None

    def add(self, step: Step) -> None:
        self.steps.append(step)

    def other(self, name: str) -> Buffer:
        """Returns the buffer of one of the current stage's Needs."""
        return self.others[name]

    def current_buffer(self) -> Buffer:
        """Returns the buffer that holds the current frame, after adding the launch for any pending stages."""
        if self._pending is not None:
            target = Buffer(self.spec.nbytes)
            if self._standalone and len(self._fused) == 1:
                self.add(self._standalone(self._buffer, target))
            else:
                self.add(self._fused_launch(self._pending, target))
            self._buffer, self._pending, self._fused, self._sides = target, None, [], []
        return self._buffer

    def new_output(self, spec: FrameSpec) -> Buffer:
        """Returns a new buffer for the caller's launches to fill, and makes it the current frame."""
        self.current_buffer()
        self.spec, self._buffer = spec, Buffer(spec.nbytes)
        return self._buffer

    def set_output(self, spec: FrameSpec, filled: Buffer) -> None:
        """Sets the current frame to `filled`, a buffer of the caller's own. Call `current_buffer` first."""
        self.spec, self._buffer = spec, filled

    def fuse(self, stage: Fusable, standalone: StandaloneLaunch | None = None) -> None:
        """Adds a stage as pending code. `standalone` makes a faster launch, for when no neighbour fuses with it."""
        raster = stage.raster(self.spec)
        # A format such as rgb565le loses its low bits only when it is stored, so that store cannot be skipped.
        can_fuse = self._pending and self._pending.raster == raster and not raster.format.bits
        fused = stage.pixels(self._pending) if self._pending and can_fuse else None
        if fused is None or not _worth_fusing(fused):
            self.current_buffer()
            fused = stage.pixels(Pixels.stored(self.spec, raster))
        self._pending, self._standalone, self.spec = fused, standalone, fused.spec
        self._fused.append(stage)
        own = [name for node in fused.chain() for name in node.side_inputs][len(self._sides) :]
        self._sides += map(self.other, own)

    def _fused_launch(self, pixels: Pixels, target: Buffer) -> Launch:
        """Returns the launch for the pending stages. If it is the first and resizes, it may take any input size."""
        label = " + ".join(dict.fromkeys(stage.label for stage in self._fused))
        chain = pixels.chain()
        # A tensor can vary in size only if it is read as height x width x channels. Otherwise its axes are ambiguous.
        has_size_first = chain[0].raster.shape[:2] == self._input_spec.shape[:2]
        resamples = any(node.resamples for node in chain)
        ends_in_one_size = any(stage.has_fixed_output_size for stage in self._fused)
        reads_only_input = not self.steps and not self._sides
        if self._frame_capacity is None or not (reads_only_input and has_size_first and resamples and ends_in_one_size):
            return fused_launch(label, pixels, self.device, self._buffer, target, self._sides)
        self.geometry_of = lru_cache(_GEOMETRIES_KEPT)(partial(_geometry_of, tuple(self._fused)))
        pitch = ragged.bytes_needed(geometry(pixels), max(self._frame_capacity, self._input_spec.nbytes))
        self.input = replace(self.input, pitch=pitch)
        return fused_launch(label, pixels, self.device, self.input, target, any_size=True)


def _worth_fusing(fused: Pixels) -> bool:
    """Returns whether one kernel for the whole chain is expected to beat storing a frame in between."""
    reads, resampled = 1, False
    for node in fused.chain():
        if node.margin and node.depth > 1:  # It would repeat the upstream code for each neighbour.
            return False
        if resampled and (node.reads > 1 or node.resamples):
            return False
        reads, resampled = reads * node.reads, resampled or node.resamples
    if resampled and any(node.has_large_table for node in fused.chain()):  # Frames of mixed sizes would each bring it.
        return False
    return reads <= _MOST_READS and len(side_inputs(fused)) <= limits.SIDE_INPUTS


def _geometry_of(stages: tuple[Fusable, ...], spec: FrameSpec) -> Array:
    """Returns the sizes and tables that the fused kernel of `stages` needs for a frame of `spec`."""
    pixels = Pixels.stored(spec, stages[0].raster(spec))
    for stage in stages:
        pixels = stage.pixels(pixels)
    return geometry(pixels)
