"""Memory that is reused from frame to frame, since new memory costs a page fault for each of its pages."""

from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from runner.frames.spec import Array


class ScratchBuffer:
    """One buffer, which grows to the largest size that is asked of it."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)

    def rows(self, count: int, row_bytes: int) -> Array:
        """Returns rows of bytes, which are valid until the next call."""
        if self._memory.size < count * row_bytes:
            self._memory = np.empty(count * row_bytes, np.uint8)
        return self._memory[: count * row_bytes].reshape(count, row_bytes)


class BufferPool:
    """Buffers that any thread may take and give back. It keeps up to `most` of them."""

    def __init__(self, most: int | None = None) -> None:
        self._free = deque[Any](maxlen=most)

    def take(self, nbytes: int) -> Array:
        with suppress(IndexError):
            if (memory := self._free.pop()).size >= nbytes:
                return memory[:nbytes]
        return np.empty(nbytes, np.uint8)

    def give_back(self, taken: Array) -> None:
        """Takes what `take` returned, or any view of that."""
        self._free.append(taken if taken.base is None else taken.base)
