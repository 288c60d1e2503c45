"""Moves frames from a source, through the devices, to a receiver, with every step overlapping the others."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from runner.compute.clock import TimedStep
from runner.compute.plan import Launch, Step
from runner.execution.intake import Batch, Intake
from runner.execution.lane import Lane
from runner.execution.planner import Planner
from runner.execution.producer import Drained
from runner.execution.pulse import Pulse
from runner.execution.task import Task
from runner.frames.frames import Frames
from runner.frames.sources.source import Source
from runner.frames.spec import FrameSpec
from runner.report.spans import Span


class Pump:
    """A thread reads and submits batches; the caller's thread takes them out, in the same order."""

    def __init__(self, source: Source, planners: Sequence[Planner], pulse: Pulse) -> None:
        self._intake, self._pulse = Intake(source, pulse), pulse
        self._lanes = [Lane(each, pulse.tick) for each in planners]
        self._is_draining = False
        self._submitted: queue.SimpleQueue[Batch | BaseException | None] = queue.SimpleQueue()
        self._slot_freed = threading.Condition()
        self._oldest: Batch | None = None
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
        self, batch: Batch, receive: Callable[[Frames], None], on_spans: Callable[[list[Span]], None] | None
    ) -> None:
        timeline: list[TimedStep] = []
        times, spec = batch.lane.device.wait(batch.slot, timeline if on_spans else None), batch.plan.output_spec
        began = time.monotonic()
        for step, seconds in times._asdict().items():
            self._pulse.busy[step] += seconds / len(self._lanes)
        count = batch.count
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
            self._feed()
            self._submitted.put(None)
        except BaseException as error:
            self._submitted.put(error)

    def _feed(self) -> None:
        """A batch's reads begin before those of the last have ended, so that no reading thread waits for another."""
        filling: deque[Batch] = deque()

        def submit(leaving: int = 0) -> None:
            while len(filling) > leaving:
                batch, *later = filling
                filling.clear()  # Should its reads have failed, none after it may go out.
                self._submitted.put(self._intake.submit(batch))
                filling.extend(later)

        try:
            while spec := self._intake.next_spec():
                if not (lane := self._least_loaded()).free:
                    submit()
                    lane = self._free_lane()
                if self._is_draining:
                    raise Drained
                filling.append(self._intake.begin(lane, spec))
                submit(leaving=1 if filling[-1].waits else 0)
        finally:
            submit()

    def _least_loaded(self) -> Lane:
        return min(self._lanes, key=lambda each: each.load)

    def _free_lane(self) -> Lane:
        with self._slot_freed:
            while not (lane := self._least_loaded()).free:
                self._slot_freed.wait()
        return lane


def _span(step: Step | str, start: float, end: float, frames: int, device: int) -> Span:
    if isinstance(step, str):
        return Span(step, step, start, end, frames, device)
    kernel, flops = (step.kernel, step.flops) if isinstance(step, Launch) else (type(step).__name__.lower(), 0)
    return Span("kernels", step.label, start, end, frames, device, kernel, flops)
