"""Divides an executor into shards and a join, and combines their progress and results."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from runner.checkpoint import fingerprints
from runner.checkpoint.checkpoints import Checkpoints, require_same_job
from runner.checkpoint.new_inputs import new_inputs
from runner.errors import counted
from runner.frames.sources.sequence import FileSequence
from runner.outputs.sink_group import SinkGroup, sinks_of
from runner.process.progress import Progress
from runner.result import STEPS, ExecutorResult
from runner.shards.cutting import cut
from runner.shards.split import Split
from runner.shards.split_store import SplitStore
from runner.shards.tasks import JoinTask, ShardTask
from runner.storage.state import StaleCheckpoint
from runner.task.task import Task


class Sharding:
    """The submitter's record of one executor that has `shards`. The work units of its shards and join share it."""

    def __init__(self, task: Task, note: Callable[[str], None]) -> None:
        self.task, self._note = task, note
        self.models: list[str] | None = None  # The device models that all shards must use, if others round differently.
        self.split: Split | None = None
        self._results: dict[int | None, ExecutorResult] = {}  # By shard. The join's is under None.
        self._progress: dict[int | None, tuple[int, float]] = {}  # Each shard's frames and rate.
        self._has_started, self._began = False, time.monotonic()

    def begin(self) -> list[Task]:
        """Returns a task for each shard, or the whole task if it is to run unsplit. Raises RunnerError or OSError."""
        task, options = self.task, replace(self.task.options, resume=False, restart=True)
        if task.options.resume:
            try:
                if self._resumes_unsplit():
                    return [task]
                if split := self._stored_split():
                    self.split, options = split, task.options
            except StaleCheckpoint as reason:
                self._note(f"started over, as {reason}")
        self.task = task = replace(task, options=options)
        self.split = self.split or self._new_split()
        if self.split is None:
            return [task]
        later = replace(options, verify=False, dump=None)
        shards = range(len(self.split.ranges))
        return [ShardTask.of(task, split=self.split, shard=at, options=later if at else options) for at in shards]

    def progress(self, task: Task, frames: int, fps: float) -> tuple[int, int | None, float]:
        """Records a shard's progress, and returns the frames, total and rate of all the shards together."""
        assert self.split is not None
        if isinstance(task, ShardTask):
            self._progress[task.shard] = frames, fps
        each = self._progress.values()
        return sum(done for done, _ in each), self.split.total, sum(rate for _, rate in each)

    def record(self, task: Task, result: ExecutorResult) -> Task | None:
        """Records the result of a shard or the join. Returns the join's task when the last shard has passed."""
        assert self.split is not None
        shard = task.shard if isinstance(task, ShardTask) else None
        self._results[shard] = result
        self.progress(task, result.frames, 0)
        passed = sum(each.status == "pass" for each in self._results.values())
        is_last_shard = shard is not None and passed == len(self.split.ranges)
        return JoinTask.of(self.task, split=self.split) if is_last_shard else None

    def record_start(self, models: list[str]) -> None:
        """Records that a shard starts on devices of these models. The first shard sets the clock and `models`."""
        if not self._has_started:
            self._has_started, self._began = True, time.monotonic()
            self.models = None if self.task.executor.stages.is_exact_everywhere else models

    def result(self, stop_reason: str | None) -> ExecutorResult:
        """Returns the executor's combined result. It is called once no shard or join is running."""
        seconds = time.monotonic() - self._began
        shards = [self._results[at] for at in sorted(at for at in self._results if at is not None)]
        joined = self._results.get(None)
        everything = [*shards, joined] if joined else shards
        failed = next((each for each in shards if each.status not in ("pass", "interrupted", "skipped")), None)
        result = replace(joined or failed or ExecutorResult(self.task.executor.name, "interrupted"))
        if result.status in ("interrupted", "skipped"):
            cause = f"stopped by {stop_reason}; --resume goes on from there" if stop_reason else ""
            any_message = max(each.message for each in everything)  # This is empty only if all are.
            result.status, result.message = "interrupted", cause or any_message
        if joined and joined.status in ("pass", "fail"):
            SplitStore(self.task).discard()
        ran = [each for each in shards if each.pid] or [result]
        result.frames = sum(each.frames for each in shards)
        result.attempts = max(each.attempts for each in everything)
        result.resumed_from = next((each.resumed_from for each in shards if each.resumed_from), 0)
        result.notes = [note for each in everything for note in each.notes]
        result.host = ", ".join(dict.fromkeys(each.host for each in everything if each.host)) or None
        result.devices = list(dict.fromkeys(label for each in ran for label in each.devices))
        result.setup_seconds = min(each.setup_seconds for each in ran)
        result.seconds, shard_seconds = max(seconds - result.setup_seconds, 0), sum(each.seconds for each in ran)
        new_frames = sum(each.fps * each.seconds for each in ran if not each.is_from_earlier_run)
        result.fps = new_frames / result.seconds if result.seconds else 0.0
        result.busy = {
            step: sum(each.busy[step] * each.seconds for each in ran) / (shard_seconds or 1) for step in STEPS
        }
        return result

    def _resumes_unsplit(self) -> bool:
        """Returns whether the executor already has its verdict, or was begun without shards. Raises StaleCheckpoint."""
        has_split = SplitStore(self.task).load() is not None
        saved = (checkpoints := Checkpoints(self.task, self._note)).load()
        if saved and saved["phase"] != "running":
            # One node does the new files alone, unless that would take longer than all the files do in shards.
            new, shards = checkpoints.new_inputs, self.task.executor.keys.shards
            if new and len(new.files) > len(new.listing.files) / shards:
                raise StaleCheckpoint(f"it has {counted(len(new.files), 'new input file')}")
            SinkGroup(self.task, sinks_of(self.task, Progress())).resume(saved["delivery"], saved["phase"])
            SplitStore(self.task).discard()
            return True
        return saved is not None and not has_split

    def _stored_split(self) -> Split | None:
        """Returns an earlier run's split, if any. Raises StaleCheckpoint if the job or its files have changed."""
        if (saved := SplitStore(self.task).load()) is None:
            return None
        require_same_job(saved, fingerprints.digest_of(self.task.executor, self.task.updates_golden))
        known = fingerprints.require_unchanged(saved["stamps"])
        fingerprints.require_known(fingerprints.stage_and_golden_files(self.task.executor), known)
        if new := new_inputs(self.task.executor, known):
            self._note(new.waiting_note)
        return saved["split"]

    def _new_split(self) -> Split | None:
        """Splits the input and saves the split, or returns None if the input is too short to split."""
        executor, store = self.task.executor, SplitStore(self.task)
        with closing(FileSequence(executor.input, executor.skips_bad_input, only_peeks=True)) as files:
            split = cut(executor, files, store.spare_folder)
        store.discard()
        if len(split.ranges) < 2:
            if executor.stages.frames_remembered is None:
                self._note("ran without shards, as its stages remember every earlier frame of a file")
            return None
        self.task.store.discard()
        self.task.backup_store.discard()
        taken = fingerprints.fingerprints_for(executor, files.files)
        store.save(split, fingerprints.digest_of(executor, self.task.updates_golden), files.listing, taken)
        return split
