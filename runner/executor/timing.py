"""The life of an executor in a timed run. It streams without end, and measures one stretch of that."""

import resource
import socket
import time
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from runner.engine.host_stage import through_host_stage
from runner.engine.stream import Pump
from runner.errors import RunnerError
from runner.executor.main import explained, settle_in
from runner.frames.frames import Frames, FramesOrRecord
from runner.frames.sources.endless import Looped, Premade
from runner.frames.sources.sequence import FileSequence
from runner.process.parent import Ended, Parent
from runner.process.progress import Progress
from runner.report.spans import TRACKS, Span
from runner.result import ExecutorResult
from runner.sweep.local_backend import Warm
from runner.sweep.records import Sample
from runner.sweep.scratch import Scratch, stored_outputs
from runner.task.task import Task

_WARM_SECONDS = 0.25


def time_executor(parent: Parent, task: Task, seconds: float) -> None:
    """Sends Warm, and after the supervisor's word a Sample. It is a load for the others until it is killed."""
    progress, executor = settle_in(parent, task), task.executor
    try:
        with explained(task):
            files = FileSequence(executor.input, executor.keys.on_bad_input == "skip", on_progress=progress.tick)
            spec = files.peek()
            assert spec is not None
            premade = Premade(files, spec) if executor.input.pattern else None
            pump = Pump.for_task(task, premade or Looped(files), progress)
            receive = _receiver(task, progress)
            pump.prepare(spec)
            stopwatch = _Stopwatch(parent, task, progress, pump, seconds, premade.frames.nbytes if premade else 0)
            parent.on_word(stopwatch.go)
            pump.run(receive, stopwatch.count)
    except RunnerError as error:
        parent.send(Ended(ExecutorResult(executor.name, "error", str(error)), is_crash=False))


def _receiver(task: Task, progress: Progress) -> Callable[[Frames], None]:
    scratches = {name: Scratch(keys, task.options.node) for name, keys in stored_outputs(task.executor).items()}

    def write(item: FramesOrRecord) -> None:
        for name, scratch in scratches.items():
            with progress.spending("write"):
                scratch.write(item.named(name))
        progress.frames += item.origin.count

    return through_host_stage(task.executor.stages, progress, write)


class _Stopwatch:
    """It starts and stops as a batch comes out, so that the ring is as full at both ends."""

    def __init__(
        self, parent: Parent, task: Task, progress: Progress, pump: Pump, seconds: float, spared_bytes: int
    ) -> None:
        self._parent, self._task, self._progress, self._pump = parent, task, progress, pump
        self._seconds, self._spared_bytes = seconds, spared_bytes
        self._cold_batches, self._warm_at = pump.slots + 1, time.monotonic() + _WARM_SECONDS
        self._state = "cold"
        self._began = self._writing_before = 0.0
        self._times = defaultdict[tuple[str, str, str, int], float](float)
        self._latencies = Counter[float]()  # With the frames that had each.

    def go(self) -> None:
        self._state = "ready"

    def count(self, spans: list[Span]) -> None:
        now, frames = spans[-1].end, spans[-1].frames
        self._cold_batches -= 1
        if self._state == "cold" and self._cold_batches <= 0 and now > self._warm_at:
            self._state = "warm"
            self._parent.send(Warm())
        elif self._state == "ready":
            self._state, self._began, self._writing_before = "timing", now, self._progress.busy["write"]
        elif self._state == "timing":
            for span in spans:
                self._times[span.track, span.name, span.kernel, span.flops] += span.end - span.start
            self._latencies[float(f"{now - max(span.start for span in spans if span.track == 'read'):.4g}")] += frames
            if now - self._began >= self._seconds:
                self._state = "done"
                self._parent.send(self._sample(now - self._began))

    def _sample(self, seconds: float) -> Sample:
        frames, devices, on_host = (
            self._latencies.total(),
            self._task.assignment.devices,
            self._task.executor.stages.on_host,
        )
        by_track: dict[str, dict[str, float]] = {track: {} for track in TRACKS}
        launches = []
        for (track, name, kernel, flops), spent in self._times.items():
            stage, share = name.partition(": ")[0], spent / frames / (1 if track in ("read", "write") else len(devices))
            by_track[track][stage] = by_track[track].get(stage, 0) + share
            if track == "kernels":
                launches.append({"label": name, "kernel": kernel, "seconds": spent / frames, "flops": flops})
        if on_host:
            writing = (self._progress.busy["write"] - self._writing_before) / frames
            by_track["write"] = {on_host.label: max(by_track["write"]["write"] - writing, 0), "write": writing}
        # The steps of one track take turns, and the tracks overlap.
        slowest = max(by_track.values(), key=lambda steps: sum(steps.values()))
        p50, p99 = np.quantile(
            list(self._latencies), (0.5, 0.99), weights=list(self._latencies.values()), method="inverted_cdf"
        )
        batch, depth, device_memory = self._pump.sizes()
        return Sample(
            fps=frames / seconds,
            frames=frames,
            seconds=seconds,
            batch=batch,
            depth=depth,
            latency_p50=float(p50),
            latency_p99=float(p99),
            peak_memory=_peak_memory() - self._spared_bytes,
            device_memory=device_memory,
            steps={stage: spent for steps in by_track.values() for stage, spent in steps.items()},
            launches=launches,
            limit=max(slowest, key=slowest.__getitem__),
            host=socket.gethostname(),
        )


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
