"""Intake: fills a lane's slots with batches from a source."""

import time
from dataclasses import dataclass, field

from runner.compute import ragged
from runner.compute.plan import Plan
from runner.compute.slot import Slot
from runner.engine.device_queue import DeviceQueue
from runner.errors import JobError
from runner.frames.frames import Origin
from runner.frames.sources.reader import Wait
from runner.frames.sources.source import Source
from runner.frames.spec import Array, FrameSpec
from runner.process.progress import Progress

_LEAST_SPAN = 20e-6
_MOST_WAITS = 32  # Each holds a file open.


@dataclass(eq=False)
class Batch:
    device_queue: DeviceQueue
    slot: Slot
    plan: Plan
    origins: list[Origin] = field(default_factory=list)
    nbytes: int = 0
    in_place: Array | None = None
    waits: list[Wait] = field(default_factory=list)
    reading: list[tuple[float, float]] = field(default_factory=list)

    @property
    def count(self) -> int:
        return sum(origin.count for origin in self.origins)


class Batcher:
    def __init__(self, source: Source, progress: Progress) -> None:
        self._source, self._progress = source, progress
        self._spans: list[tuple[float, float]] = []  # Of reading, since the last batch was begun.

    def next_spec(self) -> FrameSpec | None:
        began, spec = time.monotonic(), self._peek()
        self._note_since(began)
        return spec

    def begin(self, device_queue: DeviceQueue, spec: FrameSpec) -> Batch:
        """Takes a free slot. While the batch has `waits`, other threads are still filling that."""
        began, slot = time.monotonic(), device_queue.free.popleft()
        try:
            batch = Batch(device_queue, slot, device_queue.plan_for(spec))
            (self._fill_ragged if batch.plan.geometry_of else self._fill)(batch, spec)
        except JobError as error:
            raise JobError(f"{error.message} (for {self._source.name})", error.place) from None
        batch.reading, self._spans = [*self._spans, (began, time.monotonic())], []
        return batch

    def submit(self, batch: Batch) -> Batch:
        began = time.monotonic()
        self._await(batch)
        self._note_since(began)
        batch.device_queue.device.submit(batch.slot, batch.plan, batch.count, batch.nbytes, batch.in_place)
        return batch

    def _fill(self, batch: Batch, spec: FrameSpec) -> None:
        device_queue, plan, origins = batch.device_queue, batch.plan, batch.origins
        device_queue.device.reserve(batch.slot, plan)
        count = device_queue.frames_to_take(plan)
        if device_queue.device.device.uses_cpu_schedules and plan.reads_in_place:
            with self._progress.spending("read"):
                if mapped := self._source.map(count):
                    batch.origins, batch.in_place = [mapped[0]], mapped[1]
                    return
        rows = batch.slot.input.host[: count * plan.input.pitch].reshape(count, -1)
        while True:
            origin = self._read(batch, rows)
            if origins and (origins[-1].source, origins[-1].first + origins[-1].count) == (origin.source, origin.first):
                origins[-1] = origins[-1].part(0, origins[-1].count + origin.count)
            else:
                origins.append(origin)
            rows, batch.nbytes = rows[origin.count :], batch.nbytes + origin.count * spec.nbytes
            following = self._peek_if_ready() if len(rows) else None
            if following != plan.input_spec or following.playback != plan.input_spec.playback:
                return

    def _fill_ragged(self, batch: Batch, first: FrameSpec) -> None:
        device_queue, plan = batch.device_queue, batch.plan
        assert plan.geometry_of is not None
        last, geometry = first, plan.geometry_of(first)
        device_queue.device.reserve(batch.slot, plan, ragged.room_for(geometry, first.nbytes, plan.batch))
        packed = ragged.RaggedBatch(batch.slot.input.host, device_queue.frames_to_take(plan))
        spec: FrameSpec | None = first
        while spec and (spec is last or device_queue.planner.plan_for(spec) is plan):
            last, geometry = spec, geometry if spec is last else plan.geometry_of(spec)
            if (row := packed.place(geometry, spec.nbytes)) is None:
                break
            batch.origins.append(self._read(batch, row))
            spec = self._peek_if_ready()
        batch.nbytes = packed.nbytes

    def _read(self, batch: Batch, rows: Array) -> Origin:
        self._await(batch, leaving=_MOST_WAITS)
        with self._progress.spending("read", self._source.is_stream):
            origin, wait = self._source.read_later(rows)
        batch.waits += [wait] if wait else []
        return origin

    def _await(self, batch: Batch, leaving: int = 0) -> None:
        while len(batch.waits) > leaving:
            with self._progress.spending("read"):
                batch.waits.pop(0)()

    def _peek(self) -> FrameSpec | None:
        with self._progress.spending("read", self._source.is_stream):
            return self._source.peek()

    def _peek_if_ready(self) -> FrameSpec | None:
        """A short batch is not held back for frames that a live producer has yet to make."""
        return self._peek() if self._source.is_ready() else None

    def _note_since(self, began: float) -> None:
        if (now := time.monotonic()) - began > _LEAST_SPAN:
            self._spans.append((began, now))
