"""Decides when each job starts on this machine, and on which devices."""

from collections import deque
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice

from runner.job.model import ExecutorConfig
from runner.report.progress import Observer
from runner.supervisor.ordering import predecessors
from runner.supervisor.preflight import CheckedJob
from runner.supervisor.reservation import Reservation, Resources
from runner.task.devices import DeviceId, assign_devices, device_requests, share_devices
from runner.task.task import Task

# A case may start before this many earlier ones that must wait. A bound keeps each turn short in a large matrix.
_LOOK_AHEAD = 32


def side_by_side(jobs: Sequence[CheckedJob]) -> Iterator[list[CheckedJob]]:
    """Yields the jobs in groups that may run at the same time: a job's cases, unless they use pipes, or one job."""
    for _, group in groupby(jobs, lambda job: job.job if job.job.is_piped else job.job.group):
        yield list(group)


def resources_of(tasks: Iterable[Task]) -> Resources:
    """Returns what tasks must have locked. The outputs of a task with a lease are locked by whoever gave it that."""
    devices, paths = list[DeviceId](), list[str]()
    for task in tasks:
        devices += task.assignment.device_ids
        paths += [] if task.lease else task.written_paths
    return Resources(devices, paths)


class JobQueue:
    """The jobs of one group that have yet to get their devices and outputs. The Supervisor asks it on every turn."""

    def __init__(self, jobs: Sequence[CheckedJob], reservation: Reservation, observer: Observer) -> None:
        self.is_blocked = False  # Whether nothing of ours is running, and another process has what the jobs need.
        self._jobs, self._reservation, self._observer = deque(jobs), reservation, observer
        self._predecessors = predecessors(jobs) if jobs[1:] else {}
        self._window = _LOOK_AHEAD + len(jobs[0].inventory.cores) + len(jobs[0].inventory.cards)
        self._has_cases, self._last_awaited = bool(jobs[1:]), ""

    def __bool__(self) -> bool:
        return bool(self._jobs)

    @property
    def tasks(self) -> list[Task]:
        return [each.task for job in self._jobs for each in job.executors]

    def take_startable(self, active: Sequence[Task], ended: Container[ExecutorConfig]) -> list[Task]:
        """Locks the devices and outputs of each job that can start beside the `active` tasks, and returns its tasks.

        Devices are chosen again on each call, so that `auto` gets whatever comes free.
        """
        ready = [job for job in islice(self._jobs, self._window) if self._is_ready(job, ended)]
        ours, running = set(resources_of(active).devices), len({task.job for task in active})
        others = self._reservation.busy_devices() if ready else set()
        started: list[Task] = []
        for at, job in enumerate(ready):
            if not (tasks := self._with_devices(job, ours | others, len(ready) - at, running)):
                break
            if not ours.isdisjoint((wanted := resources_of(tasks)).devices):
                continue
            if self._reservation.take(wanted):
                self._jobs.remove(job)
                ours, running = ours.union(wanted.devices), running + 1
                # Executors that name their devices go first, in case `auto` has had to share those.
                started += sorted(tasks, key=lambda task: not task.executor.keys.devices)
            elif not running and not at and (holders := self._reservation.holders_of(wanted)) != self._last_awaited:
                self._last_awaited = holders
                if holders:
                    self._observer.waiting(job.job.name, holders)
        self.is_blocked = bool(self._jobs) and not running
        return started

    def _is_ready(self, job: CheckedJob, ended: Container[ExecutorConfig]) -> bool:
        own = job.job.executors
        return all(other in ended or other in own for each in own for other in self._predecessors.get(each, ()))

    def _with_devices(self, job: CheckedJob, busy: set[DeviceId], cases: int, running: int) -> list[Task]:
        """Returns the job's tasks with the devices that they would get now, or none if too few are free."""
        inventory, limit = job.inventory, job.limit
        automatic = [each.task.assignment for each in job.executors if not each.task.executor.keys.devices]
        if self._has_cases and automatic:
            if not (share := share_devices(automatic, inventory, busy, cases, running)):
                return []
            inventory, limit = share
        assignments = assign_devices(device_requests(job.job.executors), inventory, limit, busy)
        return [replace(each.task, assignment=got) for each, got in zip(job.executors, assignments, strict=True)]
