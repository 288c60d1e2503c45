"""Lab: where a sweep's runs are taken."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TypeAlias

from runner.compute.device import Inventory
from runner.report.sample import Sample
from runner.result import ExecutorResult
from runner.task.task import Task

# By executor. A check gives results. A timed run gives samples, or else the result of the first that failed.
Outcome: TypeAlias = dict[str, Sample | ExecutorResult]


class Stopped(Exception):
    """Before the sweep's end."""


@dataclass(frozen=True, eq=False)
class SweepRun:
    """Of one combination's executors."""

    tasks: Sequence[Task]
    inventory: Inventory  # That their devices are from.
    seconds: float | None  # None is one ordinary pass, to check them against their goldens.


class Backend(ABC):
    """Its methods raise Stopped."""

    is_stopped = False

    def interrupt(self) -> None:
        """Safe in a signal handler."""
        self.is_stopped = True

    @abstractmethod
    def reserved(self, tasks: Sequence[Task]) -> AbstractContextManager[None]:
        """Around all of their runs."""

    @abstractmethod
    def outcomes(self, runs: Iterable[SweepRun]) -> Iterator[tuple[SweepRun, Outcome]]:
        """A run is taken from `runs` only as it begins."""
