"""The base classes of the readers, which read the frames of one file in order."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from runner.frames.frames import Timing
from runner.frames.sources.pools.device_decoder import DevicePixels
from runner.frames.spec import Array, FrameSpec, too_large

# A function that returns once background threads have filled the rows of a read.
Wait: TypeAlias = Callable[[], None]
# A function that puts the pixels of one frame in a row of bytes, on any thread. It raises what reading does.
Fill: TypeAlias = Callable[[Array], None]


class BadFile(Exception):
    """A file is damaged or unsuitable. The message is a phrase that follows the file's name."""


class MissingDecoder(Exception):
    """The library that reads a file is not installed. The message is a phrase that follows the file's name."""


def require_within_limits(spec: FrameSpec) -> None:
    if problem := too_large(spec):
        raise BadFile(f"is too large: {problem}")


class Reader(ABC):
    """Reads the frames of one file, in order. There is a subclass for each kind of file, chosen by `open_reader`.

    FileSequence calls `has_next`, looks at `spec`, and then calls `read`, `read_later` or `map`. The methods raise
    BadFile or OSError if the file is at fault.
    """

    spec: FrameSpec  # The spec of the next frame.
    timing: Timing | None = None  # That of the next frame, unless the rate implies it. Reads are then of one frame.
    count: int | None = None  # The number of whole frames, if that is known without reading them.
    stated_count = 0  # If `count` is None: the number of frames that the file's header suggests, if any.
    defect: str | None = None  # The damage that follows those frames, if any, as a BadFile message.
    on_device: DevicePixels | None = None  # The next frame, if a device has decoded it. Reading it is a download.

    @abstractmethod
    def has_next(self) -> bool:
        """Returns whether there is another frame. On a pipe, this may block."""

    @abstractmethod
    def read(self, rows: Array) -> int:
        """Reads at least one frame, and at most one for each of `rows`. Returns how many it read."""

    def read_later(self, rows: Array) -> tuple[int, Wait | None]:
        """Starts a `read`, and returns its count with a Wait if the rows are still being filled."""
        return self.read(rows), None

    def detach(self) -> Fill:
        """Moves past the next frame, and returns a function that writes its pixels to a row, on any thread."""
        self.read(pixels := np.empty((1, self.spec.nbytes), np.uint8))
        return lambda row: np.copyto(row, pixels[0])

    def is_ready(self) -> bool:
        """Returns whether `has_next` would return without waiting for another process."""
        return True

    def skip(self, frames: int) -> int:
        """Skips up to `frames` frames, and returns how many it skipped."""
        skipped = 0
        while skipped < frames and self.has_next():
            skipped += self.read(np.empty((1, self.spec.nbytes), np.uint8))
        return skipped

    def skip_with_progress(self, frames: int, on_progress: Callable[[], None]) -> int:
        """Does what `skip` does, and reports progress, so that decoding hours of video does not time out."""
        skipped = 0
        while skipped < frames and (more := self.skip(1 if self.count is None else frames - skipped)):
            skipped += more
            on_progress()
        return skipped

    def map(self, frames: int) -> Array | None:
        """Returns the next `frames` as a memory mapping of the file, or None if they cannot be mapped."""
        return None

    def close(self) -> None:  # noqa: B027 (most readers hold nothing open)
        pass


class TimedReader(Reader):
    """A Reader whose file has a timestamp for each frame."""

    rounding = Fraction(0)  # The most seconds by which storing a timestamp may have lowered it.

    @abstractmethod
    def next_time(self) -> Fraction | None:
        """Returns the time of the next frame, without decoding that if possible, or None at the end."""


def wait_for_read(count: int, wait: Wait | None) -> int:
    if wait:
        wait()
    return count


class CountedReader(Reader):
    """A Reader that knows its number of frames, and can seek to any of them."""

    count: int
    _next = 0

    @abstractmethod
    def _fill(self, first: int, rows: Array) -> Wait | None: ...

    def has_next(self) -> bool:
        if self._next == self.count and self.defect:
            raise BadFile(self.defect)
        return self._next < self.count

    def read(self, rows: Array) -> int:
        return wait_for_read(*self.read_later(rows))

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
    """Reads frames along the first axis of an array, in any memory order or byte order."""

    def __init__(self, spec: FrameSpec, frames: Array) -> None:
        self.spec, self.count, self._frames = spec, len(frames), frames

    def _fill(self, first: int, rows: Array) -> None:
        frames = self._frames[first : first + len(rows)]
        rows.view(self.spec.dtype).reshape(frames.shape)[:] = frames
