"""Passes what a pipeline makes to each of an executor's sinks, and combines their verdicts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from runner.checkpoint.checkpoints import Phase
from runner.errors import counted, shown
from runner.frames.frame_log import FrameLog
from runner.frames.md5 import PendingMd5
from runner.frames.results import FrameResults
from runner.frames.sources.sequence import FileSequence
from runner.job.model import ExecutorConfig
from runner.outputs.accuracy_sink import AccuracySink
from runner.outputs.losses import Losses
from runner.outputs.output_sink import OutputSink
from runner.outputs.resumable_sink import ResumableSink
from runner.process.progress import Progress
from runner.result import ExecutorResult, GoldenResult
from runner.storage.state import State
from runner.storage.template import failed_path
from runner.task.task import Task


def sinks_of(task: Task, progress: Progress, standard_output: int = 1, **written: Any) -> list[ResumableSink]:
    """Returns an OutputSink for each output, made with the keywords `written`, and then any AccuracySink."""
    executor = task.executor
    outputs = [OutputSink(each, task, progress, standard_output, **written) for each in executor.output_configs]
    return [*outputs, AccuracySink(executor.accuracy, task, progress)] if executor.accuracy else [*outputs]


class SinkGroup:
    """An executor's sinks, with the log of the frames that they have had. An Attempt calls it.

    Its methods are those of ResumableSink, applied to every sink.
    """

    def __init__(self, task: Task, sinks: Sequence[ResumableSink]) -> None:
        self._sinks, self._logs_frames, self._frame_log = sinks, task.keeps_checkpoints, FrameLog()
        self._losses, self._dropped = Losses(task.executor), 0
        for sink in () if _are_judged_apart(task.executor) else sinks:
            sink.follow_verdict(self._is_bad)

    def begin(self, source: FileSequence) -> None:
        for sink in self._sinks:
            sink.begin(source)

    def write(self, results: FrameResults) -> None:
        self._losses.observe(results)
        if results.is_dropped:
            self._dropped += results.origin.count
        for sink in self._sinks:
            sink.write(results)
        if self._logs_frames:
            self._frame_log.add(results.origin)

    @property
    def is_ready_for_checkpoint(self) -> bool:
        return all(writer.is_ready_for_checkpoint for sink in self._sinks for writer in sink.open_writers())

    def end_input(self, is_complete: bool) -> None:
        """Tells the writers that no more frames will come. A checkpoint may be waiting for them to know that."""
        for sink in self._sinks:
            for writer in sink.open_writers():
                writer.end_input(is_complete)

    def finish(self, source: FileSequence, result: ExecutorResult) -> None:
        """Completes the files, and puts the worst of the sinks' verdicts in `result`."""
        verdicts = [sink.finish(source) for sink in self._sinks]
        worst = max(verdicts, key=_severity)
        golden = max(verdicts, key=lambda verdict: (bool(verdict.golden), _severity(verdict))).golden
        result.status, result.golden = worst.status, golden and _combined(golden, verdicts)
        result.accuracy = verdicts[-1].accuracy
        lines = []
        for sink, verdict in zip(self._sinks, verdicts, strict=True):
            if verdict.message:
                lines.append(f"{sink.title}: {verdict.message}" if verdicts[1:] else verdict.message)
        for sink in self._sinks:  # The reasons come first, since JUnit's summary is the first line.
            if failed := sink.failed_files():
                more = f", and {counted(len(failed) - 1, 'more file')} likewise" if failed[1:] else ""
                lines.append(f"the output is kept as {shown(failed_path(failed[0]))}{more}")
        result.message, result.dropped = "\n".join(lines), self._dropped
        result.notes += [note for verdict in verdicts for note in verdict.notes] + self._losses.notes

    def publish(self, again: bool = False) -> None:
        for sink in self._sinks:
            sink.publish(again)

    def abandon(self, for_good: bool) -> None:
        for sink in self._sinks:
            sink.abandon(for_good)

    def snapshot(self) -> State:
        sinks = {str(at): sink.snapshot() for at, sink in enumerate(self._sinks)}
        return {**self._frame_log.state(), "routes": sinks, "losses": self._losses.state(), "dropped": self._dropped}

    def resume(self, state: State, phase: Phase) -> FrameLog:
        """Returns the log of the frames before the checkpoint. Raises StaleCheckpoint."""
        self._frame_log = log = FrameLog.resumed(state)
        self._dropped = state.get("dropped", 0)
        if "losses" in state:  # Version 0.1 did not save them.
            self._losses.resume(state["losses"])
        for sink, saved in zip(self._sinks, state["routes"].values(), strict=True):
            sink.resume(saved, log, phase)
        for sink in self._sinks:
            sink.require_files(phase)
        return log

    def pending_md5s(self) -> list[PendingMd5]:
        return [each for sink in self._sinks for each in sink.pending_md5s(self._frame_log)]

    def _is_bad(self, source: str | None) -> bool:
        return any(sink.is_bad(source) for sink in self._sinks)


def _are_judged_apart(executor: ExecutorConfig) -> bool:
    """Whether it has one output and one golden, of one value. With `%name`, each file then goes by its own golden."""
    is_one_pair = len(executor.outputs) == len(executor.goldens) == 1 and not executor.accuracy
    return is_one_pair and all(config.output and config.golden for config in executor.output_configs)


def _severity(verdict: ExecutorResult) -> tuple[int, float]:
    """Orders verdicts by their status, and then by the share of frames that differ. One without a golden is least."""
    golden = verdict.golden
    return ("pass", "fail", "error").index(verdict.status), golden.mismatched / (golden.checked or 1) if golden else -1


def _combined(worst: GoldenResult, verdicts: list[ExecutorResult]) -> GoldenResult:
    """Returns the worst golden's result, with the largest error, least agreement and updated files of them all."""
    goldens = [verdict.golden for verdict in verdicts if verdict.golden]
    errors = (golden.max_abs_error for golden in goldens if golden.max_abs_error is not None)
    updated = [path for each in goldens for path in each.updated]
    agreement = min((each.top1_agreement for each in goldens if each.top1_agreement is not None), default=None)
    worst = replace(worst, wrong_files=worst.wrong_files or max((each.wrong_files for each in goldens), key=len))
    return replace(worst, max_abs_error=max(errors, default=None), top1_agreement=agreement, updated=updated)
