"""A compact log of the frames that have been processed, and of the input files that they came from."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from runner.frames.frames import Origin
from runner.storage.state import AppendLog


class FrameRange(NamedTuple):
    """The frames of one input file from the number `first` up to, but not including, `end`."""

    source: str
    first: int
    end: int


class FrameLog:
    """The frames processed so far, as ranges. Checkpoints save it, and OutputFiles derives its file names from it.

    `passed` holds every range but the last, which may still grow.
    """

    def __init__(self, runs: Iterable[FrameRange] = (), kept: int = 0) -> None:
        """The first `kept` ranges are whole files from an earlier run that finished, with their frame numbers then."""
        self.kept = kept
        self.passed = AppendLog[FrameRange]()
        self._growing: FrameRange | None = None
        for run in runs:
            self._begin(run)

    @property
    def last(self) -> FrameRange:
        assert self._growing is not None
        return self._growing

    @property
    def has_new_runs(self) -> bool:
        """Whether any range follows those that are kept from an earlier run."""
        return len(self.passed) >= self.kept

    def kept_runs(self) -> Iterator[FrameRange]:
        return itertools.islice(self, self.kept)

    def __iter__(self) -> Iterator[FrameRange]:
        yield from self.passed
        if self._growing:
            yield self._growing

    def add(self, origin: Origin) -> None:
        last, end = self._growing, origin.first + origin.count
        if last and (last.source, last.end) == (origin.source, origin.first):
            self._growing = FrameRange(last.source, last.first, end)
        else:
            self._begin(FrameRange(origin.source, origin.first, end))

    def sources(self) -> Iterator[str]:
        """Yields the name of each frame's input file, once per frame."""
        return (run.source for run in self for _ in range(run.first, run.end))

    def _begin(self, run: FrameRange) -> None:
        if self._growing:
            self.passed.append(self._growing)
        self._growing = run
