"""The base class of the comparisons with each kind of golden file."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

from runner.errors import InputError, counted
from runner.frames.frames import FramesOrRecord
from runner.golden.keys import GoldenKeys
from runner.golden.tally import Tally
from runner.storage.state import State


class NoGolden(InputError):
    """A golden file is missing or empty."""


class Check(ABC):
    """Compares a stream of frames or records with one golden, and adds the results to a Tally.

    Golden creates one for each golden that it opens. The constructor and the methods raise InputError if the golden is
    missing or broken.
    """

    def __init__(self, keys: GoldenKeys, tally: Tally) -> None:
        self.keys, self.tally = keys, tally
        self.name = keys.title
        self.frames_seen = 0
        self.on_progress: Callable[[], None] = lambda: None  # Called while frames of the golden are skipped.
        if keys.is_plain_path:
            path = keys.path[0]
            if not os.path.exists(path):
                raise self.broken("does not exist", NoGolden)
            if os.path.isfile(path) and not os.path.getsize(path):
                raise self.broken("is empty", NoGolden)

    def write(self, item: FramesOrRecord) -> None:
        self.frames_seen += item.origin.count
        self.compare(item)

    def finish(self) -> None:
        if (expected := self.length()) != self.frames_seen:
            self.tally.problem(f"{self.name} has {counted(expected, 'frame')}, and the output has {self.frames_seen}")

    def state(self) -> State:
        return {"made": self.frames_seen}

    def resume(self, state: State, sources: Iterable[str]) -> None:
        """Skips the frames that were compared before the checkpoint. `sources` has the input file of each."""
        self.frames_seen = state["made"]

    def broken(self, problem: str, kind: type[InputError] = InputError) -> InputError:
        """Returns the error to raise for a problem with the golden itself."""
        return kind(f"{self.name} {problem}", self.keys.place("path"))

    @abstractmethod
    def compare(self, item: FramesOrRecord) -> None:
        """Compares the next item. Frames beyond the golden's last are ignored here, and `finish` reports them."""

    @abstractmethod
    def length(self) -> int:
        """Returns the golden's number of frames, reading to its end if need be."""

    @abstractmethod
    def close(self) -> None: ...
