"""The memory that a `runner.Pipeline` shares with its executor, which saves copying large arrays through a socket."""

import mmap
from collections import deque

import numpy as np

from runner.frames.sources.parallel_read import begin_copying
from runner.frames.sources.reader import Wait
from runner.frames.spec import Array
from runner.rounding import rounded_up

_RING_BYTES = 192 << 20
SHARED_BYTES = 2 * _RING_BYTES
_LEAST_BYTES, _MOST_BYTES = 1 << 17, _RING_BYTES // 3
_ALIGNMENT = 64


def shared_memory(descriptor: int) -> tuple[Array, Array]:
    """Maps a file of SHARED_BYTES, and returns the part for the caller's arrays and the part for their results."""
    memory = np.frombuffer(mmap.mmap(descriptor, SHARED_BYTES), np.uint8)
    return memory[:_RING_BYTES], memory[_RING_BYTES:]


class ArrayRing:
    """The sender's side of one part of the shared memory. It holds each array until the receiver is done with it."""

    def __init__(self, memory: Array) -> None:
        self._memory = memory
        self._starts = deque[int]()  # Of the arrays that it holds, oldest first.
        self._end = self._last_bytes = 0

    @staticmethod
    def takes(nbytes: int) -> bool:
        return _LEAST_BYTES <= nbytes <= _MOST_BYTES

    def place_for(self, nbytes: int) -> int | None:
        """Returns where such an array would go, or None if there is no room."""
        if not self._starts:
            return 0
        # Arrays of one size have no gaps between them, so that the receiver can use several as one batch.
        start = self._end if nbytes == self._last_bytes else rounded_up(self._end, _ALIGNMENT)
        oldest = self._starts[0]
        if oldest >= self._end:  # It has wrapped around, so the free space lies between the newest and the oldest.
            return start if start + nbytes <= oldest else None
        if start + nbytes <= _RING_BYTES:
            return start
        return 0 if nbytes <= oldest else None

    def put(self, content: Array, pending: list[Wait] | None = None) -> int:
        """Copies an array in, and returns its offset. `pending` is as for `begin_copying`."""
        start = self.place_for(content.size)
        assert start is not None
        begin_copying(self._memory[start : start + content.size], content, pending)
        self._starts.append(start)
        self._end, self._last_bytes = start + content.size, content.size
        return start

    def release_oldest(self) -> None:
        self._starts.popleft()
