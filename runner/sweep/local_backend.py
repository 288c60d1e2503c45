"""Bench: the Lab that is this machine."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from runner.compute.device import Inventory
from runner.process.launcher import Launcher
from runner.process.parent import Ended, Parent
from runner.report.progress import Observer
from runner.supervisor.locks import Locks
from runner.supervisor.reservation import await_all, in_use
from runner.supervisor.watcher import Watched, run_executor, wait_for_news
from runner.sweep.backend import Backend, Outcome, Stopped, SweepRun
from runner.sweep.records import Sample
from runner.sweep.scratch import scratch_folder, stored_outputs
from runner.task.devices import lock_names
from runner.task.task import Task


class Warm:
    """An executor's message that it has built its kernels and filled its ring."""


class LocalBackend(Backend):
    def __init__(self, launcher: Launcher, locks: Locks, inventory: Inventory, say: Callable[[str], None]) -> None:
        self._launcher, self._locks, self._inventory, self._say = launcher, locks, inventory, say

    @contextmanager
    def reserved(self, tasks: Sequence[Task]) -> Iterator[None]:
        """So that nothing runs between their repeats either."""
        names, folders = lock_names(self._inventory), set(_scratch_folders(tasks))
        units = {unit: names[unit] for task in tasks for unit in task.assignment.device_ids}

        def take() -> str | None:
            return None if self._locks.take([*units.values(), *folders]) else in_use(self._locks, units, folders)

        if not await_all(take, lambda: self.is_stopped, lambda awaited: self._say(f"waiting for {awaited}")):
            raise Stopped
        yield

    def outcomes(self, runs: Iterable[SweepRun]) -> Iterator[tuple[SweepRun, Outcome]]:
        return ((run, self.outcome(run)) for run in runs)

    def outcome(self, run: SweepRun) -> Outcome:
        return self._check(run.tasks) if run.seconds is None else self._time(run.tasks, run.seconds)

    def _check(self, tasks: Sequence[Task]) -> Outcome:
        results: Outcome = {}
        for wave in _waves([replace(task, executor=replace(task.executor, output=None)) for task in tasks]):
            with self._running(wave, run_executor) as running:
                for _, message in self._messages(running):
                    if isinstance(message, Ended):
                        results[message.result.name] = message.result
        return results

    def _time(self, tasks: Sequence[Task], seconds: float) -> Outcome:
        samples: Outcome = {}
        for wave in _waves(tasks):
            with _clear_scratch(wave), self._running(wave, _time_executor, seconds) as running:
                warm = 0
                for each, message in self._messages(running):
                    if isinstance(message, Ended):
                        return {message.result.name: message.result}
                    if isinstance(message, Sample):
                        samples[each.task.executor.name] = message
                    elif isinstance(message, Warm) and (warm := warm + 1) == len(wave):
                        for other in running:
                            other.tell()
                    if all(task.executor.name in samples for task in wave):
                        break
        return samples

    @contextmanager
    def _running(self, tasks: Sequence[Task], life: Callable[..., None], *args: object) -> Iterator[list[Watched]]:
        running: list[Watched] = []
        try:
            for task in tasks:
                running.append(
                    Watched(
                        task, self._launcher.spawn(life, task, *args, descriptors=[self._locks.descriptor]), Observer()
                    )
                )
            yield running
        finally:
            for each in running:
                each.end()

    def _messages(self, running: list[Watched]) -> Iterator[tuple[Watched, object]]:
        while running:
            wait_for_news(running)
            if self.is_stopped:
                raise Stopped
            for each in running.copy():
                for message in each.hear():
                    if isinstance(message, Ended):
                        running.remove(each)
                    yield each, message


def _waves(tasks: Sequence[Task]) -> list[list[Task]]:
    """All in one, unless `auto` has run out of devices and some take turns."""
    waves: list[list[Task]] = []
    for task in tasks:
        units = set(task.assignment.device_ids)
        free = next(
            (wave for wave in waves if all(units.isdisjoint(other.assignment.device_ids) for other in wave)), None
        )
        if free is None:
            waves.append(free := [])
        free.append(task)
    return waves


def _scratch_folders(tasks: Sequence[Task]) -> Iterator[str]:
    return (
        scratch_folder(keys, task.options.node) for task in tasks for keys in stored_outputs(task.executor).values()
    )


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


def _time_executor(parent: Parent, task: Task, seconds: float) -> None:
    """Runs in the child, which alone may import the driver's bindings."""
    from runner.executor.timing import time_executor

    time_executor(parent, task, seconds)
