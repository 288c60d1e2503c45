"""Decides when an executor saves its state, and whether it may resume from what it saved."""

import itertools
import time
from collections.abc import Callable, Container
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Literal

from runner.checkpoint import fingerprints
from runner.checkpoint.fingerprints import Fingerprints
from runner.checkpoint.new_inputs import NewInputs, new_inputs, reopened, require_reopenable
from runner.checkpoint.opened_files import OpenedFiles
from runner.errors import JobError, os_problem
from runner.storage.checkpoint_store import CheckpointStore
from runner.storage.spill import SpillSet
from runner.storage.state import AppendLog, NotSaved, StaleCheckpoint, State
from runner.task.task import Task
from runner.version import __version__

# An executor is running until it has its verdict, then gives its files their final names, and has then finished.
Phase = Literal["running", "naming", "finished"]
INTERVAL_SECONDS = 1.0
_MOST_SECONDS_DISCARDED = 60


def refuse_discarding(task: Task) -> None:
    """Raises JobError if running the task as its flags say would discard more than a minute of unfinished work."""
    options = task.options
    if options.restart or not task.executor.is_resumable:
        return
    found, other, advice = task.store.summary(), task.other_work, "--resume"
    is_unfinished = found and found["run"] != options.run and found["phase"] != "finished" and not options.resume
    seconds = found["seconds"] if is_unfinished else 0
    if found.get("phase") != "finished" and (other_seconds := other.seconds()) > seconds:
        seconds, advice = other_seconds, other.how_to_resume
    if seconds > _MOST_SECONDS_DISCARDED:
        raise JobError(
            f"'{task.executor.name}' has {seconds / 60:.1f} minutes of work from a run that did not finish; "
            f"{advice} goes on from there, and --restart discards it",
            task.executor.keys.place(),
        )


def has_work_to_resume(task: Task) -> bool:
    """Whether the task has an unfinished checkpoint, which this run saved or was resuming."""
    found, options = task.store.summary() if task.keeps_checkpoints else {}, task.options
    return bool(found) and found["phase"] != "finished" and (options.resume or found["run"] == options.run)


def require_same_job(saved: State, job: str) -> None:
    """Raises StaleCheckpoint if the job's digest has changed. The version of runner that saved it does not matter."""
    if saved["job"] != job:
        raise StaleCheckpoint("the job has changed")


