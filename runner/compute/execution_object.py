"""Runs Plans on one OpenCL device, with several batches in flight."""

import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, NamedTuple

from runner.compute.binary_cache import BinaryCache
from runner.compute.bound_plan import BoundPlan
from runner.compute.clock import DeviceClock, DeviceTimes, TimedStep
from runner.compute.device import DeviceInfo
from runner.compute.jpeg.decoder import JpegDecoder
from runner.compute.memory import (
    BatchMemory,
    BorrowedMemory,
    DeviceMemory,
    HostVisible,
    MemoryPool,
    PinnedMemory,
    SharedMemory,
    StagedMemory,
)
from runner.compute.opencl import cl, open_device
from runner.compute.plan import Buffer, Constant, Launch, Plan, Program, UserLaunch
from runner.compute.programs import ProgramCache
from runner.compute.rows import Rows, copy_rows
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
    calls `submit`. The engine then calls `wait`, reads the slot's values, and submits any further section. Each slot
    may be in the hands of another thread. Code that needs only a single frame calls `run_one`.

    Kernels are enqueued only by `_enqueue`, which holds a reference to everything that they use until they are known to
    be done. A slot, a kernel queue or a cache may therefore drop its own references at any time.
    """

    def __init__(
        self, device: DeviceInfo, depth: int, on_build: Callable[[], None] = lambda: None, is_cached: bool = False
    ) -> None:
        self.device, self._on_build, self._is_cached = device, on_build, is_cached
        self.keeps_timeline = False  # Must be set before a batch is submitted whose steps `wait` is to list.
        with self._driver_errors():
            self._context = cl.Context([open_device(device.address)])
            profiled = cl.command_queue_properties.PROFILING_ENABLE
            self._upload, self._compute, self._download, self._inner_download, self._rows, second = (
                cl.CommandQueue(self._context, properties=profiled) for _ in range(6)
            )
        self.slots = [Slot() for _ in range(depth)]
        self._in_flight: dict[Slot, _BatchResources] = {}
        self._queues = self._upload, self._compute, second, self._download, self._inner_download
        # After an error, this object can be dropped while the device is still at work.
        weakref.finalize(self, _finish_quietly, self._queues, self._in_flight)
        self._kernel_queues = _KernelQueue(self._compute, []), _KernelQueue(second, [])
        self._turn = 0  # Counts the batches of plans with two streams, which take the two queues in turn.
        self._midpoint_event: list[Any] = []  # The middle launch of the latest batch, if two batches may overlap.
        self._programs = ProgramCache(self._context, on_build, BinaryCache(device) if is_cached else None)
        self._constants = weakref.WeakKeyDictionary[Constant, Any]()
        self._clock = DeviceClock()
        self._pinned: PinnedMemory | None = None
        self._submitting, self._recording = threading.Lock(), threading.Lock()
        self._bound = lru_cache(_PLANS_KEPT)(self._bind)

    def prepare(self, plan: Plan, slots: Sequence[Slot] | None = None) -> None:
        """Builds and allocates all that `plan` needs, so that its first batch costs what the others do.

        Raises MemoryError if that does not fit beside what else is on the device.
        """
        slots = slots or self.slots
        with self._submitting, self._driver_errors(), _out_of_memory():
            for slot in slots:
                self._reserve(slot, plan)
                for buffer, memory in zip(plan.slot_buffers, slot.memory, strict=False):
                    # A driver may defer an allocation until its first use. Zeros also make the run below safe.
                    is_read = slot is slots[0] and (buffer is plan.input or buffer is not plan.output)
                    cl.enqueue_fill_buffer(
                        self._compute, memory.buffer, b"\0", 0, buffer.pitch if is_read else 1
                    ).wait()
            # PoCL generates a kernel's code at its first launch, so the plan runs once here.
            # Users' kernels are skipped, since they may not expect a dummy frame.
            for stream in self._kernel_queues_of(plan):
                batch = self._batch(slots[0], plan, stream, outer=slots[0].input)
                self._enqueue(slots[0], batch, stream, slice(None), 1, [], built_in_only=True)
                _finish(self._queues, self._in_flight)
            self._programs.save_binaries(step for step in self._bound(plan).steps if not isinstance(step, UserLaunch))

    def pin(self, memory: Array) -> None:
        """Lets a GPU upload frames from that memory as fast as from a slot's. Nothing may write to it meanwhile."""
        with suppress(cl.Error):  # The frames are then copied into the slots.
            self._pinned = None if self.device.uses_cpu_schedules else PinnedMemory(self._upload, memory)

    @property
    def takes_frames_in_place(self) -> bool:
        """Whether it is worth giving a slot its frames as `in_place`."""
        return self.device.uses_cpu_schedules or self._pinned is not None

    def jpeg_decoder(self) -> JpegDecoder:
        """Returns a decoder whose pictures this device's slots can take. Raises DecoderFailed."""
        return JpegDecoder(self._context, self.device, self._on_build, self._is_cached)

    def binaries(self, plan: Plan) -> dict[tuple[str, Program], bytes]:
        """Returns the binary of each of the plan's kernels, by kernel name and program. Call `prepare` first."""
        with self._driver_errors():
            launches = (step for step in self._bound(plan).steps if isinstance(step, Launch))
            return {(step.kernel, step.program): self._programs.binary(step.program) for step in launches}

    def release(self) -> None:
        """Waits for the batches in flight, and then frees all buffers and constants."""
        _finish_quietly(self._queues, self._in_flight)
        self._bound.cache_clear()
        for stream in self._kernel_queues:
            stream.scratch.clear()
        self._constants.clear()
        for slot in self.slots:
            slot.memory.clear()

    def reserve(self, slot: Slot, plan: Plan, input_bytes: int = 0) -> None:
        """Makes a free slot ready for a batch of `plan`."""
        with self._driver_errors():
            self._reserve(slot, plan, input_bytes)

    def submit(
        self, slot: Slot, plan: Plan, count: int, nbytes: int = 0, section: int = 0, outer: DeviceMemory | None = None
    ) -> None:
        """Starts one section of a batch of `count` frames, and returns without waiting for it.

        `nbytes` is how much of the slot's input is filled, if its frames are not of one size or some are `decoded`.
        `outer` is the memory that an inner pipeline's regions are cut from.
        """
        uploads, steps, downloads = plan.sections[section]
        with self._submitting, self._driver_errors():
            streams = self._kernel_queues_of(plan)
            self._turn += len(streams) > 1
            stream, upload, download = streams[self._turn % len(streams)], self._upload, self._download
            if self._has_own_queues(plan):
                upload, download = stream.queue, self._inner_download
            batch = self._batch(slot, plan, stream, outer)
            slot.steps, slot.count = batch.plan.steps[steps], count
            if self.device.uses_cpu_schedules:
                self._copy_decoded(stream.queue, slot)
                # A batch starts when the previous one is half done. Otherwise the two queues would finish their
                # batches together, and a short timing would be off by one batch.
                slot.launches = self._enqueue(slot, batch, stream, steps, count, self._midpoint_event)
                self._midpoint_event = slot.launches[len(slot.launches) // 2 :][:1] if plan.streams > 1 else []
            else:

                def device_and_host(buffer: Buffer) -> tuple[Any, Array]:
                    memory = slot.memory_of(buffer)
                    assert isinstance(memory, StagedMemory)
                    if buffer is plan.input and slot.in_place is not None:
                        return memory.buffer, slot.in_place
                    is_part = buffer is plan.input and (plan.geometry_of or slot.decoded)
                    return memory.buffer, memory.host[: nbytes if is_part else count * buffer.pitch]

                filled = (each for each in map(device_and_host, uploads) if each[1].size)
                slot.uploads = [cl.enqueue_copy(upload, *each, is_blocking=False) for each in filled]
                slot.uploads += self._copy_decoded(upload, slot)
                slot.launches = self._enqueue(slot, batch, stream, steps, count, slot.uploads)
                last = (slot.launches or slot.uploads)[-1:]
                slot.downloads = [
                    cl.enqueue_copy(download, *reversed(device_and_host(each)), is_blocking=False, wait_for=last)
                    for each in downloads
                ]
            slot.submitted_at = time.monotonic()
            for queue in (upload, stream.queue, download):
                queue.flush()

    def wait(self, slot: Slot, timeline: list[TimedStep] | None = None) -> DeviceTimes:
        """Blocks until the section that was submitted last is done. Appends its transfers and steps to `timeline`."""
        with self._driver_errors():
            for event in (last := (slot.downloads or slot.launches or slot.uploads)[-1:]):
                event.wait()
            with self._recording:
                self._in_flight.pop(slot, None)
                self._programs.save_binaries(slot.steps)
                if timeline is not None and last:
                    timeline += self._clock.steps(slot, self.slots)
                times = self._clock.times(slot)
        slot.uploads, slot.launches, slot.downloads, slot.decoded = [], [], [], []
        return times

    def copy_rows(self, slot: Slot, copies: Iterable[tuple[Rows, Rows]]) -> None:
        """Copies each (source, target) pair in order. The slot's last section must be done."""
        with self._driver_errors():
            copy_rows(self._rows, slot, copies)

    def new_pool(self) -> MemoryPool[HostVisible]:
        return MemoryPool[HostVisible](self._rows, SharedMemory if self.device.uses_cpu_schedules else StagedMemory)

    def renew(self, slot: Slot, buffer: Buffer, pool: MemoryPool[HostVisible]) -> None:
        """Gives a one-frame batch new memory for a buffer, so that whoever holds the old memory sees it unchanged."""
        with self._driver_errors():
            slot.replace_memory(buffer, pool.take(buffer.pitch))

    def device_memory(self, slot: Slot, buffer: Buffer) -> DeviceMemory:
        """Returns the memory in which kernels find one of the buffers of the slot's batch."""
        if slot.plan and buffer is slot.plan.input and slot.in_place is not None and self.device.uses_cpu_schedules:
            with self._driver_errors():
                return BorrowedMemory(self._compute, slot.in_place)
        return slot.memory_of(buffer)

    def read(self, memory: DeviceMemory, into: Array) -> Array:
        """Fills the array from the start of memory that no running kernel writes, and returns it."""
        with self._driver_errors():
            cl.enqueue_copy(self._rows, into, memory.buffer)
        return into

    def run_one(self, plan: Plan, frame: Array, others: Mapping[int, Array] | None = None) -> Array:
        """Runs a plan of one section on one frame, and returns the output's bytes. No other batch may be in flight."""
        slot = self.slots[0]
        self.reserve(slot, plan)
        slot.input.host[: frame.nbytes] = frame.reshape(-1).view("uint8")
        for value, other in (others or {}).items():
            slot.rows(plan.values[value][0], 1)[0] = other.reshape(-1).view("uint8")
        self.submit(slot, plan, 1, frame.nbytes)
        self.wait(slot)
        return slot.output.host[: plan.output.pitch].copy()

    def run_resident(self, slot: Slot, plan: Plan, times: int = 1) -> None:
        """Runs a whole batch on the data that the slot already has on the device, to time kernels without transfers."""
        with self._driver_errors():
            stream = self._kernel_queues[0]
            batch = self._batch(slot, plan, stream)
            for _ in range(times):
                events = self._enqueue(slot, batch, stream, slice(None), plan.batch, [])
                del self._in_flight[slot]  # `batch` holds its memory until the wait has ended.
            events[-1].wait()

    def _copy_decoded(self, queue: Any, slot: Slot) -> list[Any]:
        target = slot.input.buffer
        return [
            cl.enqueue_copy(
                queue, target, each.memory.buffer, byte_count=each.nbytes, src_offset=each.start, dst_offset=each.offset
            )
            for each in slot.decoded
        ]

    def _kernel_queues_of(self, plan: Plan) -> tuple[_KernelQueue, ...]:
        """Returns the queues that the plan's batches take in turn. With only one, they always run in order."""
        if self._has_own_queues(plan):
            return self._kernel_queues[1:]
        return self._kernel_queues[: min(plan.streams, len(self.slots))]

    def _has_own_queues(self, plan: Plan) -> bool:
        """Returns whether the plan runs an inner pipeline on a GPU.

        On the usual queues, such a plan would wait for the uploads of later frames.
        """
        return plan.outer is not None and not self.device.uses_cpu_schedules

    def _enqueue(
        self,
        slot: Slot,
        batch: _BatchResources,
        stream: _KernelQueue,
        steps: slice,
        count: int,
        after: list[Any],
        built_in_only: bool = False,
    ) -> list[Any]:
        assert slot not in self._in_flight
        self._in_flight[slot] = batch
        try:
            has_every_event = self.keeps_timeline or not self.device.has_slow_events
            return batch.plan.enqueue(stream.queue, batch.memory, steps, count, after, built_in_only, has_every_event)
        except BaseException:  # Nobody will wait for this batch, and its first steps may be running.
            _finish_quietly(self._queues, self._in_flight)
            raise

    def _bind(self, plan: Plan) -> BoundPlan:
        scratch = (memory for stream in self._kernel_queues for memory in stream.scratch)
        for memory in (*scratch, *(memory for slot in self.slots for memory in slot.memory)):
            memory.clear_sub_buffers()
        return BoundPlan(plan, self._programs, self._constants, self._compute, self.device)

    def _batch(
        self, slot: Slot, plan: Plan, stream: _KernelQueue, outer: DeviceMemory | None = None
    ) -> _BatchResources:
        bound = self._bound(plan)
        self._reserve_scratch(stream, plan.scratch_bytes)
        memory = {buffer: stream.scratch[place] for buffer, place in plan.scratch.items()}
        memory.update(zip(plan.slot_buffers, slot.memory, strict=False))
        if slot.in_place is not None and self.device.uses_cpu_schedules:
            memory[plan.input] = BorrowedMemory(stream.queue, slot.in_place)
        if plan.outer and outer:
            memory[plan.outer] = outer
        return _BatchResources(bound, BatchMemory(memory))

    def _reserve(self, slot: Slot, plan: Plan, input_bytes: int = 0) -> None:
        """Grows the slot's buffers. The old memory is freed first, since the device may not have room for both."""
        slot.plan, slot.in_place, memory = plan, None, slot.memory
        memory += [DeviceMemory(self._upload) for _ in plan.slot_buffers[len(memory) :]]
        for place, buffer in enumerate(plan.slot_buffers):
            kind: type[DeviceMemory] = StagedMemory if buffer in plan.host_buffers else DeviceMemory
            kind = SharedMemory if self.device.uses_cpu_schedules else kind
            nbytes = max(buffer.pitch * plan.batch, 0 if place else input_bytes)
            if nbytes > memory[place].nbytes or not isinstance(memory[place], kind):
                memory[place] = DeviceMemory(self._upload)
                memory[place] = kind(self._upload, nbytes)

    def _reserve_scratch(self, stream: _KernelQueue, sizes: list[int]) -> None:
        kind, scratch = SharedMemory if self.device.uses_cpu_schedules else DeviceMemory, stream.scratch
        scratch.extend([kind(stream.queue) for _ in sizes[len(scratch) :]])
        for place, nbytes in enumerate(sizes):
            if nbytes > scratch[place].nbytes:
                # Each batch in flight would otherwise keep a set of its own, and the planner allows for only one.
                _finish(self._queues, self._in_flight)
                scratch[place] = kind(stream.queue)  # Frees the old memory before the new is allocated.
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
