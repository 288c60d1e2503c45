"""Chooses `batch` and `depth` for a device, and keeps a Plan for each kind of frame that arrives."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from runner.compute.device import DeviceInfo
from runner.compute.plan import Plan
from runner.cores import usable_cores
from runner.errors import JobError, in_units
from runner.frames.sources.source import Source
from runner.frames.spec import FrameSpec, ImageSpec, Playback, as_raster
from runner.job.model import ExecutorKeys
from runner.rounding import ceil_div
from runner.stages.core.host import HostStage
from runner.stages.core.pipeline import Stages
from runner.stages.core.regions import RegionStage

# Bytes of input and output in a default batch: enough to hide the cost of a launch, and on a GPU to fill it.
_CPU_BATCH_BYTES, _GPU_BATCH_BYTES = 36 << 20, 288 << 20
_MOST_FRAMES, _MOST_FRAMES_LAUNCHED_SINGLY = 1024, 32
_CPU_DEPTH, _GPU_DEPTH = 3, 6  # A batch for each step. On a GPU two are being read, and two are on the bus.
_MOST_ADDED_DEPTH, _CPU_INNER_DEPTH, _GPU_INNER_DEPTH = 2, 2, 3
_LEAST_BATCHES, _MANY_BATCHES, _FRAMES_A_CORE = 4, 64, 4
_SCRATCH_SHARE = 16  # Intermediate buffers may take a sixteenth of a GPU's memory.
_TYPICAL_PHOTO_BYTES, _LARGE_PHOTO_BYTES = 1 << 20, 16 << 20
_PLANS_KEPT = 16


class DoesNotFit(JobError):
    """The buffers are too large for the device."""


class Planner:
    """Makes the Plans of one device. A DeviceQueue asks it for each batch's, and the supervisor to check a job."""

    def __init__(
        self,
        stages: Stages,
        keys: ExecutorKeys,
        device: DeviceInfo,
        total: int | None,
        may_vary: bool,
        cut_by: str = "cut",
    ) -> None:
        """`total` and `may_vary` are the source's. For an inner pipeline, `cut_by` is the label of the outer stage."""
        self.device, self.is_batch_given = device, keys.batch is not None
        # Each further section has a batch on the device or on the host, beside those of the first.
        added_depth = min(len(stages.sections) - 1, _MOST_ADDED_DEPTH)
        self.depth = keys.depth or (_CPU_DEPTH if device.is_cpu else _GPU_DEPTH) + added_depth
        if stages.is_inner:
            self.depth = _CPU_INNER_DEPTH if device.is_cpu else _GPU_INNER_DEPTH
        elif total and len(stages.sections) > 1:
            self.depth = keys.depth or min(self.depth, total)  # One huge photo needs only one slot.
        self._cut_by = cut_by
        self._on_host = [each for each in stages.all_stages() if isinstance(each, HostStage)]
        self.frames_at_once = max((each.frames_at_once(usable_cores()) for each in self._on_host), default=1)
        self._stages, self._keys, self._total, self._may_vary = stages, keys, total, may_vary
        self._memory = device.memory
        self._is_uniform_so_far = False
        self._first_spec: FrameSpec | None = None
        self._most_batch_bytes: int | None = None
        self._any_size: dict[tuple[FrameSpec, Playback], Plan] = {}
        self._sized = lru_cache(_PLANS_KEPT)(self._make)

    @classmethod
    def for_source(cls, stages: Stages, keys: ExecutorKeys, device: DeviceInfo, source: Source) -> "Planner":
        planner = cls(stages, keys, device, source.total, source.may_vary)
        planner._is_uniform_so_far, planner._most_batch_bytes = source.is_likely_uniform, source.most_batch_bytes
        return planner

    @property
    def may_be_slow(self) -> bool:
        """Whether steps on the host, of unknown speed, must finish a whole batch before any of it can be saved."""
        stages = self._stages
        is_by_batch = len(stages.sections) > 1 or stages.keeps_state
        return is_by_batch and any(each.runs_user_code or isinstance(each, RegionStage) for each in stages.all_stages())

    def for_inner(self, stage: RegionStage) -> "Planner":
        """Returns the planner of a stage's inner pipeline, on the same device. Its `batch` is always chosen here."""
        return Planner(stage.inner, ExecutorKeys.model_construct(), self.device, None, False, stage.label)

    def plan_for(self, spec: FrameSpec) -> Plan:
        """Returns the plan for such frames. Raises JobError if a stage cannot take them, or they do not fit."""
        if self._is_uniform_so_far:  # The plan for one size is kept until a frame of another size arrives.
            self._first_spec = self._first_spec or spec
            self._is_uniform_so_far = self._first_spec == spec
            if self._is_uniform_so_far:
                return self._sized(spec, spec.playback, False)
        kind = (_sizeless(spec) if self._may_vary else spec, spec.playback)
        if kind in self._any_size:
            return self._any_size[kind]
        plan = self._sized(spec, spec.playback, self._may_vary)
        if plan.geometry_of:
            self._any_size[kind] = plan
        return plan

    def shrink(self, spec: FrameSpec) -> bool:
        """Plans for less memory, after an allocation for `spec` has failed. Returns whether a smaller plan exists."""
        self._memory = sum(self.plan_for(spec).allocations(self.depth)) - 1
        self._any_size.clear()
        self._sized.cache_clear()
        with suppress(JobError):
            return bool(self.plan_for(spec))
        return False

    def _make(self, spec: FrameSpec, _playback: Playback, takes_any_size: bool) -> Plan:
        """`_playback` is only a key for the cache, since equal specs may differ in it."""
        room = _TYPICAL_PHOTO_BYTES if takes_any_size else None
        single = self._stages.plan(spec, self.device, 1, room, self._cut_by)
        batch = self._keys.batch or self._default_batch(single)
        batch = 1 if self._stages.is_recursive else min(batch, self._total or batch)
        while True:
            plan = single if batch == 1 else self._stages.plan(spec, self.device, batch, room, self._cut_by)
            if not (problem := self._why_too_large(plan)):
                return plan
            if batch > 1 and not self._keys.batch:
                batch //= 2
            elif self.depth > 1 and not self._keys.depth and max(plan.allocations(1)) <= self.device.max_buffer:
                self.depth -= 1
            else:
                advice = (
                    "lower 'batch' or 'depth'" if batch * self.depth > 1 else "use smaller frames, or another device"
                )
                raise DoesNotFit(f"{problem}; {advice}", self._keys.place("batch" if self._keys.batch else None))

    def keeps_photos_large(self, plan: Plan) -> bool:
        """Returns whether the frames come from several files, and are large both before and after the pipeline."""
        return self._may_vary and min(plan.input.pitch, plan.output.pitch) > _LARGE_PHOTO_BYTES

    def _default_batch(self, single: Plan) -> int:
        budget = _CPU_BATCH_BYTES if self.device.is_cpu else _GPU_BATCH_BYTES
        slot_bytes = sum(buffer.pitch for buffer in single.slot_buffers)
        scratch_bytes = max(sum(single.scratch_bytes), 1)
        frame_bytes = max(slot_bytes, scratch_bytes // 3)
        if single.geometry_of and frame_bytes > _LARGE_PHOTO_BYTES:  # Those that are being decoded need memory too.
            budget = min(budget, _GPU_BATCH_BYTES // 2)
        if self.keeps_photos_large(single):
            budget = min(budget, _GPU_BATCH_BYTES // 4)  # And so do those that are being encoded.
        cores = self.device.units if self.device.is_cpu else 1
        if self.device.is_cpu:  # With less than two frames each, cores wait for one another.
            budget = min(max(budget, 2 * cores * frame_bytes), 2 * budget)
        most = _MOST_FRAMES_LAUNCHED_SINGLY if single.user_launches else _MOST_FRAMES
        if self._most_batch_bytes:
            most = min(most, self._most_batch_bytes // single.input.pitch)
        if single.streams > 1:  # A network on a CPU is faster while its layers' results stay in the cache.
            most = min(most, max(budget // scratch_bytes, _FRAMES_A_CORE * cores))
        least = max((each.least_batch(usable_cores()) for each in self._on_host), default=1)
        batch = max(least, min(budget // frame_bytes, most))
        if self._total and not self.device.is_cpu:
            # The host's work for each batch can limit a fast network. A long input repays the memory for larger ones.
            scratch_fits = self.device.memory // _SCRATCH_SHARE // scratch_bytes
            batch = max(batch, min(budget // slot_bytes, scratch_fits, self._total // _MANY_BATCHES, most))
        # A short input is still cut into a few batches, so that steps overlap and every device gets some.
        batch = min(batch, ceil_div(self._total, _LEAST_BATCHES) if self._total else _MOST_FRAMES)
        return max(batch - batch % cores or batch, self.frames_at_once)

    def _why_too_large(self, plan: Plan) -> str | None:
        sizes, device = plan.allocations(self.depth), self.device
        needs = f"batch {plan.batch} of {plan.input_spec} at depth {self.depth} needs"
        if max(sizes) > device.max_buffer:
            return f"{needs} a buffer of {in_units(max(sizes))}, and {device.name} allows {in_units(device.max_buffer)}"
        if sum(sizes) > self._memory:
            return f"{needs} {in_units(sum(sizes))}, and {device.name} has {in_units(device.memory)}"
        return None


def _sizeless(spec: FrameSpec) -> FrameSpec:
    """Returns a spec that is the same for frames that differ only in their width and height."""
    if isinstance(spec, ImageSpec):
        return spec.resized(1, 1)
    return replace(spec, shape=(1, 1, *spec.shape[2:])) if as_raster(spec) else spec
