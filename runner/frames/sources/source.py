"""Source: the frames of an input, as one sequence."""

from abc import ABC, abstractmethod

from runner.frames.frames import Origin
from runner.frames.sources.reader import Wait
from runner.frames.spec import Array, FrameSpec


class Source(ABC):
    total: int | None = None  # How many frames it will give, where that is known.
    is_stream = False  # Whether reading may wait on another process.
    may_vary = False  # Whether its frames may differ in size.

    @abstractmethod
    def peek(self) -> FrameSpec | None:
        """What the next frame is, or None at the end."""

    @abstractmethod
    def read(self, rows: Array) -> Origin:
        """After `peek`, reads at least one such frame and at most one for each row."""

    @property
    @abstractmethod
    def name(self) -> str:
        """What to call the place that the next frame comes from."""

    def read_later(self, rows: Array) -> tuple[Origin, Wait | None]:
        """As `read`, but may return before the rows are filled."""
        return self.read(rows), None

    def map(self, frames: int) -> tuple[Origin, Array] | None:
        """After `peek`, the next `frames` or all that are left, if they can be had without copying."""
        return None

    def is_ready(self) -> bool:
        """Whether `peek` would return without waiting for another process."""
        return True

    def close(self) -> None:  # noqa: B027 (most sources hold nothing open)
        pass
