"""Moves frames from a source, through the devices, to a receiver, with every step overlapping the others."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from runner.compute.clock import TimedStep
from runner.compute.plan import Launch, Step
from runner.engine.batcher import Batch, Batcher
from runner.engine.device_queue import DeviceQueue
from runner.executor.producer import Drained
from runner.frames.frames import Frames
from runner.frames.sources.source import Source
from runner.frames.spec import FrameSpec
from runner.process.progress import Progress
from runner.report.spans import Span
from runner.task.planner import Planner
from runner.task.task import Task


class Pump:
    """A thread reads and submits batches; the caller's thread takes them out, in the same order."""

    def __init__(self, source: Source, planners: Sequence[Planner], progress: Progress) -> None:
        self._batcher, self._progress = Batcher(source, progress), progress
        self._queues = [DeviceQueue(each, progress.tick) for each in planners]
        self._is_draining = False
        self._submitted: queue.SimpleQueue[Batch | BaseException | None] = queue.SimpleQueue()
        self._slot_freed = threading.Condition()
        self._oldest: Batch | None = None
        progress.in_flight = self._launches_done

    @classmethod
    def for_task(cls, task: Task, source: Source, progress: Progress) -> "Pump":
        stages, keys = task.executor.stages, task.executor.keys
        planners = [Planner(stages, keys, each, source.total, source.may_vary) for each in task.assignment.devices]
        return cls(source, planners, progress)

    def prepare(self, spec: FrameSpec) -> None:
        for device_queue in self._queues:
            while not self._fits(device_queue, spec):
                if not device_queue.planner.shrink(spec):
                    raise MemoryError
                device_queue.device.release()
            self._progress.tick()

    @property
    def slots(self) -> int:
        return sum(len(device_queue.device.slots) for device_queue in self._queues)

    def sizes(self) -> tuple[int, int, int]:
        """While a batch is coming out: its plan's `batch` and `depth`, and the bytes that those take on its device."""
        assert self._oldest is not None
        plan, depth = self._oldest.plan, self._oldest.device_queue.planner.depth
        return plan.batch, depth, sum(plan.allocations(depth))

    def drain(self) -> None:
        """From any thread: ends `run` once the batches in flight are out."""
        self._is_draining = True
        self._submitted.put(Drained())

    def run(self, receive: Callable[[Frames], None], on_spans: Callable[[list[Span]], None] | None = None) -> None:
        """`on_spans` gets those of each batch, in the order of its steps."""
        self._progress.start()
        threading.Thread(target=self._read_all, name="read", daemon=True).start()
        while (batch := self._submitted.get()) is not None:
            if isinstance(batch, BaseException):
                raise batch
            self._oldest = batch
            self._take_out(batch, receive, on_spans)
            self._oldest = None
            with self._slot_freed:
                batch.device_queue.free.append(batch.slot)
                self._slot_freed.notify()

    def _fits(self, device_queue: DeviceQueue, spec: FrameSpec) -> bool:
        with suppress(MemoryError):
            device_queue.device.prepare(device_queue.plan_for(spec))
            return True
        return False

    def _take_out(
        self, batch: Batch, receive: Callable[[Frames], None], on_spans: Callable[[list[Span]], None] | None
    ) -> None:
        timeline: list[TimedStep] = []
        times, spec = batch.device_queue.device.wait(batch.slot, timeline if on_spans else None), batch.plan.output_spec
        began = time.monotonic()
        for step, seconds in times._asdict().items():
            self._progress.busy[step] += seconds / len(self._queues)
        count = batch.count
        batch.device_queue.seconds_a_frame = max(times) / count
        rows = batch.slot.output.host[: count * spec.nbytes].reshape(count, -1)
        for origin in batch.origins:
            receive(Frames(origin, spec, rows[: origin.count]))
            rows = rows[origin.count :]
        if on_spans:
            reads = (Span("read", "read", *times, count) for times in batch.reading)
            on_device = (_span(*each, count, self._queues.index(batch.device_queue)) for each in timeline)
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
                self._submitted.put(self._batcher.submit(batch))
                filling.extend(later)

        try:
            while spec := self._batcher.next_spec():
                if not (device_queue := self._least_loaded()).free:
                    submit()
                    device_queue = self._free_lane()
                if self._is_draining:
                    raise Drained
                filling.append(self._batcher.begin(device_queue, spec))
                submit(leaving=1 if filling[-1].waits else 0)
        finally:
            submit()

    def _least_loaded(self) -> DeviceQueue:
        return min(self._queues, key=lambda each: each.load)

    def _free_lane(self) -> DeviceQueue:
        with self._slot_freed:
            while not (device_queue := self._least_loaded()).free:
                self._slot_freed.wait()
        return device_queue


def _span(step: Step | str, start: float, end: float, frames: int, device: int) -> Span:
    if isinstance(step, str):
        return Span(step, step, start, end, frames, device)
    kernel, flops = (step.kernel, step.flops) if isinstance(step, Launch) else (type(step).__name__.lower(), 0)
    return Span("kernels", step.label, start, end, frames, device, kernel, flops)
