"""The life of an executor in a timed run. It streams without end, and measures one stretch of that."""

import resource
import socket
import time
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from runner.errors import RunnerError
from runner.execution.executor import explained, settle_in
from runner.execution.host_stage import through_host_stage
from runner.execution.link import Ended, Link
from runner.execution.pulse import Pulse
from runner.execution.pump import Pump
from runner.execution.task import Task
from runner.frames.frames import Frames, Product
from runner.frames.sources.endless import Looped, Premade
from runner.frames.sources.sequence import FileSequence
from runner.report.spans import TRACKS, Span
from runner.result import ExecutorResult
from runner.sweep.bench import Warm
from runner.sweep.records import Sample
from runner.sweep.scratch import Scratch, stored_outputs

_WARM_SECONDS = 0.25


def time_executor(link: Link, task: Task, seconds: float) -> None:
    """Sends Warm, and after the supervisor's word a Sample. It is a load for the others until it is killed."""
    pulse, executor = settle_in(link, task), task.executor
    try:
        with explained(task):
            files = FileSequence(executor.input, executor.keys.on_bad_input == "skip", on_progress=pulse.tick)
            spec = files.peek()
            assert spec is not None
            premade = Premade(files, spec) if executor.input.pattern else None
            pump = Pump.for_task(task, premade or Looped(files), pulse)
            receive = _receiver(task, pulse)
            pump.prepare(spec)
            stopwatch = _Stopwatch(link, task, pulse, pump, seconds, premade.frames.nbytes if premade else 0)
            link.on_word(stopwatch.go)
            pump.run(receive, stopwatch.count)
    except RunnerError as error:
        link.send(Ended(ExecutorResult(executor.name, "error", str(error)), is_crash=False))


def _receiver(task: Task, pulse: Pulse) -> Callable[[Frames], None]:
    scratches = {name: Scratch(keys, task.options.node) for name, keys in stored_outputs(task.executor).items()}

    def write(product: Product) -> None:
        for name, scratch in scratches.items():
            with pulse.spending("write"):
                scratch.write(product.named(name))
        pulse.frames += product.origin.count

    return through_host_stage(task.executor.stages, pulse, write)


class _Stopwatch:
    """It starts and stops as a batch comes out, so that the ring is as full at both ends."""

    def __init__(self, link: Link, task: Task, pulse: Pulse, pump: Pump, seconds: float, spared_bytes: int) -> None:
        self._link, self._task, self._pulse, self._pump = link, task, pulse, pump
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
            self._link.send(Warm())
        elif self._state == "ready":
            self._state, self._began, self._writing_before = "timing", now, self._pulse.busy["write"]
        elif self._state == "timing":
            for span in spans:
                self._times[span.track, span.name, span.kernel, span.flops] += span.end - span.start
            self._latencies[float(f"{now - max(span.start for span in spans if span.track == 'read'):.4g}")] += frames
            if now - self._began >= self._seconds:
                self._state = "done"
                self._link.send(self._sample(now - self._began))

    def _sample(self, seconds: float) -> Sample:
        frames, devices, on_host = (
            self._latencies.total(),
            self._task.allotment.devices,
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
            writing = (self._pulse.busy["write"] - self._writing_before) / frames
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
