"""Checkpoints: when an executor saves, and when it may go on from what it saved."""

import itertools
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Literal

from runner.checkpoint import fingerprints
from runner.checkpoint.new_inputs import NewInputs, new_inputs, reopened, require_reopenable
from runner.checkpoint.opened_files import OpenedFiles
from runner.checkpoint.store import CheckpointStore
from runner.errors import JobError, os_problem
from runner.storage.spill import SpillSet
from runner.storage.state import AppendLog, StaleCheckpoint, State
from runner.task.task import Task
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
    """Raises Stale if the job's digest has changed. The version of runner that saved it does not matter."""
    if saved["job"] != job:
        raise StaleCheckpoint("the job has changed")


class Checkpoints:
    def __init__(self, task: Task, notify: Callable[[str], None]) -> None:
        self._task, self._notify, self._store = task, notify, task.store
        self._job = fingerprints.digest_of(task.executor, task.updates_golden)
        if task.split and task.shard is not None:
            self._job += task.split.id
        self._fingerprints = AppendLog[tuple[str, str]]()
        self._saver = ThreadPoolExecutor(1, "checkpoint")
        self._saving: Future[None] | None = None
        self._began = self._last = time.monotonic()
        self._seconds_before = 0.0
        self._has_complained = False
        self.exists = False
        self.opened_files = OpenedFiles()
        self.new_inputs: NewInputs | None = None  # Those that the loaded checkpoint does not know.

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
        try:
            return self._load_from(self._store) or self._load_backup()
        except StaleCheckpoint:
            if saved := self._load_backup():
                return saved
            raise

    def reopen(self, saved: State) -> None:
        """Replaces a finished checkpoint with one from which only the new inputs are left to do. Raises Stale."""
        assert self.new_inputs is not None
        record = reopened(saved, self.new_inputs) | self._facts()
        try:
            self._store.copy_to(self._task.backup_store)
            self._store.discard()
            self._store.save(self._store.settled(record), is_durable=True)
        except OSError as error:
            raise StaleCheckpoint(f"a checkpoint could not be saved: {os_problem(error)}") from None

    def resume(self, saved: State) -> None:
        self._fingerprints.resume(saved["stamps"])
        self.opened_files.resume(saved.get("opened_files", ()))
        self._seconds_before, self.exists = saved["seconds"], True
        self._last = self._began = time.monotonic()

    def keep(self, taken: Iterable[tuple[str, str]]) -> None:
        self._fingerprints.extend(taken)

    def fingerprint_goldens_again(self) -> None:
        """After an update, which may also have removed some."""
        executor = self._task.executor
        templates = [
            config.golden.template for config in executor.output_configs if config.golden and config.golden.template
        ]
        earlier = (path for path, _ in self._fingerprints if any(template.match(path) for template in templates))
        self.keep(fingerprints.fingerprints_of(SpillSet(itertools.chain(fingerprints.golden_files(executor), earlier))))

    def start_over(self) -> None:
        """As late as can be, so that a run which fails to start costs no earlier work."""
        refuse_discarding(self._task)
        self._store.discard()
        self._discard_backup()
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
        if phase == "finished":
            self._discard_backup()

    def wait(self) -> None:
        """Raises if an output could not be synced, since the system tells of that only once."""
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def discard(self) -> None:
        self._store.discard()

    def _load_from(self, store: CheckpointStore) -> State | None:
        task, self.new_inputs = self._task, None
        if (saved := store.load()) is None:
            return None
        require_same_job(saved, self._job)
        if saved["phase"] != "running" and (task.options.dump or task.options.verify > saved["is_verified"]):
            raise StaleCheckpoint("it has yet to be verified or dumped")
        if saved["phase"] == "naming" and task.updates_golden:  # It is checked once all its goldens are replaced.
            return saved
        known = fingerprints.require_unchanged(saved["stamps"])
        fingerprints.require_unchanged(saved.get("opened_files", ()))
        new = None if task.split else new_inputs(task.executor, known)
        fingerprints.require_known(
            fingerprints.stage_and_golden_files(task.executor), known, new.goldens if new else ()
        )
        if new and saved["phase"] == "finished":
            require_reopenable(saved, new, task.executor, task.updates_golden)
        self.new_inputs = new
        return saved

    def _load_backup(self) -> State | None:
        """A new input that turned out to be bad, and was mended or removed, must not cost the earlier files' work."""
        with suppress(StaleCheckpoint, OSError):
            if not self._task.split and self._load_from(backup := self._task.backup_store):
                backup.copy_to(self._store)
                return self._store.load()
        self.new_inputs = None
        return None

    def _discard_backup(self) -> None:
        if self._task.shard is None:
            self._task.backup_store.discard()

    def _facts(self) -> State:
        options = self._task.options
        return {"runner": __version__, "run": options.run, "job": self._job, "is_verified": options.verify}

    def _record(self, phase: Phase, state: State) -> State:
        seconds = self._seconds_before + time.monotonic() - self._began
        files = {"stamps": self._fingerprints.new_items(), "opened_files": self.opened_files.new_items()}
        return {"phase": phase, "seconds": seconds, **self._facts(), **files, **state}

    def _save(self, record: State) -> None:
        settled = self._store.settled(record)
        try:
            self._store.save(settled, is_durable=self.guards_work)
        except OSError as error:
            if not self._has_complained:
                self._notify(f"a checkpoint could not be saved: {os_problem(error)}")
            self._has_complained = True
