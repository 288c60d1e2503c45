"""Passes what a pipeline makes to each of an executor's sinks, and combines their verdicts."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from runner.checkpoint.checkpoints import Phase
from runner.frames.frame_log import FrameLog, FrameRange
from runner.frames.md5 import PendingMd5
from runner.frames.results import FrameResults
from runner.frames.sources.sequence import FileSequence
from runner.outputs.losses import Losses
from runner.outputs.resumable_sink import ResumableSink
from runner.result import ExecutorResult, GoldenResult
from runner.storage.state import State
from runner.storage.template import Template
from runner.task.task import Task


class SinkGroup:
    """An executor's sinks, with the log of the frames that they have had. An Attempt calls it.

    Its methods are those of ResumableSink, applied to every sink.
    """

    def __init__(self, task: Task, sinks: Sequence[ResumableSink]) -> None:
        self._sinks, self._logs_frames, self._frame_log = sinks, task.keeps_checkpoints, FrameLog()
        output = task.executor.output
        self._losses = Losses(bool(output and output.kind == "y4m"), bool(output and Template(output.path).is_single))

    def write(self, results: FrameResults) -> None:
        for items in results.values.values():
            self._losses.observe(items[0])  # type: ignore[arg-type]
        for sink in self._sinks:
            sink.write(results)
        if self._logs_frames:
            self._frame_log.add(results.origin)

    def finish(self, source: FileSequence, result: ExecutorResult) -> None:
        """Completes the files, and puts the worst of the sinks' verdicts in `result`."""
        verdicts = [sink.finish(source) for sink in self._sinks]
        worst = max(verdicts, key=lambda verdict: ("pass", "fail", "error").index(verdict.status))
        result.status, result.golden = worst.status, worst.golden and _combined(worst.golden, verdicts)
        prefix = "output '{}': " if verdicts[1:] else ""
        result.message = "\n".join(prefix.format(each.name) + each.message for each in verdicts if each.message)
        result.notes += [note for verdict in verdicts for note in verdict.notes] + self._losses.notes

    def publish(self, again: bool = False) -> None:
        for sink in self._sinks:
            sink.publish(again)

    def abandon(self, for_good: bool) -> None:
        for sink in self._sinks:
            sink.abandon(for_good)

    def snapshot(self) -> State:
        log, sinks = self._frame_log, {str(at): sink.snapshot() for at, sink in enumerate(self._sinks)}
        ranges = {"runs": log.completed.new_items(), "last_run": [log.last], "kept": log.kept}
        return {**ranges, "routes": sinks, "losses": self._losses.state()}

    def resume(self, state: State, phase: Phase) -> FrameLog:
        """Returns the log of the frames before the checkpoint. Raises StaleCheckpoint."""
        ranges = (FrameRange(*each) for each in itertools.chain(state["runs"], state["last_run"]))
        self._frame_log = log = FrameLog(ranges, state.get("kept", 0))
        log.completed.resume()
        if "losses" in state:  # Version 0.1 did not save them.
            self._losses.resume(state["losses"])
        for sink, saved in zip(self._sinks, state["routes"].values(), strict=True):
            sink.resume(saved, log, phase)
        return log

    def pending_md5s(self) -> list[PendingMd5]:
        return [each for sink in self._sinks for each in sink.pending_md5s(self._frame_log)]


def _combined(worst: GoldenResult, verdicts: list[ExecutorResult]) -> GoldenResult:
    """Returns the worst golden's result, with the largest error and the updated files of all the goldens."""
    goldens = [verdict.golden for verdict in verdicts if verdict.golden]
    errors = (golden.max_abs_error for golden in goldens if golden.max_abs_error is not None)
    updated = [path for each in goldens for path in each.updated]
    return replace(worst, max_abs_error=max(errors, default=None), updated=updated)
