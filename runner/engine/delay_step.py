"""Runs a `delay`. Frames are copied where they are, and only those that the next batch needs are kept on the host.

A short recursive delay on one device copies nothing: the memory of the later value becomes a later batch's delay.
"""

import pickle
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from runner.compute.memory import DeviceMemory, HostVisible, MemoryPool
from runner.compute.rows import BufferRow
from runner.engine.batch import Batch, FrameState
from runner.engine.host_step import NodeStep
from runner.frames.frames import Frames
from runner.stages.core.base import DeviceStage
from runner.stages.core.pipeline import Stages
from runner.stages.core.schedule import is_recursive
from runner.stages.delay import DELAYED, Delay

_MOST_FRAMES_ON_DEVICE = 4  # The planner does not count their memory.


class _OnDevice(NamedTuple):
    """A frame that stays in the memory in which it was made."""

    memory: DeviceMemory
    nbytes: int


class _History(NamedTuple):
    file: object  # Tells the input files apart, and the stretches of one file that have frames of another size.
    # The values of the last frames, oldest first: arrays, BufferRows or _OnDevice if they are stored, or else items.
    values: deque[Any]


class DelayStep(NodeStep):
    """Gives each frame the remembered value. A recursive delay's StoreStep adds the next, in a later section."""

    def __init__(self, stages: Stages, number: int, devices: int) -> None:
        super().__init__(stages, number)
        assert isinstance(self.node.stage, Delay)
        self._length, self._is_recursive = self.node.stage.frames, is_recursive(number, self.node)
        self._device_side = stages.device_side
        self._stays_on_device = (
            self._is_recursive
            and devices == 1
            and self._length <= _MOST_FRAMES_ON_DEVICE
            and number in stages.device_side[number]
            and isinstance(stages.maker(self.node.others[DELAYED]), DeviceStage)
            and not any(stage.runs_user_code for stage in stages.on_device)  # A user's kernel may write to its input.
        )
        # If the next section makes the later value, the frames' kernels can be queued without waiting for one another.
        self._is_made_next = self._stays_on_device and any(
            section.on_host[-1:] == [number] and self.node.others[DELAYED] in following.on_device
            for section, following in pairwise(stages.sections)
        )
        self._stored_early: dict[Batch, _History] = {}
        self._pool: MemoryPool[HostVisible] | None = None
        self._history = _History(None, deque())
        self._taken_from: _History | None = None  # The history that the frame in flight began with.
        self._turn = threading.Semaphore()  # A recursive delay's batch holds it until its result has been stored.

    def run(self, batch: Batch, frames: Iterator[FrameState]) -> Iterator[FrameState]:
        every, side = list(frames), self._device_side[self.number]
        if self._is_recursive:
            self._turn.acquire()
        history, copies, used = self._history, [], []
        for frame in (each for each in every if not each.is_dropped):
            file = frame.origin.source, batch.plan.values[self.number][1] if self._is_stored else None
            if file != history.file:
                frame.restarted_delays += (self.number,)
                history = _History(file, deque([self._value(batch, frame, self.node.given, side)] * self._length))
            used.append(oldest := history.values[0])
            if self._stays_on_device:
                self._renew_memory(batch, oldest)
            if isinstance(oldest, _OnDevice):
                continue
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
            if self._is_made_next and batch.plan.streams == 1:  # One queue runs the kernels in order.
                self._stored_early[batch] = self._remember(batch, *every)
        else:
            self._history = self._on_host(batch, history, used)
        return iter(every)

    def store(self, batch: Batch, frame: FrameState) -> None:
        """Ends a recursive delay's work on a batch of one frame, once the later value has been made."""
        history = self._stored_early.pop(batch, None) or self._remember(batch, frame)
        if batch.states is not None:
            read = batch.queue.device.read
            values = deque(
                read(each.memory, np.empty(each.nbytes, np.uint8)) if isinstance(each, _OnDevice) else each
                for each in history.values
            )
            batch.states[self.state_key] = pickle.dumps(history._replace(values=values))

    def state(self) -> bytes | None:
        return None if self._is_recursive else pickle.dumps(self._history)

    def resume(self, state: bytes) -> None:
        self._history = pickle.loads(state)

    def _remember(self, batch: Batch, frame: FrameState) -> _History:
        """Adds the frame's later value to the history, and lets the next frame begin. A dropped frame adds nothing."""
        if not frame.is_dropped and (history := self._taken_from):
            oldest, side = history.values.popleft(), self._device_side[-self.number]
            newest = self._value(batch, frame, self.node.others[DELAYED], side)
            if self._stays_on_device:
                newest = _OnDevice(batch.slot.memory_of(newest.buffer), newest.buffer.pitch)
            history.values.append(newest)
            self._history = self._on_host(batch, history, [oldest])
        # Later frames change the history and reuse its arrays, so a checkpoint gets a copy.
        saved = _History(
            self._history.file, deque(map(_copied, self._history.values if batch.states is not None else ()))
        )
        self._turn.release()
        return saved

    def _renew_memory(self, batch: Batch, oldest: Any) -> None:
        """Replaces the slot's memory for the delay and the later value, since other batches may still be reading it."""
        device, values = batch.queue.device, batch.plan.values
        self._pool = self._pool or device.new_pool()
        if isinstance(oldest, _OnDevice):
            batch.slot.replace_memory(values[self.number][0], oldest.memory)
        else:
            device.renew(batch.slot, values[self.number][0], self._pool)
        device.renew(batch.slot, values[self.node.others[DELAYED]][0], self._pool)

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


def _copied(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


class StoreStep(NodeStep):
    """The second half of a recursive delay, which runs once the later value has been made."""

    def __init__(self, stages: Stages, delay: DelayStep) -> None:
        super().__init__(stages, delay.number)
        self._delay = delay

    def run(self, batch: Batch, frames: Iterator[FrameState]) -> Iterator[FrameState]:
        (frame,) = frames
        self._delay.store(batch, frame)
        yield frame
