"""Clip: the frames of one file, read in order."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from runner.frames.spec import Array, FrameSpec

# Returns once rows that are being filled in the background are whole. It must be called, and only once.
Wait: TypeAlias = Callable[[], None]


class BadFile(Exception):
    """What is wrong with a file, as a phrase that follows its name."""


class MissingDecoder(Exception):
    """The library that reads a file is not installed. The message is a phrase that follows the file's name."""


class Reader(ABC):
    spec: FrameSpec  # Of the next frame.
    count: int | None = None  # Of whole frames, where that is known without reading them.
    defect: str | None = None  # What is wrong with whatever follows them.

    @abstractmethod
    def has_next(self) -> bool:
        """Waits, if it must, to know."""

    @abstractmethod
    def read(self, rows: Array) -> int:
        """Fills at least the first of `rows`, a frame each, and returns how many it filled."""

    def read_later(self, rows: Array) -> tuple[int, Wait | None]:
        """As `read`, but may return before the rows are filled."""
        return self.read(rows), None

    def is_ready(self) -> bool:
        """Whether `has_next` would return without waiting for another process."""
        return True

    def skip(self, frames: int) -> int:
        """Passes over up to `frames`, and returns how many there were."""
        skipped = 0
        while skipped < frames and self.has_next():
            skipped += self.read(np.empty((1, self.spec.nbytes), np.uint8))
        return skipped

    def map(self, frames: int) -> Array | None:
        """The next `frames` as the file's own pages, if they lie there tightly packed."""
        return None

    def close(self) -> None:  # noqa: B027 (most clips hold nothing open)
        pass


def awaited(count: int, wait: Wait | None) -> int:
    if wait:
        wait()
    return count


class CountedReader(Reader):
    """A clip that can go straight to any of its frames."""

    count: int
    _next = 0

    @abstractmethod
    def _fill(self, first: int, rows: Array) -> Wait | None: ...

    def has_next(self) -> bool:
        if self._next == self.count and self.defect:
            raise BadFile(self.defect)
        return self._next < self.count

    def read(self, rows: Array) -> int:
        return awaited(*self.read_later(rows))

    def read_later(self, rows: Array) -> tuple[int, Wait | None]:
        rows = rows[: self.count - self._next]
        wait = self._fill(self._next, rows)
        self._next += len(rows)
        return len(rows), wait

    def skip(self, frames: int) -> int:
        skipped = min(frames, self.count - self._next)
        self._next += skipped
        return skipped


class ArrayReader(CountedReader):
    """Frames along the first axis of an array, in any memory order or byte order."""

    def __init__(self, spec: FrameSpec, frames: Array) -> None:
        self.spec, self.count, self._frames = spec, len(frames), frames

    def _fill(self, first: int, rows: Array) -> None:
        frames = self._frames[first : first + len(rows)]
        rows.view(self.spec.dtype).reshape(frames.shape)[:] = frames
