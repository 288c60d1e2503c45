"""Scores one of a pipeline's values against the truth, and gives the verdict on its bounds."""

from collections.abc import Iterable, Iterator

from runner.accuracy.keys import AccuracyKeys
from runner.accuracy.scorer import ScoredFrame, Scorer
from runner.accuracy.truth import open_scorer
from runner.checkpoint.checkpoints import Phase
from runner.errors import counted
from runner.frames.frame_log import FrameLog
from runner.frames.frames import Frames, FramesOrRecord
from runner.frames.md5 import PendingMd5
from runner.frames.results import FrameResults
from runner.frames.sinks.writer import Writer
from runner.frames.sources.sequence import FileSequence
from runner.outputs.resumable_sink import ResumableSink
from runner.outputs.wrong_pictures import with_pictures
from runner.process.progress import Progress
from runner.result import AccuracyResult, ExecutorResult
from runner.storage.state import AppendLog, State
from runner.task.task import Task

_ROUNDING = 1e-12  # A mean of fractions may fall short of a bound that it equals.


class AccuracySink(ResumableSink):
    """Logs what its Scorer finds for each frame. The log is its whole state, so a resume changes no score."""

    title = "accuracy"
    _scorer: Scorer

    def __init__(self, keys: AccuracyKeys, task: Task, progress: Progress) -> None:
        self._keys, self._task, self._progress = keys, task, progress
        self._value = task.executor.stages.requested[keys.from_]
        self._name = next(iter(task.executor.stages.output_names(self._value)), None)
        self._frames = AppendLog[ScoredFrame]()
        self._last_source: str | None = None
        self._without_output = 0
        self._has_failed = False

    def begin(self, source: FileSequence) -> None:
        self._scorer = open_scorer(self._keys, self._task.executor.stages, source.files)

    def write(self, results: FrameResults) -> None:
        origin, source = results.origin, results.origin.source
        if not self._scorer.has_truth(source):
            return
        if self._keys.kind != "labels" and (origin.count > 1 or source == self._last_source):
            raise self._scorer.broken(
                f"{source} has several frames, and {self._keys.kind} are scored on single pictures"
            )
        self._last_source = source
        with self._progress.spending("write"):
            items = {item.origin.first: item for item in self._single_frames(results)}
            for frame in map(origin.part, range(origin.count)):
                finding = self._scorer.finding(source, items.get(frame.first))
                self._frames.append(ScoredFrame(source, frame.first, frame.source_frame, finding))
            self._without_output += origin.count - len(items)

    def _single_frames(self, results: FrameResults) -> Iterator[FramesOrRecord]:
        for item in results.items(self._value, self._name):
            yield from map(item.part, range(item.origin.count)) if isinstance(item, Frames) else [item]

    def finish(self, source: FileSequence) -> ExecutorResult:
        scorer, unread = self._scorer, list(filter(self._scorer.has_truth, source.skipped))
        for name in unread:
            self._frames.append(ScoredFrame(name, None, 0, scorer.finding(name, None)))
            self._progress.tick()
        if not self._frames:
            self._has_failed = True
            return ExecutorResult("", "fail", f"{self._keys.title} has nothing for the frames that were read")
        result, notes, problem = scorer.scores(self._frames)
        self._add_details(result, source)
        lines = [problem] if problem else list(self._check_bounds(result))
        self._has_failed, notes = bool(lines), [*scorer.notes, *notes]
        for count, noun in ((len(unread), "skipped file"), (self._without_output, "dropped frame")):
            if count:
                notes.append(f"the accuracy counts {counted(count, noun)} as wrong")
        return ExecutorResult("", "fail" if lines else "pass", "\n".join(lines), notes=notes, accuracy=result)

    def _check_bounds(self, result: AccuracyResult) -> Iterator[str]:
        for name, bound in self._keys.bounds.items():
            if (score := result.metrics[name]) < bound - _ROUNDING:
                result.below_bound.append(name)
                # It has the tables' four decimals, or as many more as show that it is below the bound.
                decimals = next((count for count in range(4, 13) if round(score, count) < bound), 13)
                yield f"{name} is {score:.{decimals}f}, and min_{name} is {bound:.12g}"

    def _add_details(self, result: AccuracyResult, source: FileSequence) -> None:
        scorer, worst = self._scorer, self._scorer.worst_files.listed()
        result.classes.sort(key=lambda each: (each.score, -each.count, each.label))
        result.wrong, result.wrong_files = scorer.worst_files.count, [entry for entry, _ in worst]
        if self._task.options.wants_pictures:
            result.wrong_files = with_pictures(
                result.wrong_files,
                self._task.executor.input,
                source.files,
                self._progress.tick,
                lambda picture, at: scorer.marked(picture, worst[at][0].source, worst[at][1]),
            )

    def is_bad(self, source: str | None) -> bool:
        return self._has_failed

    def snapshot(self) -> State:
        return {
            "scored": self._frames.new_items(),
            "without_output": self._without_output,
            "has_failed": self._has_failed,
        }

    def resume(self, state: State, frame_log: FrameLog, phase: Phase) -> None:
        self._frames.resume(ScoredFrame(*each) for each in state["scored"])
        self._last_source, self._without_output = frame_log.last.source, state["without_output"]
        self._has_failed = state["has_failed"]

    def open_writers(self) -> Iterable[Writer]:
        return ()

    def publish(self, again: bool) -> None:
        """It has no files."""

    def abandon(self, for_good: bool) -> None:
        """It has no files."""

    def pending_md5s(self, frame_log: FrameLog) -> list[PendingMd5]:
        return []
