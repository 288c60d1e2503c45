"""The interface between a sweep and the place where its runs execute: this machine or a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TypeAlias

from runner.compute.device import Inventory
from runner.report.sample import Sample
from runner.result import ExecutorResult
from runner.task.task import Task

# What a run produced, by executor name. A golden check gives a result for each executor. A timed run gives a sample for
# each, or else only the result of the first executor that failed.
Outcome: TypeAlias = dict[str, Sample | ExecutorResult]


class Stopped(Exception):
    """Raised when a sweep stops before its end."""


@dataclass(frozen=True, eq=False)
class SweepRun:
    """One run of a combination's executors: either a timed run, or a check against their goldens and truth."""

    tasks: Sequence[Task]
    inventory: Inventory  # The inventory from which the tasks' devices were assigned.
    seconds: float | None  # How long to time them. None means one ordinary pass that checks the goldens.


class Backend(ABC):
    """Executes the runs that a Sweeper asks for. `reserved` and `outcomes` raise Stopped if the sweep must stop."""

    is_stopped = False

    def interrupt(self) -> None:
        """Asks the sweep to stop. It is safe to call from a signal handler."""
        self.is_stopped = True

    @abstractmethod
    def reserved(self, tasks: Sequence[Task]) -> AbstractContextManager[None]:
        """Returns the context in which all runs of these tasks take place, so that a backend can hold their devices."""

    @abstractmethod
    def outcomes(self, runs: Iterable[SweepRun]) -> Iterator[tuple[SweepRun, Outcome]]:
        """Executes the runs, and yields each with its outcome. A run is taken from `runs` only when it can begin."""
