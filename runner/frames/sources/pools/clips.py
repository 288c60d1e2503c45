"""Decodes several videos at once, since one decoder's threads cannot keep many cores busy."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from runner.cores import usable_cores
from runner.frames.frames import Timing
from runner.frames.sources.parallel_read import begin_filling
from runner.frames.sources.reader import Fill, Reader, Wait, wait_for_read
from runner.frames.spec import Array, FrameSpec

# Frames leave in order, so those of later files wait in memory. This is the room for them.
_BYTES_PER_CORE, _MOST_BYTES, _MOST_OF_MEMORY = 256 << 20, 4 << 30, 1 / 8
_LEAST_FRAMES = 4
_MOST_THREADS = 16


class _Decoded(NamedTuple):
    spec: FrameSpec
    timing: Timing | None
    fill: Fill


class ClipPool:
    """Begins as many clips as there are cores, or as fit in memory whole if they are like the last that it opened."""

    def __init__(self, opener: Callable[[str, int], Reader], files: int) -> None:
        """`opener` takes a path and the number of threads for its decoder."""
        self.opener, self._cores, self._files = opener, usable_cores(), files
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self._room = min(self._cores * _BYTES_PER_CORE, _MOST_BYTES, int(memory * _MOST_OF_MEMORY))
        self.clip_bytes: int | None = None
        self._begun = deque["ClipAhead"]()

    @property
    def ahead(self) -> int:
        """The number of clips that may be begun, besides the one that is being read."""
        return max(self._fitting - 1, 1)

    @property
    def _fitting(self) -> int:
        """The number of clips to decode at once, if each must fit in memory whole. It is 0 if even one does not."""
        return min(self._room // (self.clip_bytes or self._room), self._cores + 1, self._files)

    @property
    def bytes_for_each(self) -> int:
        """The memory in which the frames of one clip may wait, beyond the few that always may."""
        return self._room // self._fitting if self._fitting > 1 else 0

    def begin(self, path: str) -> "ClipAhead":
        threads = 1 if self._fitting > self._cores else math.ceil(1.5 * self._cores / max(self._fitting, 1))
        while self._begun and self._begun[0].is_closed:
            self._begun.popleft()
        self._begun.append(clip := ClipAhead(self, path, min(threads, _MOST_THREADS)))
        if self.clip_bytes is None:
            clip.wait_until_open()
        return clip

    def close(self) -> None:
        for clip in self._begun:
            clip.close()


class ClipAhead(Reader):
    """A video that a thread of its own opens and decodes."""

    def __init__(self, pool: ClipPool, path: str, threads: int) -> None:
        self._pool, self._frames, self._changed = pool, deque[_Decoded](), threading.Condition()
        self._bytes = 0
        self._error: BaseException | None = None
        self._is_open = self._is_full = self._has_ended = self.is_closed = False
        self._whole_count: int | None = None
        threading.Thread(target=self._run, args=(path, threads), name="decode", daemon=True).start()

    def wait_until_open(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._is_open or self._has_ended)

    def opened(self) -> Reader:
        """Raises what opening the file did."""
        self.has_next()
        return self

    def count_if_whole(self) -> int | None:
        """Before any read, returns the number of frames if they all fit in memory and none is damaged."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_full or self._has_ended)
        return self._whole_count

    def has_next(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._frames or self._has_ended)
        if self._frames:
            self.spec, self.timing, _ = self._frames[0]
        elif self._error:
            raise self._error
        return bool(self._frames)

    def read(self, rows: Array) -> int:
        return wait_for_read(*self.read_later(rows))

    def read_later(self, rows: Array) -> tuple[int, Wait | None]:
        return 1, begin_filling(self.detach(), rows[0])

    def detach(self) -> Fill:
        with self._changed:
            frame = self._frames.popleft()
            self._bytes -= frame.spec.nbytes
            self._changed.notify_all()
        return frame.fill

    def close(self) -> None:
        with self._changed:
            self.is_closed = True
            self._frames.clear()
            self._changed.notify_all()

    def _run(self, path: str, threads: int) -> None:
        try:
            with closing(self._pool.opener(path, threads)) as reader:
                self._pool.clip_bytes = reader.spec.nbytes * reader.stated_count
                self._decode_all(reader)
        except BaseException as error:
            self._error = error
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def _decode_all(self, reader: Reader) -> None:
        count, room = 0, self._pool.bytes_for_each
        while reader.has_next():
            frame, count = _Decoded(reader.spec, reader.timing, reader.detach()), count + 1
            with self._changed:
                while not self.is_closed and len(self._frames) >= _LEAST_FRAMES and self._bytes >= room:
                    self._is_full = True
                    self._changed.notify_all()
                    self._changed.wait()
                if self.is_closed:
                    return
                self._frames.append(frame)
                self._bytes, self._is_open = self._bytes + frame.spec.nbytes, True
                self._changed.notify_all()
        self._whole_count = count
