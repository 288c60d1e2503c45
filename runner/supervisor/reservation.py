"""Claim: the devices and outputs that a job has to itself while it runs."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from runner.errors import shown
from runner.report.text import device_list
from runner.supervisor.locks import Locks, described
from runner.supervisor.preflight import CheckedJob
from runner.supervisor.watcher import POLL_SECONDS
from runner.task.devices import DeviceId, assign_devices, device_requests, lock_names
from runner.task.task import Task


class Claim:
    def __init__(self, job: CheckedJob, locks: Locks) -> None:
        self._job, self._locks = job, locks
        # A job in a chain of pipes would wait for the very process that waits for its frames.
        is_piped = any(executor.is_piped for executor in job.job.executors)
        self._units = {} if is_piped else lock_names(job.inventory)
        self._held: set[str] = set()
        self.tasks = [each.task for each in job.executors]

    @property
    def descriptor(self) -> int:
        """An executor that has it keeps the locks until it has gone, should the supervisor be killed."""
        return self._locks.descriptor

    def take(self) -> str | None:
        """Gives `auto` what is free by now. Returns what there is to wait for, if anything."""
        busy = {unit for unit, name in self._units.items() if self._locks.holder(name)}
        shares = assign_devices(device_requests(self._job.job.executors), self._job.inventory, self._job.limit, busy)
        self.tasks = [replace(task, assignment=share) for task, share in zip(self.tasks, shares, strict=True)]
        if self._locks.take(names := self._names(self.tasks)):
            self._held = names
            return None
        units = {unit: self._units[unit] for share in shares for unit in share.device_ids if self._units}
        return in_use(self._locks, units, [path for task in self.tasks for path in _outputs(task)])

    def keep_only(self, tasks: Iterable[Task]) -> None:
        self._locks.release(self._held - (needed := self._names(tasks)))
        self._held &= needed

    def _names(self, tasks: Iterable[Task]) -> set[str]:
        names: set[str] = set()
        for task in tasks:
            names.update(_outputs(task), (self._units[unit] for unit in task.assignment.device_ids if self._units))
        return names


def _outputs(task: Task) -> list[str]:
    """Whoever gave it a lease holds them."""
    return [] if task.lease else task.written_paths


def await_all(take: Callable[[], str | None], is_stopped: Callable[[], object], say: Callable[[str], None]) -> bool:
    """`take` returns what there is to wait for, or None once it has all. Returns whether it came to that."""
    said = ""
    while not is_stopped():
        if (awaited := take()) is None:
            return True
        if awaited and awaited != said:
            say(said := awaited)
        time.sleep(POLL_SECONDS)
    return False


def in_use(locks: Locks, units: Mapping[DeviceId, str], paths: Iterable[str]) -> str:
    """Those of them that others hold, and who does. `units` have their locks' names."""
    by_holder: dict[int, list[str]] = {}
    for unit in sorted(units):
        if pid := locks.holder(units[unit]):
            by_holder.setdefault(pid, []).append(str(unit))
    things = [(device_list(labels), pid) for pid, labels in by_holder.items()]
    things += [(shown(path), pid) for path in paths if (pid := locks.holder(path))]
    return "; ".join(f"{thing}, in use by {described(pid)}" for thing, pid in things)
