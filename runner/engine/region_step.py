"""Runs `each_box` and `tiles`: cuts regions on the device, and takes them through the inner pipeline in batches."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from runner.engine.batch import Batch, FrameState
from runner.engine.device_queue import DeviceQueue
from runner.engine.host_step import NodeStep
from runner.frames.frames import Origin, Record
from runner.frames.results import Item
from runner.frames.spec import Array, FrameSpec
from runner.stages.core.cut import fill_tables
from runner.stages.core.pipeline import Stages
from runner.stages.core.regions import RegionStage

if TYPE_CHECKING:
    from runner.engine.sections import SectionRunner


class _FrameRegions(NamedTuple):
    frame: FrameState
    edges: Array


class RegionStep(NodeStep):
    """Only a few batches of regions exist at a time, so memory does not grow with the number of regions."""

    def __init__(self, stages: Stages, number: int, new_runner: Callable[[Stages], "SectionRunner"]) -> None:
        super().__init__(stages, number)
        assert isinstance(self.node.stage, RegionStage)
        self._stage, self._runner = self.node.stage, new_runner(self.node.stage.inner)
        self._queues: dict[DeviceQueue, DeviceQueue] = {}  # The inner pipeline's queue on each of the devices.

    def prepare(self, outer: DeviceQueue, spec: FrameSpec) -> None:
        """Builds and allocates for the regions of input frames of `spec`."""
        region = self._stage.region_spec(self._inputs_for(spec).spec)
        self._queue_on(outer).prepare(region)
        self._runner.prepare(self._queue_on(outer), region)

    def run(self, batch: Batch, frames: Iterator[FrameState]) -> Iterator[FrameState]:
        every = list(frames)
        # The input stays on the device, so the stage gets only an empty record in its place.
        given = {each: self._host_frame(batch, each, Record(each.origin, {})) for each in every if not each.is_dropped}
        edges = {each: self._stage.regions(self._inputs_for(each.origin.spec), given[each].others) for each in given}
        results = self._results(batch, [_FrameRegions(*each) for each in edges.items()])
        for frame in every:
            if frame in given:
                inputs, own = self._inputs_for(frame.origin.spec), islice(results, len(edges[frame]))
                self._keep(frame, given[frame], self._stage.gather(inputs, given[frame], edges[frame], own))
            yield frame
        deque(results, maxlen=0)  # This frees the last inner batch's slot.

    def close(self) -> None:
        self._runner.close()

    def _queue_on(self, outer: DeviceQueue) -> DeviceQueue:
        if outer not in self._queues:
            self._queues[outer] = outer.for_inner(self._stage)
        return self._queues[outer]

    def _results(self, batch: Batch, regions: list[_FrameRegions]) -> Iterator[Item | None]:
        """Yields the inner pipeline's result for each region in order. The next batches run meanwhile."""
        queue, in_flight = self._queue_on(batch.queue), deque[Batch]()
        (buffer, spec), inner = batch.plan.values[self.node.given], self._stage.inner
        frame_raster, region = self._stage.raster(spec), self._stage.region_spec(spec)
        plan, memory = queue.plan_for(region), queue.device.device_memory(batch.slot, buffer)

        def finish_oldest() -> Iterator[Item | None]:
            done = in_flight.popleft()
            for frame in self._runner.frames_of(done):
                yield None if frame.is_dropped else done.item(inner.last, frame)
            batch.spans += [
                span._replace(name=f"{self.label}: {span.name}") for span in done.spans if span.track == "kernels"
            ]
            queue.free.append(done.slot)

        for origins, rows, edges in _in_batches(regions, region, plan.batch):
            if not queue.free:
                yield from finish_oldest()
            in_flight.append(new := Batch(queue, queue.free.popleft(), plan, origins, outer=memory))
            queue.device.reserve(new.slot, plan)
            fill_tables(new.slot.rows(plan.input, len(rows)), frame_raster, self._stage.raster(region), rows, edges)
            queue.device.submit(new.slot, plan, len(rows), outer=memory)
        while in_flight:
            yield from finish_oldest()


def _in_batches(
    regions: list[_FrameRegions], spec: FrameSpec, size: int
) -> Iterator[tuple[list[Origin], Array, Array]]:
    """Yields the origins, the outer rows and the edges of up to `size` regions at a time, in batches of even size."""
    counts = [len(each.edges) for each in regions]
    if not (total := sum(counts)):
        return
    origins = [replace(each.frame.origin, spec=spec) for each in regions]
    owners, edges = np.repeat(np.arange(len(regions)), counts), np.concatenate([each.edges for each in regions])
    rows, size = np.array([each.frame.row for each in regions])[owners], -(-total // -(-total // size))
    for start in range(0, total, size):
        part = slice(start, start + size)
        yield [origins[owner] for owner in owners[part]], rows[part], edges[part]
