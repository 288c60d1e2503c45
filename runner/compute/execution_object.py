"""ExecutionObject: runs Plans on one device, over a ring of slots."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from runner.compute.binary_cache import BinaryCache
from runner.compute.bound_plan import BoundPlan
from runner.compute.clock import DeviceClock, DeviceTimes, TimedStep
from runner.compute.device import DeviceInfo
from runner.compute.memory import DeviceMemory, SharedMemory, StagedMemory
from runner.compute.opencl import cl, open_device
from runner.compute.plan import Buffer, Launch, Plan, Program, UserLaunch
from runner.compute.programs import Programs
from runner.compute.slot import Slot
from runner.errors import RunnerError
from runner.frames.spec import Array

_PLANS_KEPT = 16


class _Stream(NamedTuple):
    """A queue runs one batch at a time, so all of its batches share the intermediate buffers."""

    queue: Any
    scratch: list[DeviceMemory]


class ExecutionObject:
    def __init__(
        self, device: DeviceInfo, depth: int, on_build: Callable[[], None] = lambda: None, is_cached: bool = False
    ) -> None:
        self.device = device
        with self._driver_errors():
            self._context = cl.Context([open_device(device.address)])
            profiled = cl.command_queue_properties.PROFILING_ENABLE
            self._upload, self._compute, self._download, second = (
                cl.CommandQueue(self._context, properties=profiled) for _ in range(4)
            )
        memory = SharedMemory if device.is_cpu else StagedMemory
        self.slots = [Slot(memory(self._upload), memory(self._upload)) for _ in range(depth)]
        self._streams = deque([_Stream(self._compute, []), _Stream(second, [])])
        self._half_way: list[Any] = []  # An event of the latest batch.
        self._programs = Programs(self._context, on_build, BinaryCache(device) if is_cached else None)
        self._clock = DeviceClock()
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
            for stream in islice(self._streams, min(plan.streams, len(self.slots))):
                memory = self._memory(slot, plan, stream)
                self._bound(plan).enqueue(stream.queue, memory, 1, [blank], built_in_only=True)
                self._finish()
            self._programs.keep(step for step in plan.steps if not isinstance(step, UserLaunch))

    def binaries(self, plan: Plan) -> dict[tuple[str, Program], bytes]:
        """After `prepare`, by each kernel's name and program."""
        launches = (step for step in plan.steps if isinstance(step, Launch))
        with self._driver_errors():
            return {(step.kernel, step.program): self._programs.binary(step.program) for step in launches}

    def release(self) -> None:
        """Frees its buffers and constants."""
        with suppress(cl.Error):
            self._finish()
        self._bound.cache_clear()
        for stream in self._streams:
            stream.scratch.clear()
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
            self._streams.rotate(plan.streams > 1 and len(self.slots) > 1)
            stream, bound = self._streams[0], self._bound(plan)
            memory, slot.steps, slot.count = self._memory(slot, plan, stream), plan.steps, count
            if in_place is not None:
                flags = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR
                memory[plan.input] = slot.borrowed = DeviceMemory(self._compute)
                slot.borrowed.buffer = cl.Buffer(self._context, flags, hostbuf=in_place)
            if self.device.is_cpu:
                # Otherwise two streams would end their batches together, and a short timing would be one out.
                slot.launches = bound.enqueue(stream.queue, memory, count, self._half_way)
                self._half_way = [slot.launches[len(slot.launches) // 2]] if plan.streams > 1 else []
            else:
                filled, result = slot.input.host[:nbytes], slot.output.host[: count * plan.output.pitch]
                slot.uploads = [cl.enqueue_copy(self._upload, slot.input.buffer, filled, is_blocking=False)]
                slot.launches = bound.enqueue(stream.queue, memory, count, slot.uploads)
                last = slot.launches[-1:]
                slot.downloads = [
                    cl.enqueue_copy(self._download, result, slot.output.buffer, is_blocking=False, wait_for=last)
                ]
            slot.submitted_at = time.monotonic()
            for queue in (self._upload, stream.queue, self._download):
                queue.flush()

    def wait(self, slot: Slot, timeline: list[TimedStep] | None = None) -> DeviceTimes:
        """Blocks until the slot's output is on the host. Adds its transfers and steps to a `timeline`."""
        with self._driver_errors():
            (slot.downloads or slot.launches)[-1].wait()
            self._programs.keep(slot.steps)
            if timeline is not None:
                timeline += self._clock.steps(slot, self.slots)
            times = self._clock.times(slot)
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
            stream = self._streams[0]
            self._bound(plan).enqueue(stream.queue, self._memory(slot, plan, stream), plan.batch, [])[-1].wait()

    def _finish(self) -> None:
        for stream in self._streams:
            stream.queue.finish()

    def _bind(self, plan: Plan) -> BoundPlan:
        scratch = (memory for stream in self._streams for memory in stream.scratch)
        for memory in (*scratch, *(side for slot in self.slots for side in (slot.input, slot.output))):
            memory.forget_parts()
        return BoundPlan(plan, self._programs, self._compute)

    def _memory(self, slot: Slot, plan: Plan, stream: _Stream) -> dict[Buffer, DeviceMemory]:
        kind = SharedMemory if self.device.is_cpu else DeviceMemory
        stream.scratch.extend([kind(stream.queue) for _ in plan.scratch_bytes[len(stream.scratch) :]])
        for memory, nbytes in zip(stream.scratch, plan.scratch_bytes, strict=False):
            memory.reserve(nbytes)
        scratch = {buffer: stream.scratch[place] for buffer, place in plan.scratch.items()}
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
