"""Carries what a pipeline remembers of earlier frames across a checkpoint."""

import itertools
from collections.abc import Callable, Mapping

from runner.frames.frame_log import FrameLog, FrameRange
from runner.frames.sinks.sink import PipelineState
from runner.stages.core.pipeline import Stages
from runner.storage.state import State


class PipelineMemory:
    """Says when a checkpoint can be taken and what it must hold, and where a resumed run must begin to read.

    A pipeline that remembers a fixed number of frames reads those again. Any other has its state saved, which it can
    give only between batches. If that state cannot be saved, the current input file is read again from its start.
    """

    def __init__(self, stages: Stages, notify: Callable[[str], None]) -> None:
        self._frames, self._notify = stages.frames_remembered, notify
        self.is_saved = self._frames is None  # Whether checkpoints hold the state.
        self.resumed_state: Mapping[str, bytes] = {}
        self._state: Mapping[str, bytes] | None = None
        self._is_current = False  # Whether no frame has been written since `_state` was taken.

    @property
    def allows_checkpoint(self) -> bool:
        return self._is_current or not self.is_saved

    def note_write(self) -> None:
        self._is_current = False

    def take(self, state: PipelineState) -> None:
        """Keeps the state as it is after the last write."""
        self._state = {key: each for key, each in state.items() if isinstance(each, bytes)}
        self._is_current = True
        if reason := next((each for each in state.values() if not isinstance(each, bytes)), None):
            self._state, self.is_saved = None, False
            self._notify(f"a resume will read its current input file again from the start, as {reason}")

    def snapshot(self) -> State:
        return {"pipeline": self._state} if self._frames is None else {}

    def resume(self, saved: State, log: FrameLog) -> FrameLog:
        """Returns the log of the frames that need not be read again. The others' results must be thrown away."""
        # There is no entry if version 0.1 saved it, or if the run only adds input files. The state is then empty.
        if self._frames is None and (state := saved.get("pipeline", {})) is not None:
            self.resumed_state = state
            return log
        if self._frames == 0 or not log.has_new_ranges:
            return log
        # Only a later range is sure to begin where its file does. The first may be part of a longer stretch.
        source, first, end = log.last
        start = max(first if log.completed else 0, end - self._frames if self._frames else 0)
        return FrameLog(itertools.chain(log.completed, [FrameRange(source, min(first, start), start)]), log.kept)
