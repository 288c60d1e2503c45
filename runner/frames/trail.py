"""Trail: which frames have gone by, and from which files."""

from collections.abc import Iterator
from typing import NamedTuple

from runner.frames.frames import Origin


class Run(NamedTuple):
    source: str
    first: int
    end: int


class Trail:
    def __init__(self, runs: list[Run] | None = None) -> None:
        self.runs = runs or []

    def add(self, origin: Origin) -> None:
        first, end = origin.first, origin.first + origin.count
        if self.runs and (self.runs[-1].source, self.runs[-1].end) == (origin.source, first):
            first = self.runs.pop().first
        self.runs.append(Run(origin.source, first, end))

    def sources(self) -> Iterator[str]:
        """One for each frame."""
        return (run.source for run in self.runs for _ in range(run.first, run.end))
