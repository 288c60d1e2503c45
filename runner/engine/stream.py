"""The one function that streams a source through a pipeline to a sink, for `run`, `sweep`, `serve` and `Pipeline`."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from queue import SimpleQueue
from typing import NamedTuple

from runner.compute.plan import Plan
from runner.engine.batch import Batch, FrameState
from runner.engine.batcher import Batcher
from runner.engine.device_queue import DeviceQueue
from runner.engine.sections import SectionRunner
from runner.frames.results import FrameResults, Item
from runner.frames.sinks.sink import Sink
from runner.frames.sources.pools.decoder_choice import DecoderChoice, host_note
from runner.frames.sources.pools.device_decoder import DecoderFailed
from runner.frames.sources.source import Source
from runner.frames.spec import FrameSpec
from runner.process.drain import Drain
from runner.process.progress import Progress
from runner.report.spans import Span
from runner.stages.core.pipeline import Stages
from runner.stages.core.regions import RegionStage
from runner.task.decoding import stays_on_device, why_host_decodes
from runner.task.planner import Planner
from runner.task.task import Task


class BatchTiming(NamedTuple):
    """How one batch went, for `--trace` and for a sweep's measurements."""

    spans: list[Span]  # In the order of its steps, with writing last.
    host_seconds: Mapping[str, float]  # The time of each of the last section's host stages, which is part of writing.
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
    state: Mapping[str, bytes] | None = None,
    drain: Drain | None = None,
    on_batch: Callable[[BatchTiming], None] | None = None,
) -> None:
    """Runs every frame of `source` through the task's stages on its devices, and writes the results to `sink`.

    One thread reads and submits batches, and each section of the pipeline has a thread that takes them on in the same
    order. That of the last section is the caller's. So reading, transfers, kernels, host stages and writing overlap.

    Kernels for frames like `prepare_for` are built before the clock starts. `state` is one that the sink took in an
    earlier run. Once `drain` is requested, the batches in flight are written and Drained is raised.
    """
    stages, keys, devices = task.executor.stages_for(prepare_for), task.executor.keys, task.assignment.devices
    with closing(SectionRunner(stages, progress, len(devices), is_timed=on_batch is not None)) as runner:
        runner.resume(state or {})
        planners = (Planner.for_source(stages, keys, device, source) for device in devices)
        queues = [DeviceQueue(planner, progress.tick, number) for number, planner in enumerate(planners)]
        for queue in queues:
            queue.device.keeps_timeline = on_batch is not None
        cards = [queue.device for queue in queues if not queue.planner.device.uses_cpu_schedules]
        if source.lasting_memory is not None and cards:
            cards[0].pin(source.lasting_memory)  # A driver may not pin the same pages twice.
        if prepare_for:
            for queue in queues:
                queue.prepare(prepare_for)
                runner.prepare(queue, prepare_for)
                progress.tick()
            if queues[0].planner.keeps_photos_large(queues[0].plan_for(prepare_for)):
                source.save_memory()
        if why_host_decodes(source.jpeg_decoding, stages, devices) is None:
            _offer_decoder(source, queues[0], stages, progress)
        sink.start()
        progress.start()
        batcher = Batcher(source, queues, progress, drain or Drain())
        batches = _asking_for_state(batcher.submitted(), sink) if stages.keeps_state else batcher.submitted()
        *earlier, last = range(len(stages.sections))
        for section in earlier:
            batches = _advanced_on_a_thread(batches, runner, section)
        for batch in batches:
            runner.wait(batch)
            batch.queue.seconds_a_frame = batch.slowest_seconds / batch.count
            batch.queue.kernel_seconds = batch.kernel_seconds / batch.count
            writing_began = time.monotonic()
            for results in _results(batch, runner, last):
                sink.write(results)
            with progress.spending("write"):
                for wait in batch.pending_copies or ():
                    wait()
            if batch.states is not None:
                sink.take_state(batch.states)
            if stages.keeps_state:  # Checkpoints then wait for whole batches, so the last host stages count too.
                batch.queue.seconds_a_frame = max(batch.slowest_seconds, sum(batch.host_seconds.values())) / batch.count
            if on_batch:
                spans = [*batch.spans, Span("write", "write", writing_began, time.monotonic(), batch.count)]
                slots = sum(len(each.slots) for each in queues)
                on_batch(BatchTiming(spans, batch.host_seconds, batch.plan, batch.queue.planner.depth, slots))
            batcher.release(batch)


