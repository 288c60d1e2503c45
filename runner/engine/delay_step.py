"""Runs a `delay`. Frames are copied where they are, and only those that the next batch needs are kept on the host."""

import pickle
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from runner.compute.rows import BufferRow
from runner.engine.batch import Batch, FrameState
from runner.engine.host_step import NodeStep
from runner.frames.frames import Frames
from runner.stages.core.pipeline import Stages
from runner.stages.core.schedule import is_recursive
from runner.stages.delay import DELAYED, Delay


class _History(NamedTuple):
    file: object  # Tells the input files apart, and the stretches of one file that have frames of another size.
    # The values of the last frames, oldest first: arrays or BufferRows if they are stored, and otherwise items.
    values: deque[Any]


class DelayStep(NodeStep):
    """Gives each frame the remembered value. A recursive delay's StoreStep adds the next, in a later section."""

    def __init__(self, stages: Stages, number: int) -> None:
        super().__init__(stages, number)
        assert isinstance(self.node.stage, Delay)
        self._length, self._is_recursive = self.node.stage.frames, is_recursive(number, self.node)
        self._device_side = stages.device_side
        self._history = _History(None, deque())
        self._taken_from: _History | None = None  # The history that the frame in flight began with.
        self._is_stored_yet = threading.Semaphore()

    def run(self, batch: Batch, frames: Iterator[FrameState]) -> Iterator[FrameState]:
        every, side = list(frames), self._device_side[self.number]
        if self._is_recursive:
            self._is_stored_yet.acquire()
        history, copies, used = self._history, [], []
        for frame in (each for each in every if not each.is_dropped):
            file = frame.origin.source, batch.plan.values[self.number][1] if self._is_stored else None
            if file != history.file:
                frame.restarted_delays += (self.number,)
                history = _History(file, deque([self._value(batch, frame, self.node.given, side)] * self._length))
            used.append(oldest := history.values[0])
            if self._is_stored:
                copies.append((oldest, self._value(batch, frame, self.number, side)))
            else:
                frame.items[self.number] = replace(oldest, origin=frame.origin)
            if not self._is_recursive:
                history.values.popleft()
                history.values.append(self._value(batch, frame, self.node.others[DELAYED], side))
        batch.queue.device.copy_rows(batch.slot, copies)
        if self._is_recursive:
            self._taken_from = self._on_host(batch, history)
        else:
            self._history = self._on_host(batch, history, used)
        return iter(every)

    def store(self, batch: Batch, frame: FrameState) -> None:
        """Remembers the later value of a recursive delay's only frame in flight. A dropped frame leaves no trace."""
        if not frame.is_dropped and (history := self._taken_from):
            oldest, side = history.values.popleft(), self._device_side[-self.number]
            history.values.append(self._value(batch, frame, self.node.others[DELAYED], side))
            self._history = self._on_host(batch, history, [oldest])
        if batch.states is not None:
            batch.states[str(self.number)] = pickle.dumps(self._history)
        self._is_stored_yet.release()

    def state(self) -> bytes | None:
        return None if self._is_recursive else pickle.dumps(self._history)

    def resume(self, state: bytes) -> None:
        self._history = pickle.loads(state)

    def _value(self, batch: Batch, frame: FrameState, value: int, device_side: set[int]) -> Any:
        if self._is_stored:
            return BufferRow(batch.plan.values[value][0], frame.row, value in device_side)
        item = batch.item(value, frame)
        return replace(item, data=item.data.copy()) if isinstance(item, Frames) else item

    def _on_host(self, batch: Batch, history: _History, used: list[Any] | None = None) -> _History:
        """Returns the history with copies in place of the batch's own rows, which the next batch will overwrite."""
        rows = dict.fromkeys(each for each in history.values if isinstance(each, BufferRow))
        if not rows:
            return history
        still_needed, nbytes = set(map(id, history.values)), next(iter(rows)).buffer.pitch
        # Arrays are used again, since the pages of a new one would have to be faulted in.
        spare = {id(each): each for each in used or () if isinstance(each, np.ndarray) and each.nbytes == nbytes}
        free = [array for key, array in spare.items() if key not in still_needed]
        copies = {row: free.pop() if free else np.empty(nbytes, np.uint8) for row in rows}
        batch.queue.device.copy_rows(batch.slot, copies.items())
        return _History(
            history.file, deque(copies[each] if isinstance(each, BufferRow) else each for each in history.values)
        )


class StoreStep(NodeStep):
    """The second half of a recursive delay, which runs once the later value has been made."""

    def __init__(self, stages: Stages, delay: DelayStep) -> None:
        super().__init__(stages, delay.number)
        self._delay = delay

    def run(self, batch: Batch, frames: Iterator[FrameState]) -> Iterator[FrameState]:
        (frame,) = frames
        self._delay.store(batch, frame)
        yield frame
