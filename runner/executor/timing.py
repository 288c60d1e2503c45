"""The entry point of an executor in a sweep's timed run, which streams without end and measures an interval of that."""

import resource
import socket
import time
from collections import Counter, defaultdict

import numpy as np

from runner.engine.stream import BatchTiming, stream
from runner.executor.main import errors_explained, set_up_process
from runner.frames.results import FrameResults
from runner.frames.sinks.sink import Sink
from runner.frames.sources.endless import LoopedSource, PregeneratedSource
from runner.frames.sources.sequence import FileSequence
from runner.process.messages import ExecutorCommand, Measured, WarmedUp
from runner.process.parent import Parent
from runner.process.progress import Progress
from runner.report.sample import Sample
from runner.report.spans import TRACKS
from runner.sweep.scratch import Scratch, stored_outputs
from runner.task.task import Task

_WARM_SECONDS = 0.25


def time_executor(parent: Parent, task: Task, seconds: float) -> None:
    """Sends WarmedUp, and Measured `seconds` after START_TIMING. It streams until it is killed, so it never returns."""
    progress, executor = set_up_process(parent, task), task.executor
    with errors_explained(task):
        files = FileSequence(executor.input, executor.skips_bad_input, on_progress=progress.tick)
        spec = files.peek()
        assert spec is not None
        pregenerated = PregeneratedSource(files, spec) if executor.input.pattern else None
        sink = _TimingSink(parent, task, progress, seconds, pregenerated.frames.nbytes if pregenerated else 0)
        stream(task, pregenerated or LoopedSource(files), sink, progress, prepare_for=spec, on_batch=sink.add_batch)


class _TimingSink(Sink):
    """Writes to scratch files, and measures. It starts and stops as a batch ends, with equally many in flight."""

    def __init__(self, parent: Parent, task: Task, progress: Progress, seconds: float, pattern_bytes: int) -> None:
        """`pattern_bytes` is the memory of frames that were generated beforehand, which a real run would not use."""
        self._parent, self._task, self._progress = parent, task, progress
        self._seconds, self._pattern_bytes = seconds, pattern_bytes
        outputs = stored_outputs(task.executor)
        self._scratches = [(config, Scratch(keys, config.options, task.options.node)) for config, keys in outputs]
        self._state, self._batches = "cold", 0  # The state goes on to "warm", "ready", "timing" and "done".
        self._warm_at = self._began = 0.0
        self._host_seconds = Counter[str]()
        self._times = defaultdict[tuple[str, str, str, int], float](float)  # By track, name, kernel and FLOPs.
        self._latencies = Counter[float]()  # The number of frames that had each latency.

    def start(self) -> None:
        self._warm_at = time.monotonic() + _WARM_SECONDS
        self._parent.on_command(ExecutorCommand.START_TIMING, self._get_ready)

    def write(self, results: FrameResults) -> None:
        for config, scratch in self._scratches:
            with self._progress.spending("write"):
                for item in config.items_to_write(results):
                    scratch.write(item)
        self._progress.frames += results.origin.count

    def add_batch(self, timing: BatchTiming) -> None:
        spans = timing.spans
        now, frames = spans[-1].end, spans[-1].frames
        self._batches += 1
        if self._state == "cold" and self._batches > timing.slots and now > self._warm_at:
            self._state = "warm"
            self._parent.send(WarmedUp())
        elif self._state == "ready":
            self._state, self._began = "timing", now
        elif self._state == "timing":
            self._host_seconds.update(timing.host_seconds)
            for span in spans:
                self._times[span.track, span.name, span.kernel, span.flops] += span.end - span.start
            self._latencies[float(f"{now - max(span.start for span in spans if span.track == 'read'):.4g}")] += frames
            if now - self._began >= self._seconds:
                self._state = "done"
                self._parent.send(Measured(self._sample(now - self._began, timing)))

    def _get_ready(self) -> None:
        self._state = "ready"

    def _sample(self, seconds: float, last: BatchTiming) -> Sample:
        frames, devices = self._latencies.total(), self._task.assignment.devices
        by_track: dict[str, dict[str, float]] = {track: {} for track in TRACKS}
        launches = []
        for (track, name, kernel, flops), spent in self._times.items():
            stage = name.partition(": ")[0]
            share = spent / frames / (1 if track in ("read", "host", "write") else len(devices))
            by_track[track][stage] = by_track[track].get(stage, 0) + share
            if track == "kernels":
                launches.append({"label": name, "kernel": kernel, "seconds": spent / frames, "flops": flops})
        if on_host := {label: spent / frames for label, spent in self._host_seconds.items()}:
            by_track["write"] = on_host | {"write": max(by_track["write"]["write"] - sum(on_host.values()), 0)}
        # The steps of one track take turns, and the tracks overlap.
        slowest = max(by_track.values(), key=lambda steps: sum(steps.values()))
        p50, p99 = np.quantile(
            list(self._latencies), (0.5, 0.99), weights=list(self._latencies.values()), method="inverted_cdf"
        )
        return Sample(
            fps=frames / seconds,
            frames=frames,
            seconds=seconds,
            batch=last.plan.batch,
            depth=last.depth,
            latency_p50=float(p50),
            latency_p99=float(p99),
            peak_memory=_peak_memory() - self._pattern_bytes,
            device_memory=sum(last.plan.allocations(last.depth)),
            steps={stage: spent for steps in by_track.values() for stage, spent in steps.items()},
            launches=launches,
            limit=max(slowest, key=slowest.__getitem__),
            host=socket.gethostname(),
        )


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
