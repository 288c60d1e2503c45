"""The submitter's locks on each executor's files, and the leases that let nodes change those files."""

import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from runner.job.model import ExecutorConfig
from runner.storage.lease import Lease
from runner.supervisor.reservation import Reservation, Resources
from runner.task.task import Task


@dataclass
class _LockedExecutor:
    """The state of an executor whose files this process has locked."""

    folder: str  # Holds its leases. If it outlives the run, the next run knows that partial files may still be open.
    may_have_lost_writer: bool  # Whether a process on a lost node may still have its partial files open.
    active_leases: int = 0
    has_ended: bool = False


class Leases:
    """Locks executors' files, and grants a lease for each attempt on a node. Its methods may raise OSError."""

    def __init__(self, reservation: Reservation) -> None:
        self._reservation = reservation
        self._locked: dict[ExecutorConfig, _LockedExecutor] = {}
        self._writers = Counter[str]()  # Cases with different input files may have the same `%stem` path.

    def __contains__(self, executor: ExecutorConfig) -> bool:
        """Returns whether the executor's files are still locked."""
        return executor in self._locked

    def lock(self, tasks: Sequence[Task]) -> str | None:
        """Locks the tasks' files, revokes any earlier run's leases and returns None, or else describes who has them."""
        wanted = Resources(paths=[path for task in tasks for path in task.written_paths])
        if not self._reservation.take(wanted):
            return self._reservation.holders_of(wanted)
        for task in tasks:
            folder = os.path.realpath(task.store.path.with_suffix(".leases"))
            locked = self._locked[task.executor] = _LockedExecutor(folder, os.path.isdir(folder))
            self._writers.update(task.written_paths)
            task.store.make_folder()
            if locked.may_have_lost_writer:
                shutil.rmtree(folder)
            os.mkdir(folder)
        return None

    def grant(self, task: Task) -> Task:
        """Returns a copy of the task that has a new lease."""
        locked = self._locked[task.executor]
        folder = tempfile.mkdtemp(dir=locked.folder)
        shutil.copymode(locked.folder, folder)  # Workers may run as another user.
        locked.active_leases += 1
        return replace(task, lease=Lease(folder, locked.may_have_lost_writer))

    def revoke(self, task: Task, may_be_running: bool) -> None:
        """Removes the task's lease. If the task may be running, later attempts work on copies of its open files."""
        assert task.lease is not None
        locked = self._locked[task.executor]
        locked.may_have_lost_writer |= may_be_running
        locked.active_leases -= 1
        try:
            with suppress(FileNotFoundError):
                os.rmdir(task.lease.folder)
        finally:
            self._unlock_if_unused(task)

    def end(self, task: Task, has_published: bool) -> None:
        """Unlocks the executor's files once its last lease is revoked.

        `has_published` says that its outputs have their final names, so that no partial file is left to protect.
        """
        if locked := self._locked.get(task.executor):
            locked.has_ended = True
            locked.may_have_lost_writer &= not has_published
            self._unlock_if_unused(task)

    def _unlock_if_unused(self, task: Task) -> None:
        if (locked := self._locked[task.executor]).has_ended and not locked.active_leases:
            del self._locked[task.executor]
            if not locked.may_have_lost_writer:
                with suppress(OSError):
                    os.rmdir(locked.folder)
            self._writers.subtract(task.written_paths)
            self._reservation.release(Resources(paths=[path for path in task.written_paths if self._writers[path] < 1]))
