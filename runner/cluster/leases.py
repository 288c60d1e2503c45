"""Custody: the submitter's hold on each executor's files, and the leases on them that it gives to nodes."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from runner.job.model import ExecutorConfig
from runner.storage.lease import Lease
from runner.supervisor.reservation import Reservation, Resources
from runner.task.task import Task


@dataclass
class _Hold:
    folder: str  # Of its leases. One that outlives a run tells the next that partial files may be open somewhere.
    has_stragglers: bool
    leases: int = 0
    is_over: bool = False


class Leases:
    """Its methods raise OSError."""

    def __init__(self, reservation: Reservation) -> None:
        self._reservation = reservation
        self._holds: dict[ExecutorConfig, _Hold] = {}

    def __contains__(self, executor: ExecutorConfig) -> bool:
        return executor in self._holds

    def take(self, tasks: Sequence[Task]) -> str | None:
        """Revokes the leases of any earlier run. Returns what there is to wait for, if anything."""
        if not self._reservation.take(
            wanted := Resources(paths=[path for task in tasks for path in task.written_paths])
        ):
            return self._reservation.holders_of(wanted)
        for task in tasks:
            folder = os.path.realpath(task.store.path.with_suffix(".leases"))
            hold = self._holds[task.executor] = _Hold(folder, os.path.isdir(folder))
            task.store.make_folder()
            if hold.has_stragglers:
                shutil.rmtree(folder)
            os.mkdir(folder)
        return None

    def leased(self, task: Task) -> Task:
        hold = self._holds[task.executor]
        folder = tempfile.mkdtemp(dir=hold.folder)
        shutil.copymode(hold.folder, folder)  # Workers may run as another user.
        hold.leases += 1
        return replace(task, lease=Lease(folder, hold.has_stragglers))

    def revoke(self, task: Task, may_be_running: bool) -> None:
        assert task.lease is not None
        hold = self._holds[task.executor]
        hold.has_stragglers |= may_be_running
        hold.leases -= 1
        try:
            with suppress(FileNotFoundError):
                os.rmdir(task.lease.folder)
        finally:
            self._let_go(task)

    def end(self, task: Task, has_named_files: bool) -> None:
        """The hold lasts until its last lease is revoked."""
        if hold := self._holds.get(task.executor):
            hold.is_over, hold.has_stragglers = True, hold.has_stragglers and not has_named_files
            self._let_go(task)

    def _let_go(self, task: Task) -> None:
        if (hold := self._holds[task.executor]).is_over and not hold.leases:
            del self._holds[task.executor]
            if not hold.has_stragglers:
                with suppress(OSError):
                    os.rmdir(hold.folder)
            self._reservation.release(Resources(paths=task.written_paths))
