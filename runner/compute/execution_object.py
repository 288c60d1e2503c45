"""ExecutionObject: runs Plans on one device, over a ring of slots."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from runner.compute.binary_cache import BinaryCache
from runner.compute.bound_plan import BoundPlan
from runner.compute.device import DeviceInfo
from runner.compute.memory import DeviceMemory, SharedMemory, StagedMemory
from runner.compute.opencl import cl, open_device
from runner.compute.plan import Buffer, Launch, Plan, Program, Step, UserLaunch
from runner.compute.programs import Programs
from runner.errors import RunnerError
from runner.frames.spec import Array

_PLANS_KEPT = 16
TimedStep = tuple[Step | str, float, float]  # With its start and end, by the host's clock.


class DeviceTimes(NamedTuple):
    """Seconds that one batch spent in each step, by the device's own clock."""

    upload: float
    compute: float
    download: float


@dataclass(eq=False)
class Slot:
    """The memory of one batch in flight. Sources fill `input.host`, and sinks empty `output.host`."""

    input: SharedMemory | StagedMemory
    output: SharedMemory | StagedMemory
    # Freeing the event of a host copy would wait for it, so the slot holds each until its batch is done.
    uploads: list[Any] = field(default_factory=list)
    launches: list[Any] = field(default_factory=list)
    downloads: list[Any] = field(default_factory=list)
    borrowed: DeviceMemory | None = None
    steps: tuple[Step, ...] = ()
    count: int = 0
    submitted_at: float = 0.0

    def launches_done(self) -> int:
        complete = cl.command_execution_status.COMPLETE
        try:
            return sum(event.command_execution_status == complete for event in self.launches)
        except cl.Error:  # The device has failed, which waiting for the batch reports.
            return 0


