"""Compares a shard's frames with the golden, so that the join can give the verdict without their pixels."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict

from runner.errors import InputError
from runner.frames.frames import Findings, Frames, FramesOrRecord, Origin
from runner.frames.spec import NamedSpec
from runner.golden.compare import Comparison
from runner.golden.frames_check import SampleCheck, frames_check
from runner.golden.keys import GoldenKeys
from runner.golden.tally import Tally
from runner.storage.state import State


class _Recorder(Tally):
    """A Tally that also records what was found for each frame since `begin`."""

    def begin(self) -> None:
        self.found: list[State | None] = []
        self.has_worst = False

    def add_equal(self, origin: Origin, has_size: bool = True) -> None:
        self.found += [None] * origin.count

    def add(self, origin: Origin, found: Comparison) -> bool:
        self.found.append(asdict(found))
        self.has_worst |= super().add(origin, found)
        return False


class ShardComparison:
    """Finds differences, and gives no verdict. A golden that is missing, broken or short is left for the join."""

    def __init__(self, keys: GoldenKeys, start: int, golden_start: int, on_progress: Callable[[], None]) -> None:
        """The shard begins at the frame `start`, and the golden file for that frame at the frame `golden_start`."""
        self._keys, self._start, self._golden_start = keys, start, golden_start
        self._recorder, self._on_progress = _Recorder(keys), on_progress
        self._source: str | None = None
        self._check: SampleCheck | None = None
        self._is_opened = False

    def findings(self, item: FramesOrRecord) -> Findings | None:
        """Returns the differences, or None if the join needs the pixels, as it does for pictures of the worst frame."""
        if not isinstance(item, Frames) or isinstance(item.spec, NamedSpec):
            return None
        origin, recorder = item.origin, self._recorder
        if self._keys.is_by_stem and origin.source != self._source:
            self.close()
            self._source, self._is_opened = origin.source, False
            if origin.first != self._start:  # The shard may begin in the middle of its first file.
                self._golden_start = origin.first
        at = origin.first - self._golden_start
        recorder.begin()
        with suppress(InputError, OSError):
            if not self._is_opened:
                self._is_opened = True
                keys = self._keys.for_stem(origin.stem) if self._keys.is_by_stem else self._keys
                self._check = frames_check(keys, recorder)
                self._check.on_progress = self._on_progress
                self._check.skip(item.spec, at)
            if self._check:
                self._check.compare(item)
        if len(recorder.found) < origin.count:
            self.close()
        return Findings(at, recorder.found) if self._check and not recorder.has_worst else None

    def state(self) -> State:
        return {"source": self._source, "golden_start": self._golden_start}

    def resume(self, state: State) -> None:
        self._source, self._golden_start = state["source"], state["golden_start"]

    def close(self) -> None:
        if self._check:
            self._check.close()
        self._check = None
