"""Runs Plans on one OpenCL device, with several batches in flight."""

import time
import weakref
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
from runner.compute.memory import BatchMemory, BorrowedMemory, DeviceMemory, SharedMemory, StagedMemory
from runner.compute.opencl import cl, open_device
from runner.compute.plan import Launch, Plan, Program, UserLaunch
from runner.compute.programs import ProgramCache
from runner.compute.slot import Slot
from runner.errors import RunnerError
from runner.frames.spec import Array

_PLANS_KEPT = 16


class _KernelQueue(NamedTuple):
    """A command queue for kernels. It runs one batch at a time, so its batches share the intermediate buffers."""

    queue: Any
    scratch: list[DeviceMemory]


class _BatchResources(NamedTuple):
    """The kernels, constants and memory that the commands of one batch use."""

    plan: BoundPlan
    memory: BatchMemory


class ExecutionObject:
    """One open device: its OpenCL context, command queues, built programs and `depth` slots.

    Each DeviceQueue of the engine owns one. For each batch, the Batcher calls `reserve`, fills the slot's input and
    calls `submit`. The engine's output loop then calls `wait`, and reads the slot's output. One thread may submit while
    another waits. Code that needs only a single frame, such as `--verify`, calls `run_one`.

    Kernels are enqueued only by `_enqueue`, which holds a reference to everything that they use until they are known to
    be done. A slot, a kernel queue or a cache may therefore drop its own references at any time.
    """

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
        self.slots = [Slot(self._slot_memory(), self._slot_memory()) for _ in range(depth)]
        self._in_flight: dict[Slot, _BatchResources] = {}
        self._queues = self._upload, self._compute, second, self._download
        # After an error, this object can be dropped while the device is still at work.
        weakref.finalize(self, _finish_quietly, self._queues, self._in_flight)
        # The two kernel queues. The first is the current one, and they alternate if the plan has two streams.
        self._kernel_queues = deque([_KernelQueue(self._compute, []), _KernelQueue(second, [])])
        self._midpoint_event: list[Any] = []  # The middle launch of the latest batch, if two batches may overlap.
        self._programs = ProgramCache(self._context, on_build, BinaryCache(device) if is_cached else None)
        self._clock = DeviceClock()
        self._bound = lru_cache(_PLANS_KEPT)(self._bind)

    def prepare(self, plan: Plan) -> None:
        """Builds and allocates all that `plan` needs, so that its first batch costs what the others do.

        Raises MemoryError if that does not fit beside what else is on the device.
        """
        with self._driver_errors(), _out_of_memory():
            for slot in self.slots:
                self._reserve(slot, plan)
                # A driver may defer an allocation until its first use.
                cl.enqueue_fill_buffer(self._compute, slot.output.buffer, b"\0", 0, 1).wait()
                zeroed_bytes = plan.input.pitch if slot is self.slots[0] else 1
                cl.enqueue_fill_buffer(self._compute, slot.input.buffer, b"\0", 0, zeroed_bytes).wait()
            # PoCL generates a kernel's code at its first launch, so the plan runs once here.
            # Users' kernels are skipped, since they may not expect a dummy frame.
            for stream in islice(self._kernel_queues, min(plan.streams, len(self.slots))):
                self._enqueue(
                    self.slots[0], self._batch(self.slots[0], plan, stream), stream, 1, [], built_in_only=True
                )
                _finish(self._queues, self._in_flight)
            self._programs.save_binaries(step for step in self._bound(plan).steps if not isinstance(step, UserLaunch))

    def binaries(self, plan: Plan) -> dict[tuple[str, Program], bytes]:
        """Returns the binary of each of the plan's kernels, by kernel name and program. Call `prepare` first."""
        launches = (step for step in plan.steps if isinstance(step, Launch))
        with self._driver_errors():
            return {(step.kernel, step.program): self._programs.binary(step.program) for step in launches}

    def release(self) -> None:
        """Waits for the batches in flight, and then frees all buffers and constants."""
        _finish_quietly(self._queues, self._in_flight)
        self._bound.cache_clear()
        for stream in self._kernel_queues:
            stream.scratch.clear()
        for slot in self.slots:
            slot.input, slot.output = self._slot_memory(), self._slot_memory()

    def reserve(self, slot: Slot, plan: Plan, input_bytes: int = 0) -> None:
        """Makes a free slot large enough for a batch of `plan`."""
        with self._driver_errors():
            self._reserve(slot, plan, input_bytes)

    def submit(self, slot: Slot, plan: Plan, count: int, nbytes: int, in_place: Array | None = None) -> None:
        """Starts a batch of `count` frames, and returns without waiting for it.

        The frames are the first `nbytes` of the slot's input. A CPU device can read them from `in_place` instead.
        """
        with self._driver_errors():
            self._kernel_queues.rotate(plan.streams > 1 and len(self.slots) > 1)
            stream = self._kernel_queues[0]
            batch = self._batch(slot, plan, stream, in_place)
            slot.steps, slot.count = batch.plan.steps, count
            if self.device.uses_cpu_schedules:
                # A batch starts when the previous one is half done. Otherwise the two queues would finish their
                # batches together, and a short timing would be off by one batch.
                slot.launches = self._enqueue(slot, batch, stream, count, self._midpoint_event)
                self._midpoint_event = [slot.launches[len(slot.launches) // 2]] if plan.streams > 1 else []
            else:
                filled, result = slot.input.host[:nbytes], slot.output.host[: count * plan.output.pitch]
                slot.uploads = [cl.enqueue_copy(self._upload, slot.input.buffer, filled, is_blocking=False)]
                slot.launches = self._enqueue(slot, batch, stream, count, slot.uploads)
                last = slot.launches[-1:]
                slot.downloads = [
                    cl.enqueue_copy(self._download, result, slot.output.buffer, is_blocking=False, wait_for=last)
                ]
            slot.submitted_at = time.monotonic()
            for queue in (self._upload, stream.queue, self._download):
                queue.flush()

    def wait(self, slot: Slot, timeline: list[TimedStep] | None = None) -> DeviceTimes:
        """Blocks until the slot's output is on the host. Appends the batch's transfers and steps to `timeline`."""
        with self._driver_errors():
            (slot.downloads or slot.launches)[-1].wait()
            self._in_flight.pop(slot, None)
            self._programs.save_binaries(slot.steps)
            if timeline is not None:
                timeline += self._clock.steps(slot, self.slots)
            times = self._clock.times(slot)
        slot.uploads, slot.launches, slot.downloads = [], [], []
        return times

    def run_one(self, plan: Plan, frame: Array) -> Array:
        """Runs `plan` on one frame, and returns the bytes of the output. No other batch may be in flight."""
        slot = self.slots[0]
        self.reserve(slot, plan)
        slot.input.host[: frame.nbytes] = frame.reshape(-1).view("uint8")
        self.submit(slot, plan, 1, frame.nbytes)
        self.wait(slot)
        return slot.output.host[: plan.output.pitch].copy()

    def run_resident(self, slot: Slot, plan: Plan) -> None:
        """Runs a whole batch on the data that the slot already has on the device, to time kernels without transfers."""
        with self._driver_errors():
            stream = self._kernel_queues[0]
            self._enqueue(slot, self._batch(slot, plan, stream), stream, plan.batch, [])[-1].wait()
            del self._in_flight[slot]

    def _enqueue(
        self,
        slot: Slot,
        batch: _BatchResources,
        stream: _KernelQueue,
        count: int,
        after: list[Any],
        built_in_only: bool = False,
    ) -> list[Any]:
        assert slot not in self._in_flight
        self._in_flight[slot] = batch
        try:
            return batch.plan.enqueue(stream.queue, batch.memory, count, after, built_in_only)
        except BaseException:  # Nobody will wait for this batch, and its first steps may be running.
            _finish_quietly(self._queues, self._in_flight)
            raise

    def _bind(self, plan: Plan) -> BoundPlan:
        scratch = (memory for stream in self._kernel_queues for memory in stream.scratch)
        for memory in (*scratch, *(side for slot in self.slots for side in (slot.input, slot.output))):
            memory.clear_sub_buffers()
        return BoundPlan(plan, self._programs, self._compute, self.device)

    def _batch(self, slot: Slot, plan: Plan, stream: _KernelQueue, in_place: Array | None = None) -> _BatchResources:
        bound = self._bound(plan)
        self._reserve_scratch(stream, plan.scratch_bytes)
        given = slot.input if in_place is None else BorrowedMemory(stream.queue, in_place)
        scratch = {buffer: stream.scratch[place] for buffer, place in plan.scratch.items()}
        return _BatchResources(bound, BatchMemory(scratch | {plan.input: given, plan.output: slot.output}))

    def _slot_memory(self, nbytes: int = 0) -> SharedMemory | StagedMemory:
        return (SharedMemory if self.device.uses_cpu_schedules else StagedMemory)(self._upload, nbytes)

    def _reserve(self, slot: Slot, plan: Plan, input_bytes: int = 0) -> None:
        """Grows the slot's buffers. The old memory is freed first, since the device may not have room for both."""
        if (nbytes := max(input_bytes, plan.input.pitch * plan.batch)) > slot.input.nbytes:
            slot.input = self._slot_memory()
            slot.input = self._slot_memory(nbytes)
        if (nbytes := plan.output.pitch * plan.batch) > slot.output.nbytes:
            slot.output = self._slot_memory()
            slot.output = self._slot_memory(nbytes)

    def _reserve_scratch(self, stream: _KernelQueue, sizes: list[int]) -> None:
        kind, scratch = SharedMemory if self.device.uses_cpu_schedules else DeviceMemory, stream.scratch
        scratch.extend([kind(stream.queue) for _ in sizes[len(scratch) :]])
        for place, nbytes in enumerate(sizes):
            if nbytes > scratch[place].nbytes:
                # Each batch in flight would otherwise keep a set of its own, and the planner allows for only one.
                _finish(self._queues, self._in_flight)
                scratch[place] = kind(stream.queue)
                scratch[place] = kind(stream.queue, nbytes)

    @contextmanager
    def _driver_errors(self) -> Iterator[None]:
        try:
            yield
        except cl.Error as error:
            advice = "; other programs may hold all its memory" if "Context failed: OUT_OF" in str(error) else ""
            raise DeviceError(f"{self.device.name} failed: {error}{advice}") from None


class DeviceError(RunnerError):
    """A failure that the driver reported. On a GPU, a kernel's out-of-bounds access shows as one."""


def _finish(queues: tuple[Any, ...], in_flight: dict[Slot, _BatchResources]) -> None:
    """Waits for every batch in flight, and then drops the references to what those batches used."""
    for queue in queues:
        queue.finish()
    in_flight.clear()


def _finish_quietly(queues: tuple[Any, ...], in_flight: dict[Slot, _BatchResources]) -> None:
    with suppress(cl.Error):  # A device that has failed runs nothing more.
        _finish(queues, in_flight)


@contextmanager
def _out_of_memory() -> Iterator[None]:
    """Turns the driver's allocation failures into MemoryError."""
    codes = cl.status_code
    try:
        yield
    except cl.Error as error:
        if error.code in (codes.MEM_OBJECT_ALLOCATION_FAILURE, codes.OUT_OF_HOST_MEMORY, codes.OUT_OF_RESOURCES):
            raise MemoryError from None
        raise
