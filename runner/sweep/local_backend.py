"""Executes a sweep's runs on this machine."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from runner.compute.device import Inventory
from runner.process.launcher import Launcher
from runner.process.messages import ExecutorCommand, Heartbeat, Measured, WarmedUp
from runner.report.progress import BUILDING, Observer
from runner.supervisor.child import Ended, Event, Printed
from runner.supervisor.reservation import Reservation, Resources
from runner.supervisor.watcher import Watcher
from runner.sweep.backend import Backend, Outcome, Stopped, SweepRun
from runner.sweep.scratch import scratch_folder, stored_outputs
from runner.task.task import Task

_TIME_EXECUTOR = "runner.executor.timing:time_executor"


class LocalBackend(Backend):
    def __init__(self, launcher: Launcher, inventory: Inventory, say: Callable[[str], None]) -> None:
        self._watcher, self._inventory, self._say = Watcher[Task](launcher), inventory, say
        self._has_built = False

    @contextmanager
    def reserved(self, tasks: Sequence[Task]) -> Iterator[None]:
        """Holds the devices of all the tasks, so that nothing else runs between their repeats either."""
        wanted = Resources(
            {each for task in tasks for each in task.assignment.device_ids}, set(_scratch_folders(tasks))
        )
        with Reservation(self._inventory) as self._reservation:
            if not self._reservation.wait_for(lambda: wanted, lambda: self.is_stopped, self._say_waiting):
                raise Stopped
            yield

    def outcomes(self, runs: Iterable[SweepRun]) -> Iterator[tuple[SweepRun, Outcome]]:
        return ((run, self.outcome(run)) for run in runs)

    def outcome(self, run: SweepRun) -> Outcome:
        return self._check(run.tasks) if run.seconds is None else self._time(run.tasks, run.seconds)

    def _check(self, tasks: Sequence[Task]) -> Outcome:
        results: Outcome = {}
        for group in _concurrent_groups([replace(task, executor=replace(task.executor, outputs=())) for task in tasks]):
            with self._watcher:
                for task, event in self._run(group, Task.entry_point):
                    if isinstance(event, Ended):
                        results[task.executor.name] = event.result_for(task)
        return results

    def _time(self, tasks: Sequence[Task], seconds: float) -> Outcome:
        """Times each group of tasks together, starting the clock once all of the group have warmed up."""
        samples: Outcome = {}
        for group in _concurrent_groups(tasks):
            with _clear_scratch(group), self._watcher:
                warmed_up = 0
                for task, event in self._run(group, _TIME_EXECUTOR, seconds):
                    if isinstance(event, Ended):
                        return {task.executor.name: event.result_for(task)}
                    if isinstance(event, Measured):
                        samples[task.executor.name] = event.sample
                    elif isinstance(event, WarmedUp) and (warmed_up := warmed_up + 1) == len(group):
                        for child in self._watcher.children.values():
                            child.send(ExecutorCommand.START_TIMING)
                    if all(each.executor.name in samples for each in group):
                        break
        return samples

    def _run(self, tasks: Sequence[Task], entry_point: str, *args: object) -> Iterator[tuple[Task, Event]]:
        """Starts a child for each task, and yields their events."""
        descriptors = [self._reservation.descriptor]
        for task in tasks:
            timeout = task.executor.keys.timeout
            self._watcher.start(task, entry_point, task, *args, timeout=timeout, descriptors=descriptors)
        for task, event in self._watcher.events(self._raise_if_stopped):
            if isinstance(event, Printed):
                Observer().printed(task.job, task.executor.name, event.line)
            elif isinstance(event, Heartbeat) and event.is_building and not self._has_built:
                self._has_built = True
                self._say(BUILDING)
            yield task, event

    def _raise_if_stopped(self) -> None:
        if self.is_stopped:
            raise Stopped

    def _say_waiting(self, holders: str) -> None:
        self._say(f"waiting for {holders}")


def _concurrent_groups(tasks: Sequence[Task]) -> list[list[Task]]:
    """Groups the tasks that can run together, which is all of them unless `auto` has run out of devices."""
    groups: list[list[Task]] = []
    for task in tasks:
        device_ids = set(task.assignment.device_ids)
        free = next(
            (group for group in groups if all(device_ids.isdisjoint(other.assignment.device_ids) for other in group)),
            None,
        )
        if free is None:
            groups.append(free := [])
        free.append(task)
    return groups


def _scratch_folders(tasks: Sequence[Task]) -> Iterator[str]:
    return (scratch_folder(keys, task.options.node) for task in tasks for _, keys in stored_outputs(task.executor))


@contextmanager
def _clear_scratch(tasks: Sequence[Task]) -> Iterator[None]:
    def clear() -> None:
        for folder in _scratch_folders(tasks):
            shutil.rmtree(folder, ignore_errors=True)

    clear()
    try:
        yield
    finally:
        clear()