def _offer_decoder(source: Source, queue: DeviceQueue, stages: Stages, progress: Progress) -> None:
    """Builds the device's JPEG decoder for the source. If the driver cannot, the host decodes."""

    def note(text: str) -> None:
        progress.notes.setdefault("decoder", text)

    try:
        decoder = queue.device.jpeg_decoder()
    except DecoderFailed as problem:
        note(host_note(queue.planner.device.name, problem.message))
        return
    queue.takes_decoded = stays_on_device(stages)
    source.decode_with(DecoderChoice(decoder, source.jpeg_decoding == "device", lambda: queue.kernel_seconds, note))


def _asking_for_state(batches: Iterator[Batch], sink: Sink) -> Iterator[Batch]:
    for batch in batches:
        batch.states = {} if sink.wants_state() else None
        yield batch


def _advanced_on_a_thread(batches: Iterator[Batch], runner: SectionRunner, section: int) -> Iterator[Batch]:
    """Yields the batches with their next section submitted, and then raises whatever that or an earlier step raised."""
    advanced: SimpleQueue[Batch | BaseException | None] = SimpleQueue()

    def advance_all() -> None:
        try:
            for batch in batches:
                runner.advance(batch, section)
                advanced.put(batch)
            advanced.put(None)
        except BaseException as error:
            advanced.put(error)

    threading.Thread(target=advance_all, name=f"section {section}", daemon=True).start()
    while (batch := advanced.get()) is not None:
        if isinstance(batch, BaseException):
            raise batch
        yield batch


def _results(batch: Batch, runner: SectionRunner, section: int) -> Iterator[FrameResults]:
    """Yields the batch's results, for as many consecutive frames at a time as are ready together."""
    stages = runner.stages
    batch.host_seconds = {}  # An earlier section's times would remain if this one has no host stages.
    host_stages = [stages.nodes[abs(number)].stage for number in stages.sections[section].on_host]
    # The user's code may be slow, and an inner pipeline's images last only until the next is made.
    if any(stage.runs_user_code or isinstance(stage, RegionStage) for stage in host_stages):
        for frame in runner.run_on_host(batch, section):
            yield _of_frames(batch, stages, [frame])
        return
    if host_stages:
        deque(runner.run_on_host(batch, section), maxlen=0)
    if batch.frames is None:
        rows = itertools.accumulate((origin.count for origin in batch.origins), initial=0)
        for origin, row in zip(batch.origins, rows, strict=False):
            yield FrameResults(
                origin, {key: [batch.stored(value, origin, row)] for key, value in stages.delivered.items()}
            )
        return
    frames = iter(batch.frames)
    for origin in batch.origins:
        if origin.count == 1:  # A folder of photos has an origin for each frame, and grouping those is slow.
            yield _of_frames(batch, stages, [next(frames)])
            continue
        for _, alike in itertools.groupby(itertools.islice(frames, origin.count), lambda frame: frame.is_dropped):
            yield _of_frames(batch, stages, list(alike))


def _of_frames(batch: Batch, stages: Stages, frames: list[FrameState]) -> FrameResults:
    """Returns the results of consecutive frames of one file, of which all or none were dropped."""
    first = frames[0]
    origin = first.origin.part(0, len(frames)) if frames[1:] else first.origin
    values: dict[int, list[Item]] = {}
    for key, value in () if first.is_dropped else stages.delivered.items():
        is_stored = value in stages.stored
        values[key] = [batch.stored(value, origin, first.row)] if is_stored else [each.items[value] for each in frames]
    return FrameResults(origin, values)
