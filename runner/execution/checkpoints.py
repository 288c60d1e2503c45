"""Checkpoints: when an executor saves, and when it may go on from what it saved."""

import itertools
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal

from runner.errors import JobError, os_problem
from runner.execution.task import Task
from runner.frames.state import Log, Stale, State
from runner.resume import stamps
from runner.version import __version__

# Once its verdict is in, an executor gives its files their names, and then it has finished.
Phase = Literal["running", "naming", "finished"]
INTERVAL_SECONDS = 1.0
KEPT_VERDICT = "finished in an earlier run, so it was not run again"
_MOST_SECONDS_DISCARDED = 60


def refuse_discarding(task: Task, runs_shards: bool = False) -> None:
    options = task.options
    if options.restart or not task.executor.is_resumable or task.split or (options.resume and runs_shards):
        return
    found, advice = task.store.summary(), "--resume"
    is_unfinished = found and found["run"] != options.run and found["phase"] != "finished" and not options.resume
    seconds = found["seconds"] if is_unfinished else 0
    if found.get("phase") != "finished" and (of_shards := task.split_store.seconds()) > seconds:
        seconds, advice = of_shards, "--resume, with --cluster and its 'shards',"
    if seconds > _MOST_SECONDS_DISCARDED:
        raise JobError(
            f"'{task.executor.name}' has {seconds / 60:.1f} minutes of work from a run that did not finish; "
            f"{advice} goes on from there, and --restart discards it",
            task.executor.keys.place(),
        )


def require_same_job(saved: State, job: str) -> None:
    if saved["runner"] != __version__:
        raise Stale(f"its checkpoint is from runner {saved['runner']}, and this is {__version__}")
    if saved["job"] != job:
        raise Stale("the job has changed")


class Checkpoints:
    def __init__(self, task: Task, notify: Callable[[str], None]) -> None:
        self._task, self._notify, self._store = task, notify, task.store
        self._job = stamps.digest_of(task.executor, task.updates_golden)
        if task.split and task.shard is not None:
            self._job += task.split.id
        self._stamps = Log[tuple[str, str]]()
        self._saver = ThreadPoolExecutor(1, "checkpoint")
        self._saving: Future[None] | None = None
        self._began = self._last = time.monotonic()
        self._seconds_before = 0.0
        self._has_complained = False
        self.exists = False

    @property
    def guards_work(self) -> bool:
        """A run too short for a checkpoint of its own is quicker to repeat than to sync. A join ends that of others."""
        return self.exists or self._task.is_join

    def load(self) -> State | None:
        """The checkpoint to go on from, if there is one and that is wanted. Raises Stale."""
        task = self._task
        may_have_begun = task.attempt > 1 or task.lease  # Dask may run a task again by itself.
        if not task.options.resume and not (may_have_begun and self._store.summary().get("run") == task.options.run):
            return None
        if (saved := self._store.load()) is None:
            return None
        require_same_job(saved, self._job)
        if saved["phase"] != "running" and (task.options.dump or task.options.verify > saved["is_verified"]):
            raise Stale("it has yet to be verified or dumped")
        if not (saved["phase"] == "naming" and task.updates_golden):  # Then its goldens are half replaced.
            stamps.require_unchanged(saved["stamps"], stamps.stage_and_golden_files(task.executor))
        return saved

    def resume(self, saved: State) -> None:
        self._stamps.resume(saved["stamps"])
        self._seconds_before, self.exists = saved["seconds"], True
        self._last = self._began = time.monotonic()

    def keep(self, taken: Iterable[tuple[str, str]]) -> None:
        self._stamps.extend(taken)

    def restamp_goldens(self) -> None:
        """After an update, which may also have removed some."""
        gone = (path for path, _ in self._stamps if not os.path.exists(path))
        self.keep(stamps.stamps_of(itertools.chain(stamps.stage_and_golden_files(self._task.executor), gone)))

    def start_over(self) -> None:
        """As late as can be, so that a run which fails to start costs no earlier work."""
        refuse_discarding(self._task)
        self._store.discard()
        if not self._task.split:
            self._task.split_store.discard()
        self._last = self._began = time.monotonic()

    def offer(self, snapshot: Callable[[], State]) -> None:
        """Between frames. Saves in the background, if it is time to."""
        if time.monotonic() - self._last >= INTERVAL_SECONDS and (self._saving is None or self._saving.done()):
            self.wait()
            self._last, self.exists = time.monotonic(), True
            self._saving = self._saver.submit(self._save, self._record("running", snapshot()))

    def save(self, phase: Phase, state: State) -> None:
        self.wait()
        self.exists |= phase == "running"
        self._save(self._record(phase, state))

    def wait(self) -> None:
        """Raises if an output could not be synced, since the system tells of that only once."""
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def discard(self) -> None:
        self._store.discard()

    def _record(self, phase: Phase, state: State) -> State:
        seconds, options = self._seconds_before + time.monotonic() - self._began, self._task.options
        facts = {"runner": __version__, "run": options.run, "job": self._job, "is_verified": options.verify}
        return {"phase": phase, "seconds": seconds, **facts, "stamps": self._stamps.news(), **state}

    def _save(self, record: State) -> None:
        settled = self._store.settled(record)
        try:
            self._store.save(settled, is_durable=self.guards_work)
        except OSError as error:
            if not self._has_complained:
                self._notify(f"a checkpoint could not be saved: {os_problem(error)}")
            self._has_complained = True
