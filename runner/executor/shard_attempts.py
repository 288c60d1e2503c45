"""The entry points of a shard and of a join. Each is the ordinary Attempt, with another source or other sinks."""

from runner.checkpoint.fingerprints import Fingerprints
from runner.executor.attempt import Attempt, Resumed
from runner.executor.main import run_attempt
from runner.frames.sinks.sink import Sink
from runner.frames.sources.sequence import FileSequence, InputRange
from runner.frames.sources.source import Source
from runner.frames.spec import FrameSpec
from runner.outputs.resumable_sink import ResumableSink
from runner.outputs.sink_group import sinks_of
from runner.process.messages import Finished
from runner.process.parent import Parent
from runner.process.progress import Progress
from runner.shards.checkpoints import JoinCheckpoints, ShardCheckpoints
from runner.shards.join import Join, usable_shared_output
from runner.shards.shard_sink import ShardSink
from runner.shards.split_store import listing_in
from runner.shards.tasks import JoinTask, ShardTask
from runner.task.task import Task


def run_shard(parent: Parent, task: ShardTask) -> Finished:
    return run_attempt(parent, task, ShardAttempt)


def run_join(parent: Parent, task: JoinTask) -> Finished:
    return run_attempt(parent, task, JoinAttempt)


class ShardAttempt(Attempt):
    """Streams one range of the input to a ShardSink."""

    _task: ShardTask

    def _new_checkpoints(self) -> ShardCheckpoints:
        return ShardCheckpoints(self._task, self._parent.notify)

    def _open_files(self, resumed: Resumed | None) -> FileSequence:
        split = self._task.split
        first_file, end_file, number, start, stop = split.ranges[self._task.shard]
        listing = listing_in(self._task.stored_split(), slice(first_file, end_file))
        # Stages that remember a few frames get those first. For stages that remember all, shards begin with a file.
        self._first_new_frame, overlap = start, self._task.executor.stages.frames_remembered or 0
        if overlap and not split.is_renumbered:
            start = max(start - overlap, number, self._task.executor.input.start)
        return self._file_sequence(resumed, listing, InputRange(number, start, stop, split.total, split.may_vary))

    def _check_disk_space(self, files: FileSequence, spec: FrameSpec) -> None:
        """Checks nothing, since the space for the whole output was checked before the shards began."""

    def _new_sinks(self) -> list[ResumableSink]:
        return [ShardSink(self._task, self._progress, self._checkpoints.opened_files if self._checkpoints else ())]

    def _is_verdict_kept(self) -> bool:
        """A shard may get no frames, where the input's length was only an estimate. It then has nothing to resume."""
        return super()._is_verdict_kept() and self.result.frames > 0


class JoinAttempt(Attempt):
    """Passes what the shards have spooled to the ordinary sinks. It runs no pipeline."""

    _task: JoinTask

    def __init__(self, parent: Parent, task: Task, progress: Progress) -> None:
        super().__init__(parent, task, progress)
        self._memory.is_saved = False  # It runs no stages, so it has no state to wait for.

    def _new_checkpoints(self) -> JoinCheckpoints:
        return JoinCheckpoints(self._task, self._parent.notify)

    def _open_files(self, resumed: Resumed | None) -> FileSequence:
        self._join = Join(self._task, resumed[1].last.end if resumed else 0)
        self._join.check_input(files := self._file_sequence(resumed, self._join.listing()))
        return files

    def _fingerprints(self, files: FileSequence) -> Fingerprints:
        return self._join.fingerprints()

    def _checked_source(self, files: FileSequence) -> Source:
        """Checks nothing, since the shards have."""
        return files

    def _new_sinks(self) -> list[ResumableSink]:
        task, whole_file = self._task, usable_shared_output(self._task)
        return sinks_of(task, self._progress, are_files_written=task.split.shards_write_files, whole_file=whole_file)

    def _produce(self, source: Source, sink: Sink, is_traced: bool = False) -> None:
        sink.start()
        self._progress.start()
        for results in self._join.results():
            self.drain.check()
            self._progress.tick()
            if results:
                sink.write(results)