class ExecutionObject:
    def __init__(
        self, device: DeviceInfo, depth: int, on_build: Callable[[], None] = lambda: None, is_cached: bool = False
    ) -> None:
        self.device = device
        with self._driver_errors():
            self._context = cl.Context([open_device(device.address)])
            profiled = cl.command_queue_properties.PROFILING_ENABLE
            self._upload, self._compute, self._download = (
                cl.CommandQueue(self._context, properties=profiled) for _ in range(3)
            )
        memory = SharedMemory if device.is_cpu else StagedMemory
        self.slots = [Slot(memory(self._upload), memory(self._upload)) for _ in range(depth)]
        # The compute queue runs one batch at a time, so all slots share the intermediate buffers.
        self._scratch: list[DeviceMemory] = []
        self._programs = Programs(self._context, on_build, BinaryCache(device) if is_cached else None)
        self._clock_gap = math.inf
        self._bound = lru_cache(_PLANS_KEPT)(self._bind)

    def prepare(self, plan: Plan) -> None:
        """Builds and allocates all that `plan` needs, so that its first batch costs what the others do.

        Raises MemoryError if that does not fit beside what else is on the device.
        """
        with self._driver_errors(), _out_of_memory():
            for slot in self.slots:
                slot.input.reserve(plan.input.pitch * plan.batch)
                slot.output.reserve(plan.output.pitch * plan.batch)
                for side in (slot.input, slot.output):  # A driver may put an allocation off until it is used.
                    cl.enqueue_fill_buffer(self._compute, side.buffer, b"\0", 0, 1)
            # PoCL generates code at a kernel's first launch. A user's kernel is spared input it never asked for.
            slot = self.slots[0]
            blank = cl.enqueue_fill_buffer(self._compute, slot.input.buffer, b"\0", 0, plan.input.pitch)
            self._bound(plan).enqueue(self._memory(slot, plan), 1, [blank], built_in_only=True)
            self._compute.finish()
            self._programs.keep(step for step in plan.steps if not isinstance(step, UserLaunch))

    def binaries(self, plan: Plan) -> dict[tuple[str, Program], bytes]:
        """After `prepare`, by each kernel's name and program."""
        launches = (step for step in plan.steps if isinstance(step, Launch))
        with self._driver_errors():
            return {(step.kernel, step.program): self._programs.binary(step.program) for step in launches}

    def release(self) -> None:
        """Frees its buffers and constants."""
        with suppress(cl.Error):
            self._compute.finish()
        self._bound.cache_clear()
        self._scratch = []
        for slot in self.slots:
            slot.input, slot.output = (type(side)(self._upload) for side in (slot.input, slot.output))

    def reserve(self, slot: Slot, plan: Plan, input_bytes: int = 0) -> None:
        """Makes a free slot large enough for a batch of `plan`."""
        with self._driver_errors():
            slot.input.reserve(max(input_bytes, plan.input.pitch * plan.batch))
            slot.output.reserve(plan.output.pitch * plan.batch)

    def submit(self, slot: Slot, plan: Plan, count: int, nbytes: int, in_place: Array | None = None) -> None:
        """Starts on `count` frames: the first `nbytes` of the slot's input, or on a CPU those `in_place`."""
        with self._driver_errors():
            memory, slot.steps, slot.count = self._memory(slot, plan), plan.steps, count
            if in_place is not None:
                flags = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR
                memory[plan.input] = slot.borrowed = DeviceMemory(self._compute)
                slot.borrowed.buffer = cl.Buffer(self._context, flags, hostbuf=in_place)
            if self.device.is_cpu:
                slot.launches = self._bound(plan).enqueue(memory, count, [])
            else:
                filled, result = slot.input.host[:nbytes], slot.output.host[: count * plan.output.pitch]
                slot.uploads = [cl.enqueue_copy(self._upload, slot.input.buffer, filled, is_blocking=False)]
                slot.launches = self._bound(plan).enqueue(memory, count, slot.uploads)
                last = slot.launches[-1:]
                slot.downloads = [
                    cl.enqueue_copy(self._download, result, slot.output.buffer, is_blocking=False, wait_for=last)
                ]
            slot.submitted_at = time.monotonic()
            for queue in (self._upload, self._compute, self._download):
                queue.flush()

    def wait(self, slot: Slot, timeline: list[TimedStep] | None = None) -> DeviceTimes:
        """Blocks until the slot's output is on the host. Adds its transfers and steps to a `timeline`."""
        with self._driver_errors():
            (slot.downloads or slot.launches)[-1].wait()
            times = DeviceTimes(*map(_seconds, (slot.uploads, slot.launches, slot.downloads)))
            self._programs.keep(slot.steps)
            if timeline is not None:
                timeline += self._timed_steps(slot)
        slot.uploads, slot.launches, slot.downloads, slot.borrowed = [], [], [], None
        return times

    def run_one(self, plan: Plan, frame: Array) -> Array:
        """The bytes that `plan` makes of one frame, on a ring that has nothing else in flight."""
        slot = self.slots[0]
        self.reserve(slot, plan)
        slot.input.host[: frame.nbytes] = frame.reshape(-1).view("uint8")
        self.submit(slot, plan, 1, frame.nbytes)
        self.wait(slot)
        return slot.output.host[: plan.output.pitch].copy()

    def run_resident(self, slot: Slot, plan: Plan) -> None:
        """Runs a whole batch on what the slot holds on the device already, with no transfer. For timing kernels."""
        with self._driver_errors():
            self._bound(plan).enqueue(self._memory(slot, plan), plan.batch, [])[-1].wait()

    def _timed_steps(self, slot: Slot) -> Iterator[TimedStep]:
        # An event is queued just before the host reads its own clock, so the least gap is the truest.
        gap = slot.submitted_at - (slot.downloads or slot.launches)[-1].profile.queued * 1e-9
        self._clock_gap, launches = min(self._clock_gap, gap), iter(slot.launches)
        steps = (
            (step, list(islice(launches, slot.count if isinstance(step, UserLaunch) else 1))) for step in slot.steps
        )
        for step, events in (("upload", slot.uploads), *steps, ("download", slot.downloads)):
            if events:
                yield (
                    step,
                    events[0].profile.start * 1e-9 + self._clock_gap,
                    events[-1].profile.end * 1e-9 + self._clock_gap,
                )

    def _bind(self, plan: Plan) -> BoundPlan:
        for memory in (*self._scratch, *(side for slot in self.slots for side in (slot.input, slot.output))):
            memory.forget_parts()
        return BoundPlan(plan, self._programs, self._compute)

    def _memory(self, slot: Slot, plan: Plan) -> dict[Buffer, DeviceMemory]:
        kind = SharedMemory if self.device.is_cpu else DeviceMemory
        self._scratch += [kind(self._compute) for _ in plan.scratch_bytes[len(self._scratch) :]]
        for memory, nbytes in zip(self._scratch, plan.scratch_bytes, strict=False):
            memory.reserve(nbytes)
        scratch = {buffer: self._scratch[place] for buffer, place in plan.scratch.items()}
        return scratch | {plan.input: slot.input, plan.output: slot.output}

    @contextmanager
    def _driver_errors(self) -> Iterator[None]:
        try:
            yield
        except cl.Error as error:
            advice = "; other programs may hold all its memory" if "Context failed: OUT_OF" in str(error) else ""
            raise DeviceError(f"{self.device.name} failed: {error}{advice}") from None


class DeviceError(RunnerError):
    """The driver reported a failure, which on a GPU is how a kernel's stray access shows."""


@contextmanager
def _out_of_memory() -> Iterator[None]:
    codes = cl.status_code
    try:
        yield
    except cl.Error as error:
        if error.code in (codes.MEM_OBJECT_ALLOCATION_FAILURE, codes.OUT_OF_HOST_MEMORY, codes.OUT_OF_RESOURCES):
            raise MemoryError from None
        raise


def _seconds(events: list[Any]) -> float:
    return float(events[-1].profile.end - events[0].profile.start) * 1e-9 if events else 0.0
