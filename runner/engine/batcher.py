"""Reads a source into batches on a thread of its own, and submits them to the devices."""

import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

from runner.compute import ragged
from runner.engine.batch import Batch
from runner.engine.device_queue import DeviceQueue
from runner.errors import JobError, RunnerError
from runner.frames.frames import Origin
from runner.frames.sources.source import Source
from runner.frames.spec import Array, FrameSpec
from runner.process.drain import Drain, Drained
from runner.process.progress import Progress
from runner.report.spans import Span
from runner.threads import ThreadPool

_LEAST_READ_SECONDS = 20e-6  # Shorter waits are left out of a trace.


class Batcher:
    """Gives each batch of a source to the device that would finish it soonest. `stream` iterates over `submitted`."""

    def __init__(self, source: Source, queues: Sequence[DeviceQueue], progress: Progress, drain: Drain) -> None:
        self._source, self._queues, self._progress, self._drain = source, queues, progress, drain
        self._submitted: SimpleQueue[Batch | BaseException | None] = SimpleQueue()
        self._slot_freed = threading.Condition()
        self._read_times: list[tuple[float, float]] = []  # Since the last batch was begun.
        self._filling, self._in_flight = deque[Batch](), deque[Batch]()
        self._submitter, self._has_failed = ThreadPool("submit", 1), False
        progress.launches_done = self._launches_done

    def submitted(self) -> Iterator[Batch]:
        """Yields the batches in input order, and raises what reading raised. Each must be passed to `release`."""
        submitted = self._submitted
        self._drain.on_request(lambda: submitted.put(Drained()))  # The reading thread may be blocked on a pipe.
        threading.Thread(target=self._run_thread, name="read", daemon=True).start()
        while (batch := submitted.get()) is not None:
            if isinstance(batch, BaseException):
                raise batch
            yield batch

    def release(self, batch: Batch) -> None:
        """Frees the slot of the oldest batch, which has been written."""
        self._in_flight.popleft()
        with self._slot_freed:
            batch.queue.free.append(batch.slot)
            self._slot_freed.notify()

    def _launches_done(self) -> int | None:
        with suppress(IndexError):
            return self._in_flight[0].slot.launches_done()
        return None

    def _run_thread(self) -> None:
        ending: BaseException | None = None
        try:
            while not self._has_failed and (spec := self._next_spec()):
                queue = self._wait_for_a_slot()
                self._drain.check()
                self._filling.append(batch := self._begin(queue, spec))
                # Later batches begin before this one's reads have ended, so that the threads that read stay busy.
                if batch.pending_reads or len(self._filling) > 1:
                    self._submitter.run(self._submit_oldest)
                else:
                    self._submit_oldest()
        except BaseException as error:
            ending = error
        self._submitter.run(partial(self._submitted.put, ending))
        self._submitter.close()

    def _least_loaded(self) -> DeviceQueue:
        return min(self._queues, key=lambda each: each.load)

    def _wait_for_a_slot(self) -> DeviceQueue:
        with self._slot_freed:
            while not (queue := self._least_loaded()).free:
                self._slot_freed.wait()
        return queue

    def _next_spec(self) -> FrameSpec | None:
        began, spec = time.monotonic(), self._peek()
        self._record_read_time(began)
        return spec

    def _begin(self, queue: DeviceQueue, spec: FrameSpec) -> Batch:
        """Takes a free slot, and starts to read frames into it."""
        began, slot = time.monotonic(), queue.free.popleft()
        try:
            batch = Batch(queue, slot, queue.plan_for(spec), pending_copies=[])
            with self._progress.spending("read"):
                try:
                    (self._fill_ragged if batch.plan.geometry_of else self._fill)(batch, spec)
                except RunnerError:
                    _finish_reads(batch)  # An earlier file may be bad too, and the first is the one to name.
                    raise
        except JobError as error:
            raise JobError(f"{error.message} (for {self._source.name})", error.place) from None
        times, self._read_times = [*self._read_times, (began, time.monotonic())], []
        batch.spans = [Span("read", "read", *each, batch.count) for each in times]
        return batch

    def _submit_oldest(self) -> None:
        batch, began = self._filling[0], time.monotonic()
        try:
            if batch.pending_reads:
                with self._progress.spending("read"):
                    _finish_reads(batch)
                batch.spans.append(Span("read", "read", began, time.monotonic(), batch.count))
            if not self._has_failed:
                batch.queue.device.submit(batch.slot, batch.plan, batch.count, batch.nbytes)
                self._in_flight.append(batch)
                self._submitted.put(batch)
        except BaseException as error:
            self._has_failed = True
            self._submitted.put(error)
        self._filling.popleft()

    def _fill(self, batch: Batch, spec: FrameSpec) -> None:
        """Fills a batch with frames of one spec. The device reads them from the source's own memory where it can."""
        queue, plan, origins = batch.queue, batch.plan, batch.origins
        queue.device.reserve(batch.slot, plan)
        count = queue.frames_to_take(plan)
        if queue.device.takes_frames_in_place and plan.reads_in_place and (mapped := self._source.map(count)):
            batch.origins, batch.slot.in_place = [mapped[0]], mapped[1]
            return
        rows = batch.slot.input.host[: count * plan.input.pitch].reshape(count, -1)
        while True:
            offset = (count - len(rows)) * spec.nbytes
            if queue.takes_decoded and (decoded := self._source.take_on_device()):
                origin = decoded[0]
                batch.slot.add_decoded(decoded[1], offset, spec.nbytes)
            else:
                origin = self._read(batch, rows)
                batch.nbytes = offset + origin.count * spec.nbytes
            if origins and (extended := origins[-1].extended(origin)):
                origins[-1] = extended
            else:
                origins.append(origin)
            rows = rows[origin.count :]
            following = self._peek_if_ready() if len(rows) else None
            if following != plan.input_spec or following.playback != plan.input_spec.playback:
                return

    def _fill_ragged(self, batch: Batch, first: FrameSpec) -> None:
        """Fills a batch with frames of different sizes, for a plan that reads each frame's size from a table."""
        queue, plan = batch.queue, batch.plan
        assert plan.geometry_of is not None
        last, geometry = first, plan.geometry_of(first)
        queue.device.reserve(batch.slot, plan, ragged.bytes_needed(geometry, first.nbytes, plan.batch))
        packed = ragged.RaggedBatch(batch.slot.input.host, queue.frames_to_take(plan))
        spec: FrameSpec | None = first
        pictures = []
        while spec and (spec is last or queue.planner.plan_for(spec) is plan):
            last, geometry = spec, geometry if spec is last else plan.geometry_of(spec)
            if not packed.has_room(geometry, spec.nbytes):
                break
            if queue.takes_decoded and (decoded := self._source.take_on_device()):
                packed.place_on_device(geometry, spec.nbytes)
                batch.origins.append(decoded[0])
                pictures.append((decoded[1], spec.nbytes))
            else:
                batch.origins.append(self._read(batch, packed.place(geometry, spec.nbytes)))
            spec = self._peek_if_ready()
        for (picture, nbytes), offset in zip(pictures, packed.finish(), strict=True):
            batch.slot.add_decoded(picture, offset, nbytes)
        batch.nbytes = packed.nbytes

    def _read(self, batch: Batch, rows: Array) -> Origin:
        with self._progress.spending("read", self._source.is_stream):
            origin, wait = self._source.read_later(rows)
        if wait:
            batch.pending_reads.append(wait)
        return origin

    def _peek(self) -> FrameSpec | None:
        with self._progress.spending("read", self._source.is_stream):
            return self._source.peek()

    def _peek_if_ready(self) -> FrameSpec | None:
        """Returns None rather than wait, so that a short batch is not held back for a live producer's next frame."""
        if not self._source.is_stream:
            return self._source.peek()
        return self._peek() if self._source.is_ready() else None

    def _record_read_time(self, began: float) -> None:
        if (now := time.monotonic()) - began > _LEAST_READ_SECONDS:
            self._read_times.append((began, now))


def _finish_reads(batch: Batch) -> None:
    while batch.pending_reads:
        batch.pending_reads.popleft()()
