"""The one function that streams a source through a pipeline to a sink, for `run`, `sweep`, `serve` and `Pipeline`."""

import time
from collections.abc import Callable
from typing import NamedTuple

from runner.compute.clock import TimedStep
from runner.compute.plan import Launch, Plan, Step
from runner.engine.batcher import Batch, Batcher
from runner.engine.device_queue import DeviceQueue
from runner.frames.frames import Frames, FramesOrRecord
from runner.frames.sinks.sink import Sink
from runner.frames.sources.source import Source
from runner.frames.spec import FrameSpec
from runner.process.drain import Drain
from runner.process.progress import Progress
from runner.report.spans import Span
from runner.task.planner import Planner
from runner.task.task import Task


class BatchTiming(NamedTuple):
    """How one batch went, for `--trace` and for a sweep's measurements."""

    spans: list[Span]  # In the order of its steps, with writing last.
    plan: Plan
    depth: int  # Of the device that ran it.
    slots: int  # How many batches all the devices together can have in flight.


def stream(
    task: Task,
    source: Source,
    sink: Sink,
    progress: Progress,
    *,
    prepare_for: FrameSpec | None = None,
    drain: Drain | None = None,
    on_batch: Callable[[BatchTiming], None] | None = None,
) -> None:
    """Runs every frame of `source` through the task's stages on its devices, and writes the results to `sink`.

    Another thread reads and submits batches while this one takes them out in the same order, so reading, transfers,
    kernels and writing overlap. Kernels for frames like `prepare_for` are built before the clock starts. Once `drain`
    is requested, the batches in flight are written and Drained is raised.
    """
    stages, keys = task.executor.stages, task.executor.keys
    host_stage = stages.start_on_host()
    planners = (Planner(stages, keys, device, source.total, source.may_vary) for device in task.assignment.devices)
    queues = [DeviceQueue(planner, progress.tick) for planner in planners]
    if prepare_for:
        for queue in queues:
            queue.prepare(prepare_for)
            progress.tick()
    sink.start()
    progress.start()
    for batch in Batcher(source, queues, progress, drain or Drain()).submitted():
        progress.launches_done = batch.slot.launches_done
        timeline: list[TimedStep] = []
        times = batch.queue.device.wait(batch.slot, timeline if on_batch else None)
        writing_began = time.monotonic()
        for step, seconds in times._asdict().items():
            progress.busy[step] += seconds / len(queues)
        batch.queue.seconds_a_frame = max(times) / batch.count
        _write(batch, host_stage, sink, progress)
        if on_batch:
            on_batch(_timing_of(batch, timeline, writing_began, queues))
        progress.launches_done = None


def _write(batch: Batch, host_stage: Callable[[Frames], FramesOrRecord] | None, sink: Sink, progress: Progress) -> None:
    spec, count = batch.plan.output_spec, batch.count
    rows = batch.slot.output.host[: count * spec.nbytes].reshape(count, -1)
    for origin in batch.origins:
        frames, rows = Frames(origin, spec, rows[: origin.count]), rows[origin.count :]
        if host_stage is None:
            sink.write(frames)
            continue
        for index in range(origin.count):
            with progress.spending("compute"):
                item = host_stage(frames.part(index))
            sink.write(item)


def _timing_of(batch: Batch, timeline: list[TimedStep], writing_began: float, queues: list[DeviceQueue]) -> BatchTiming:
    count, device = batch.count, queues.index(batch.queue)
    spans = [Span("read", "read", *times, count) for times in batch.read_times]
    spans += [_device_span(*step, count, device) for step in timeline]
    spans.append(Span("write", "write", writing_began, time.monotonic(), count))
    return BatchTiming(spans, batch.plan, batch.queue.planner.depth, sum(len(each.device.slots) for each in queues))


def _device_span(step: Step | str, start: float, end: float, frames: int, device: int) -> Span:
    if isinstance(step, str):
        return Span(step, step, start, end, frames, device)
    kernel, flops = (step.kernel, step.flops) if isinstance(step, Launch) else (type(step).__name__.lower(), 0)
    return Span("kernels", step.label, start, end, frames, device, kernel, flops)
