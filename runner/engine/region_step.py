"""Runs `each_box` and `tiles`: cuts regions on the device, and takes them through the inner pipeline in batches."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from runner.compute.plan import Plan
from runner.engine.batch import Batch, FrameState
from runner.engine.device_queue import DeviceQueue
from runner.engine.host_step import NodeStep
from runner.frames.frames import Origin, Record
from runner.frames.results import Item
from runner.frames.spec import Array, FrameSpec
from runner.rounding import ceil_div
from runner.stages.core.cut import fill_tables
from runner.stages.core.host import HostFrame
from runner.stages.core.pipeline import Stages
from runner.stages.core.regions import RegionStage

if TYPE_CHECKING:
    from runner.engine.sections import SectionRunner


class _FrameRegions(NamedTuple):
    given: HostFrame
    edges: Array


class _Cuts(NamedTuple):
    """The regions of one inner batch: for each its frame's origin and row in the outer batch, and its edges."""

    outer: Batch
    plan: Plan
    origins: list[Origin]
    rows: Array
    edges: Array


class _InnerQueue:
    """The inner batches of one device, in order. They take its few slots as those become free, on either thread."""

    def __init__(self, queue: DeviceQueue, submit: Callable[[DeviceQueue, _Cuts], Batch]) -> None:
        self.queue, self._submit, self._lock = queue, submit, threading.Lock()
        self._waiting, self._in_flight = deque[_Cuts](), deque[Batch]()

    def plan_for(self, spec: FrameSpec) -> Plan:
        with self._lock:  # It may give up free slots.
            return self.queue.plan_for(spec)

    def add(self, cuts: Iterable[_Cuts]) -> None:
        with self._lock:
            self._waiting.extend(cuts)
            while self._waiting and self.queue.free:
                self._in_flight.append(self._submit(self.queue, self._waiting.popleft()))

    @contextmanager
    def oldest(self) -> Iterator[Batch]:
        """Yields the oldest batch in flight, and then gives its slot to the next."""
        batch = self._in_flight.popleft()
        yield batch
        self.queue.free.append(batch.slot)
        self.add(())


class RegionStep(NodeStep):
    """The step of an `each_box` or a `tiles`. It has only a few batches of regions at a time, which bounds its memory.

    The previous section's thread calls `begin`, so the device works on one batch's regions while `run` gathers the
    results of the batch before.
    """

    def __init__(self, stages: Stages, number: int, new_runner: Callable[[Stages], "SectionRunner"]) -> None:
        super().__init__(stages, number)
        assert isinstance(self.node.stage, RegionStage)
        self._stage, self._runner = self.node.stage, new_runner(self.node.stage.inner)
        self._queues: dict[DeviceQueue, _InnerQueue] = {}  # By the outer pipeline's queue on the same device.
        self._begun: dict[Batch, dict[FrameState, _FrameRegions]] = {}

    def prepare(self, outer: DeviceQueue, spec: FrameSpec) -> None:
        """Builds and allocates for the regions of input frames of `spec`."""
        region, queue = self._stage.region_spec(self._inputs_for(spec).spec), self._queue_on(outer).queue
        queue.prepare(region)
        self._runner.prepare(queue, region)

    def begin(self, batch: Batch, frames: list[FrameState]) -> None:
        """Finds the regions of the frames that have not been dropped, and queues them for the device."""
        found = self._begun[batch] = {}
        for frame in frames:
            # The input stays on the device, so the stage gets only an empty record in its place.
            given = self._host_frame(batch, frame, Record(frame.origin, {}))
            found[frame] = _FrameRegions(given, self._stage.regions(self._inputs_for(frame.origin.spec), given.others))
        inner, region = self._queue_on(batch.queue), self._stage.region_spec(batch.plan.values[self.node.given][1])
        inner.add(_in_batches(batch, found, region, inner.plan_for(region)))

    def run(self, batch: Batch, frames: Iterator[FrameState]) -> Iterator[FrameState]:
        found = self._begun.pop(batch)
        results = self._results(batch, sum(len(each.edges) for each in found.values()))
        for frame in frames:
            if frame in found:
                (given, edges), inputs = found[frame], self._inputs_for(frame.origin.spec)
                self._keep(frame, given, self._stage.gather(inputs, given, edges, islice(results, len(edges))))
            yield frame
        deque(results, maxlen=0)  # This frees the last inner batch's slot.

    def close(self) -> None:
        self._runner.close()

    def _queue_on(self, outer: DeviceQueue) -> _InnerQueue:
        if outer not in self._queues:
            self._queues[outer] = _InnerQueue(outer.for_inner(self._stage), self._submit)
        return self._queues[outer]

    def _submit(self, queue: DeviceQueue, cuts: _Cuts) -> Batch:
        (buffer, spec), region = cuts.outer.plan.values[self.node.given], cuts.origins[0].spec
        plan, memory = cuts.plan, queue.device.device_memory(cuts.outer.slot, buffer)
        batch = Batch(queue, queue.free.popleft(), plan, cuts.origins, outer=memory)
        queue.device.reserve(batch.slot, plan)
        tables = batch.slot.rows(plan.input, len(cuts.rows))
        fill_tables(tables, self._stage.raster(spec), self._stage.raster(region), cuts.rows, cuts.edges)
        queue.device.submit(batch.slot, plan, len(cuts.rows), outer=memory)
        return batch

    def _results(self, batch: Batch, count: int) -> Iterator[Item | None]:
        """Yields the inner pipeline's result for each of the batch's `count` regions, in order."""
        last = self._stage.inner.last
        while count:
            with self._queues[batch.queue].oldest() as done:
                for frame in self._runner.frames_of(done):
                    yield None if frame.is_dropped else done.item(last, frame)
            kernels = (span for span in done.spans if span.track == "kernels")
            batch.spans += [span._replace(name=f"{self.label}: {span.name}") for span in kernels]
            count -= done.count


def _in_batches(outer: Batch, found: dict[FrameState, _FrameRegions], spec: FrameSpec, plan: Plan) -> Iterator[_Cuts]:
    """Yields the regions in as few batches as the plan allows, of even size."""
    counts = [len(each.edges) for each in found.values()]
    if not (total := sum(counts)):
        return
    origins = [replace(frame.origin, spec=spec) for frame in found]
    owners, edges = np.repeat(np.arange(len(found)), counts), np.concatenate([each.edges for each in found.values()])
    rows = np.array([frame.row for frame in found])[owners]
    size = ceil_div(total, ceil_div(total, plan.batch))  # The batches are as few as possible, and about equal.
    for start in range(0, total, size):
        part = slice(start, start + size)
        yield _Cuts(outer, plan, [origins[owner] for owner in owners[part].tolist()], rows[part], edges[part])
