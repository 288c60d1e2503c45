"""Runs a combination's executors once: to check them against their goldens, or to time them."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from runner.execution.launcher import Launcher
from runner.execution.link import Ended, Link
from runner.execution.task import Task
from runner.execution.watched import Watched, run_executor, wait_for_news
from runner.report.progress import Observer
from runner.report.result import ExecutorResult
from runner.sweep.records import Sample
from runner.sweep.scratch import scratch_folder, stored_outputs


class Warm:
    """An executor's message that it has built its kernels and filled its ring."""


class Stopped(Exception):
    """By a signal."""


@dataclass(frozen=True)
class Bench:
    launcher: Launcher
    lock: int  # The descriptor of the sweep's locks.
    is_stopped: Callable[[], bool]

    def check(self, tasks: Sequence[Task]) -> dict[Task, ExecutorResult]:
        """One ordinary pass, with the output discarded."""
        results = {}
        for wave in _waves(tasks):
            originals = {replace(task, executor=replace(task.executor, output=None)): task for task in wave}
            with self._running(list(originals), run_executor) as running:
                for each, message in self._messages(running):
                    if isinstance(message, Ended):
                        results[originals[each.task]] = message.result
        return results

    def time(self, tasks: Sequence[Task], seconds: float) -> dict[Task, Sample] | tuple[Task, ExecutorResult]:
        """A sample of each, or the first that failed."""
        samples = {}
        for wave in _waves(tasks):
            with _clear_scratch(wave), self._running(wave, _time_executor, seconds) as running:
                warm = 0
                for each, message in self._messages(running):
                    if isinstance(message, Ended):
                        return each.task, message.result
                    if isinstance(message, Sample):
                        samples[each.task] = message
                    elif isinstance(message, Warm) and (warm := warm + 1) == len(wave):
                        for other in running:
                            other.tell()
                    if samples.keys() >= set(wave):
                        break
        return samples

    @contextmanager
    def _running(self, tasks: Sequence[Task], life: Callable[..., None], *args: object) -> Iterator[list[Watched]]:
        running: list[Watched] = []
        try:
            for task in tasks:
                running.append(
                    Watched(task, self.launcher.spawn(life, task, *args, descriptors=[self.lock]), Observer())
                )
            yield running
        finally:
            for each in running:
                each.end()

    def _messages(self, running: list[Watched]) -> Iterator[tuple[Watched, object]]:
        while running:
            wait_for_news(running)
            if self.is_stopped():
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
        units = set(task.allotment.units)
        free = next((wave for wave in waves if all(units.isdisjoint(other.allotment.units) for other in wave)), None)
        if free is None:
            waves.append(free := [])
        free.append(task)
    return waves


@contextmanager
def _clear_scratch(tasks: Sequence[Task]) -> Iterator[None]:
    def clear() -> None:
        for keys in (keys for task in tasks for keys in stored_outputs(task.executor).values()):
            shutil.rmtree(scratch_folder(keys), ignore_errors=True)

    clear()
    try:
        yield
    finally:
        clear()


def _time_executor(link: Link, task: Task, seconds: float) -> None:
    """Runs in the child, which alone may import the driver's bindings."""
    from runner.sweep.stopwatch import time_executor

    time_executor(link, task, seconds)