class Checkpoints:
    """The checkpoints of one task. An Attempt loads the last one, and offers a snapshot after each write."""

    def __init__(self, task: Task, notify: Callable[[str], None]) -> None:
        self._task, self._notify, self._store = task, notify, task.store
        self._job = fingerprints.digest_of(task.executor, task.updates_golden)
        self._fingerprints = AppendLog[tuple[str, str]]()
        self._saver = ThreadPoolExecutor(1, "checkpoint")
        self._saving: Future[None] | None = None
        self._began = self._last = time.monotonic()
        self._seconds_before = 0.0
        self._has_reported_failure = self._has_given_up = False
        self.exists = False
        self.opened_files = OpenedFiles()
        self.new_inputs: NewInputs | None = None  # Input files that the loaded checkpoint does not know.

    @property
    def is_durable(self) -> bool:
        """Whether saves are synced. A run too short for a checkpoint of its own is quicker to repeat than to sync."""
        return self.exists

    def load(self) -> State | None:
        """Returns the checkpoint, if there is one and this is a resume or a retry. Raises StaleCheckpoint."""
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
        """Replaces a finished checkpoint with one that has only the new inputs left. Raises StaleCheckpoint."""
        assert self.new_inputs is not None
        record = reopened(saved, self.new_inputs) | self._header()
        try:
            self._store.copy_to(self._task.backup_store)
            self._store.discard()
            self._store.save(self._store.as_json(record), is_durable=True)
        except OSError as error:
            raise StaleCheckpoint(f"a checkpoint could not be saved: {os_problem(error)}") from None

    def resume(self, saved: State) -> None:
        self._fingerprints.resume(saved["stamps"])
        self.opened_files.resume(saved.get("opened_files", ()))
        self._seconds_before, self.exists = saved["seconds"], True
        self._last = self._began = time.monotonic()

    def add_fingerprints(self, taken: Fingerprints) -> None:
        self._fingerprints.extend(taken)

    def fingerprint_goldens_again(self) -> None:
        """Records the goldens as they are after `--update-golden`, which may also have removed some."""
        executor = self._task.executor
        templates = [
            config.golden.template for config in executor.output_configs if config.golden and config.golden.template
        ]
        earlier = (path for path, _ in self._fingerprints if any(template.match(path) for template in templates))
        self.add_fingerprints(
            fingerprints.fingerprints_of(SpillSet(itertools.chain(fingerprints.golden_files(executor), earlier)))
        )

    def start_over(self) -> None:
        """Discards earlier work. It is called just before the first frame, so a run that fails to start loses none."""
        refuse_discarding(self._task)
        self._store.discard()
        self._discard_backup()
        self._task.other_work.discard()
        self._last = self._began = time.monotonic()

    def is_due(self) -> bool:
        saving = self._saving
        return time.monotonic() - self._last >= INTERVAL_SECONDS and (saving is None or saving.done())

    def offer(self, snapshot: Callable[[], State]) -> None:
        """Takes a snapshot and saves it on another thread, if a checkpoint is due. It is called between frames."""
        if self.is_due():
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
        """Waits for the save in progress. Raises if an output could not be synced, which Linux reports only once."""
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
        needs_verifying = task.options.verify and not saved["is_verified"]
        if saved["phase"] != "running" and (task.options.dump or needs_verifying):
            raise StaleCheckpoint("it has yet to be verified or dumped")
        if saved["phase"] == "naming" and task.updates_golden:  # It is checked once all its goldens are replaced.
            return saved
        known = fingerprints.require_unchanged(saved["stamps"])
        fingerprints.require_unchanged(saved.get("opened_files", ()))
        new = self._find_new_inputs(known)
        fingerprints.require_known(
            fingerprints.stage_and_golden_files(task.executor), known, new.goldens if new else ()
        )
        if new and saved["phase"] == "finished":
            require_reopenable(saved, new, task.executor, task.updates_golden)
        self.new_inputs = new
        return saved

    def _find_new_inputs(self, known: Container[str]) -> NewInputs | None:
        return new_inputs(self._task.executor, known)

    def _load_backup(self) -> State | None:
        """Falls back on the last finished run, so that mending or removing a bad new input loses no earlier work."""
        with suppress(StaleCheckpoint, OSError):
            if self._load_from(backup := self._task.backup_store):
                backup.copy_to(self._store)
                return self._store.load()
        self.new_inputs = None
        return None

    def _discard_backup(self) -> None:
        self._task.backup_store.discard()

    def _header(self) -> State:
        options = self._task.options
        return {"runner": __version__, "run": options.run, "job": self._job, "is_verified": options.verify}

    def _record(self, phase: Phase, state: State) -> State:
        seconds = self._seconds_before + time.monotonic() - self._began
        files = {"stamps": self._fingerprints.new_items(), "opened_files": self.opened_files.new_items()}
        return {"phase": phase, "seconds": seconds, **self._header(), **files, **state}

    def _save(self, record: State) -> None:
        try:
            values = None if self._has_given_up else self._store.as_json(record)
        except NotSaved:  # Each snapshot builds on the one before, so no later one can be saved either.
            values, self._has_given_up = None, True
        try:
            if values:
                self._store.save(values, is_durable=self.is_durable)
        except OSError as error:
            if not self._has_reported_failure:
                self._notify(f"a checkpoint could not be saved: {os_problem(error)}")
            self._has_reported_failure = True
