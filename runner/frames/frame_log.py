"""A compact log of the frames that have been processed, and of the input files that they came from."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from runner.frames.frames import Origin
from runner.storage.state import AppendLog, State


class FrameRange(NamedTuple):
    """The frames of one input file from the number `first` up to, but not including, `end`."""

    source: str
    first: int
    end: int


class FrameLog:
    """The frames processed so far, as ranges. Checkpoints save it.

    `completed` holds every range but the last, which may still grow.
    """

    def __init__(self, ranges: Iterable[FrameRange] = (), kept: int = 0) -> None:
        """The first `kept` ranges are whole files from an earlier run that finished, with their frame numbers then."""
        self.kept = kept
        self.completed = AppendLog[FrameRange]()
        self._last: FrameRange | None = None
        for frame_range in ranges:
            self._begin(frame_range)

    @classmethod
    def resumed(cls, state: State) -> "FrameLog":
        ranges = (FrameRange(*each) for each in itertools.chain(state["runs"], state["last_run"]))
        log = cls(ranges, state.get("kept", 0))
        log.completed.resume()
        return log

    def state(self) -> State:
        return {"runs": self.completed.new_items(), "last_run": [self._last] if self._last else [], "kept": self.kept}

    @property
    def last(self) -> FrameRange:
        assert self._last is not None
        return self._last

    @property
    def has_new_ranges(self) -> bool:
        """Whether any range follows those that are kept from an earlier run."""
        return len(self.completed) >= self.kept

    def kept_ranges(self) -> Iterator[FrameRange]:
        return itertools.islice(self, self.kept)

    def __iter__(self) -> Iterator[FrameRange]:
        yield from self.completed
        if self._last:
            yield self._last

    def add(self, origin: Origin) -> None:
        last, end = self._last, origin.first + origin.count
        if last and (last.source, last.end) == (origin.source, origin.first):
            self._last = FrameRange(last.source, last.first, end)
        else:
            self._begin(FrameRange(origin.source, origin.first, end))

    def sources(self) -> Iterator[str]:
        """Yields the name of each frame's input file, once per frame."""
        return (frame_range.source for frame_range in self for _ in range(frame_range.first, frame_range.end))

    def _begin(self, frame_range: FrameRange) -> None:
        if self._last:
            self.completed.append(self._last)
        self._last = frame_range
