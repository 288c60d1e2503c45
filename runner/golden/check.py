"""Check: compares a stream of frames or records with one golden."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

from runner.errors import InputError, counted, shown
from runner.frames.frames import FramesOrRecord
from runner.golden.keys import GoldenKeys
from runner.golden.tally import Tally
from runner.storage.state import State


class NoGolden(InputError):
    """The file is missing, or has nothing in it."""


class Check(ABC):
    """Raises InputError, when made or later, if the golden is missing or broken."""

    def __init__(self, keys: GoldenKeys, tally: Tally) -> None:
        self.keys, self.tally = keys, tally
        self.name = ", ".join(map(shown, keys.path)) or f"the pattern {keys.pattern}"
        self.made = 0
        self.on_progress: Callable[[], None] = lambda: None  # While it passes over frames.
        if keys.is_plain_path:
            path = keys.path[0]
            if not os.path.exists(path):
                raise self.broken("does not exist", NoGolden)
            if os.path.isfile(path) and not os.path.getsize(path):
                raise self.broken("is empty", NoGolden)

    def write(self, item: FramesOrRecord) -> None:
        self.made += item.origin.count
        self.compare(item)

    def finish(self) -> None:
        if (expected := self.length()) != self.made:
            self.tally.problem(f"{self.name} has {counted(expected, 'frame')}, and the output has {self.made}")

    def state(self) -> State:
        return {"made": self.made}

    def resume(self, state: State, sources: Iterable[str]) -> None:
        """Passes over what was compared by the time of `state`: a frame from each of `sources`."""
        self.made = state["made"]

    def broken(self, problem: str, kind: type[InputError] = InputError) -> InputError:
        return kind(f"{self.name} {problem}", self.keys.place("path"))

    @abstractmethod
    def compare(self, item: FramesOrRecord) -> None:
        """Frames beyond the golden's last are passed over: `finish` reports them."""

    @abstractmethod
    def length(self) -> int:
        """The golden's number of frames, reading to its end if need be."""

    @abstractmethod
    def close(self) -> None: ...
