"""The memory that a `runner.Pipeline` shares with its executor, which saves copying large arrays through a socket."""

from collections import deque

from runner.frames.sources.parallel_read import copy_in_parallel
from runner.frames.spec import Array
from runner.process.array_messages import SHARED_BYTES, shared_memory

_LEAST_BYTES, _MOST_BYTES = 1 << 17, SHARED_BYTES // 3
_ALIGNMENT = 64


class ArrayRing:
    """Holds each large array from when it is sent until its result is back. Results come in the same order."""

    def __init__(self, descriptor: int) -> None:
        self._memory = shared_memory(descriptor)
        self._starts = deque[int]()  # Of the arrays that it holds, oldest first.
        self._end = self._last_bytes = 0

    @staticmethod
    def takes(nbytes: int) -> bool:
        return _LEAST_BYTES <= nbytes <= _MOST_BYTES

    def place_for(self, nbytes: int) -> int | None:
        """Returns where such an array would go, or None if there is no room. Alike ones lie together, as a batch."""
        if not self._starts:
            return 0
        start, oldest = (
            self._end if nbytes == self._last_bytes else -(-self._end // _ALIGNMENT) * _ALIGNMENT,
            self._starts[0],
        )
        if oldest >= self._end:
            return start if start + nbytes <= oldest else None
        return start if start + nbytes <= SHARED_BYTES else 0 if nbytes <= oldest else None

    def put(self, content: Array) -> int:
        start = self.place_for(content.size)
        assert start is not None
        copy_in_parallel(self._memory[start : start + content.size], content)
        self._starts.append(start)
        self._end, self._last_bytes = start + content.size, content.size
        return start

    def release_oldest(self) -> None:
        self._starts.popleft()
