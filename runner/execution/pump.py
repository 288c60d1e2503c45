"""Moves frames from a source, through the devices, to a receiver, with every step overlapping the others."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from runner.compute import ragged
from runner.compute.execution_object import Slot, TimedStep
from runner.compute.plan import Launch, Plan, Step
from runner.errors import JobError
from runner.execution.lane import Lane
from runner.execution.planner import Planner
from runner.execution.pulse import Pulse
from runner.execution.spans import Span
from runner.execution.task import Task
from runner.frames.frames import Frames, Origin
from runner.frames.sources.source import Source
from runner.frames.spec import Array, FrameSpec

_LEAST_SPAN = 20e-6


class Drained(Exception):
    """The run was asked to stop, and has not reached the end of its input."""


class _Batch(NamedTuple):
    lane: Lane
    slot: Slot
    plan: Plan
    origins: list[Origin]
    reading: list[tuple[float, float]]


class Pump:
    """A thread reads and submits batches; the caller's thread takes them out, in the same order."""

    def __init__(self, source: Source, planners: Sequence[Planner], pulse: Pulse) -> None:
        self._source, self._pulse = source, pulse
        self._lanes = [Lane(each, pulse.tick) for each in planners]
        self._is_draining = False
        self._submitted: queue.SimpleQueue[_Batch | BaseException | None] = queue.SimpleQueue()
        self._slot_freed = threading.Condition()
        self._oldest: _Batch | None = None
        pulse.in_flight = self._launches_done

    @classmethod
    def for_task(cls, task: Task, source: Source, pulse: Pulse) -> "Pump":
        stages, keys = task.executor.stages, task.executor.keys
        planners = [Planner(stages, keys, each, source.total, source.may_vary) for each in task.allotment.devices]
        return cls(source, planners, pulse)

    def prepare(self, spec: FrameSpec) -> None:
        for lane in self._lanes:
            while not self._fits(lane, spec):
                if not lane.planner.shrink(spec):
                    raise MemoryError
                lane.device.release()
            self._pulse.tick()

    @property
    def slots(self) -> int:
        return sum(len(lane.device.slots) for lane in self._lanes)

    def sizes(self) -> tuple[int, int, int]:
        """While a batch is coming out: its plan's `batch` and `depth`, and the bytes that those take on its device."""
        assert self._oldest is not None
        plan, depth = self._oldest.plan, self._oldest.lane.planner.depth
        return plan.batch, depth, sum(plan.allocations(depth))

    def drain(self) -> None:
        """From any thread: ends `run` once the batches in flight are out."""
        self._is_draining = True
        self._submitted.put(Drained())

    def run(self, receive: Callable[[Frames], None], on_spans: Callable[[list[Span]], None] | None = None) -> None:
        """`on_spans` gets those of each batch, in the order of its steps."""
        self._pulse.start()
        threading.Thread(target=self._read_all, name="read", daemon=True).start()
        while (batch := self._submitted.get()) is not None:
            if isinstance(batch, BaseException):
                raise batch
            self._oldest = batch
            self._take_out(batch, receive, on_spans)
            self._oldest = None
            with self._slot_freed:
                batch.lane.free.append(batch.slot)
                self._slot_freed.notify()

    def _fits(self, lane: Lane, spec: FrameSpec) -> bool:
        with suppress(MemoryError):
            lane.device.prepare(lane.plan_for(spec))
            return True
        return False

    def _take_out(
        self, batch: _Batch, receive: Callable[[Frames], None], on_spans: Callable[[list[Span]], None] | None
    ) -> None:
        timeline: list[TimedStep] = []
        times, spec = batch.lane.device.wait(batch.slot, timeline if on_spans else None), batch.plan.output_spec
        began = time.monotonic()
        for step, seconds in times._asdict().items():
            self._pulse.busy[step] += seconds / len(self._lanes)
        count = sum(origin.count for origin in batch.origins)
        batch.lane.seconds_a_frame = max(times) / count
        rows = batch.slot.output.host[: count * spec.nbytes].reshape(count, -1)
        for origin in batch.origins:
            receive(Frames(origin, spec, rows[: origin.count]))
            rows = rows[origin.count :]
        if on_spans:
            reads = (Span("read", "read", *times, count) for times in batch.reading)
            on_device = (_span(*each, count, self._lanes.index(batch.lane)) for each in timeline)
            on_spans([*reads, *on_device, Span("write", "write", began, time.monotonic(), count)])

    def _launches_done(self) -> int | None:
        oldest = self._oldest
        return oldest.slot.launches_done() if oldest else None

    def _read_all(self) -> None:
        try:
            began = time.monotonic()
            while spec := self._peek():
                peeking, lane = (began, time.monotonic()), self._least_loaded()
                if self._is_draining:
                    return
                self._submitted.put(self._submit(lane, lane.free.popleft(), spec, peeking))
                began = time.monotonic()
            self._submitted.put(None)
        except BaseException as error:
            self._submitted.put(error)

    def _least_loaded(self) -> Lane:
        with self._slot_freed:
            while not (lane := min(self._lanes, key=lambda each: each.load)).free:
                self._slot_freed.wait()
        return lane

    def _submit(self, lane: Lane, slot: Slot, spec: FrameSpec, peeking: tuple[float, float]) -> _Batch:
        began = time.monotonic()
        in_place: Array | None = None
        try:
            plan = lane.plan_for(spec)
            if plan.geometry_of:
                origins, nbytes = self._fill_ragged(lane, slot, plan, spec)
            else:
                origins, in_place = self._fill(lane, slot, plan)
                nbytes = sum(origin.count for origin in origins) * spec.nbytes
        except JobError as error:
            raise JobError(f"{error.message} (for {self._source.name})", error.place) from None
        reading = [peeking] * (peeking[1] - peeking[0] > _LEAST_SPAN) + [(began, time.monotonic())]
        lane.device.submit(slot, plan, sum(origin.count for origin in origins), nbytes, in_place)
        return _Batch(lane, slot, plan, origins, reading)

    def _fill(self, lane: Lane, slot: Slot, plan: Plan) -> tuple[list[Origin], Array | None]:
        lane.device.reserve(slot, plan)
        count = lane.frames_to_take(plan)
        if lane.device.device.is_cpu and plan.reads_in_place:
            with self._pulse.spending("read"):
                if mapped := self._source.map(count):
                    return [mapped[0]], mapped[1]
        rows = slot.input.host[: count * plan.input.pitch].reshape(count, -1)
        origins: list[Origin] = []
        while True:
            origin = self._read(rows)
            if origins and (origins[-1].source, origins[-1].first + origins[-1].count) == (origin.source, origin.first):
                origins[-1] = origins[-1].part(0, origins[-1].count + origin.count)
            else:
                origins.append(origin)
            rows = rows[origin.count :]
            following = self._peek_if_ready() if len(rows) else None
            if following != plan.input_spec or following.playback != plan.input_spec.playback:
                return origins, None

    def _fill_ragged(self, lane: Lane, slot: Slot, plan: Plan, first: FrameSpec) -> tuple[list[Origin], int]:
        assert plan.geometry_of is not None
        lane.device.reserve(slot, plan, ragged.room_for(plan.geometry_of(first), first.nbytes, plan.batch))
        batch, origins = ragged.RaggedBatch(slot.input.host, lane.frames_to_take(plan)), []
        spec: FrameSpec | None = first
        while spec and lane.planner.plan_for(spec) is plan:
            if (row := batch.place(plan.geometry_of(spec), spec.nbytes)) is None:
                break
            origins.append(self._read(row))
            spec = self._peek_if_ready()
        return origins, batch.nbytes

    def _read(self, rows: Array) -> Origin:
        with self._pulse.spending("read", self._source.is_stream):
            return self._source.read(rows)

    def _peek(self) -> FrameSpec | None:
        with self._pulse.spending("read", self._source.is_stream):
            return self._source.peek()

    def _peek_if_ready(self) -> FrameSpec | None:
        """A short batch is not held back for frames that a live producer has yet to make."""
        return self._peek() if self._source.is_ready() else None


def _span(step: Step | str, start: float, end: float, frames: int, device: int) -> Span:
    if isinstance(step, str):
        return Span(step, step, start, end, frames, device)
    kernel, flops = (step.kernel, step.flops) if isinstance(step, Launch) else (type(step).__name__.lower(), 0)
    return Span("kernels", step.label, start, end, frames, device, kernel, flops)
