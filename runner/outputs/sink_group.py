"""What happens to a pipeline's products: they go down each route, and leave a trail."""

import itertools
from dataclasses import replace

from runner.executor.producer import Fingerprints
from runner.frames.frame_log import FrameLog, FrameRange
from runner.frames.frames import FramesOrRecord
from runner.frames.md5 import PendingMd5
from runner.frames.sources.sequence import FileSequence
from runner.outputs.losses import Losses
from runner.outputs.output_sink import OutputSink
from runner.process.progress import Progress
from runner.result import ExecutorResult, GoldenResult
from runner.shards.shard_sink import ShardSink
from runner.storage.state import State
from runner.storage.template import Template
from runner.task.task import Task


class SinkGroup:
    def __init__(
        self, task: Task, progress: Progress, standard_output: int = 1, opened_files: Fingerprints = ()
    ) -> None:
        self._progress, self._logs_frames, self._frame_log = progress, task.keeps_checkpoints, FrameLog()
        self._routes: list[OutputSink | ShardSink] = (
            [OutputSink(config, task, progress, standard_output) for config in task.executor.output_configs]
            if task.shard is None
            else [ShardSink(task, progress, opened_files)]
        )
        output = task.executor.output
        self._losses = Losses(bool(output and output.kind == "y4m"), bool(output and Template(output.path).is_single))

    def deliver(self, item: FramesOrRecord) -> None:
        self._losses.see(item)
        for route in self._routes:
            route.deliver(item)
        if self._logs_frames:
            self._frame_log.add(item.origin)
        self._progress.frames += item.origin.count

    def finish(self, source: FileSequence, result: ExecutorResult) -> None:
        """Makes the files whole, and gives `result` its verdict."""
        verdicts = [route.finish(source) for route in self._routes]
        worst = max(verdicts, key=lambda verdict: ("pass", "fail", "error").index(verdict.status))
        result.status, result.golden = worst.status, worst.golden and _with_all(worst.golden, verdicts)
        prefix = "output '{}': " if verdicts[1:] else ""
        result.message = "\n".join(prefix.format(each.name) + each.message for each in verdicts if each.message)
        result.notes += [note for verdict in verdicts for note in verdict.notes] + self._losses.notes

    def publish(self, again: bool = False) -> None:
        """Gives the files their names."""
        for route in self._routes:
            route.publish(again)

    def abandon(self, for_good: bool) -> None:
        for route in self._routes:
            route.abandon(for_good)

    def snapshot(self) -> State:
        routes = {str(at): route.snapshot() for at, route in enumerate(self._routes)}
        frame_log = self._frame_log
        runs = {"runs": frame_log.passed.new_items(), "last_run": [frame_log.last], "kept": frame_log.kept}
        return {**runs, "routes": routes, "losses": self._losses.state()}

    def resume(self, state: State, phase: str) -> FrameLog:
        """Returns the frames that it has had. Raises Stale."""
        runs = (FrameRange(*run) for run in itertools.chain(state["runs"], state["last_run"]))
        self._frame_log = frame_log = FrameLog(runs, state.get("kept", 0))
        frame_log.passed.resume()
        if "losses" in state:  # The first release did not save them.
            self._losses.resume(state["losses"])
        for route, saved in zip(self._routes, state["routes"].values(), strict=True):
            route.resume(saved, frame_log, phase)
        return frame_log

    def pending_md5s(self) -> list[PendingMd5]:
        """After `resume`, returns the MD5s that must be given the frames before the checkpoint again."""
        return [each for route in self._routes for each in route.pending_md5s(self._frame_log)]


def _with_all(worst: GoldenResult, verdicts: list[ExecutorResult]) -> GoldenResult:
    goldens = [verdict.golden for verdict in verdicts if verdict.golden]
    errors = (golden.max_abs_error for golden in goldens if golden.max_abs_error is not None)
    updated = [path for each in goldens for path in each.updated]
    return replace(worst, max_abs_error=max(errors, default=None), updated=updated)
