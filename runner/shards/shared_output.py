"""Canvas: one file in which shards put frames where they will lie in the output, which it can then become."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

import numpy as np

from runner.errors import shown
from runner.frames.frames import Frames, FramesOrRecord, Origin
from runner.frames.sinks.output_files import WRITERS
from runner.frames.sinks.video import RawWriter
from runner.shards.split import Split
from runner.storage.lease import through_lease
from runner.storage.output_file import sample_of
from runner.storage.state import StaleCheckpoint, State

# A network file system writes back whole pages, of up to this size, so no two nodes may write to the same one.
_PAGE_BYTES = 2 << 20


class SharedOutput:
    def __init__(self, split: Split) -> None:
        assert split.layout is not None
        writer = WRITERS[split.layout.kind]
        assert issubclass(writer, RawWriter)
        self.path, self._writer, self._spec = split.canvas, writer, split.layout.spec
        self._first, self._header_bytes = split.ranges[0].start, len(writer.header(self._spec, 0))
        self._stride = len(writer.marker) + self._spec.nbytes
        self._file: BinaryIO | None = None
        self._memory = np.empty(0, np.uint8)

    def offset(self, number: int) -> int:
        return self._header_bytes + (number - self._first) * self._stride

    def fits(self, item: FramesOrRecord) -> bool:
        spec = self._spec
        return isinstance(item, Frames) and item.spec == spec and item.spec.playback == spec.playback

    def write(self, frames: Frames) -> None:
        (file := self._opened()).seek(self.offset(frames.origin.first))
        self._writer(file, "").write_frames(frames)

    def read(self, origin: Origin) -> Frames:
        """The pixels are borrowed until the next call."""
        if self._memory.size < (nbytes := origin.count * self._spec.nbytes):
            self._memory = np.empty(nbytes, np.uint8)
        rows, marker, file = self._memory[:nbytes].reshape(origin.count, -1), self._writer.marker, self._opened()
        file.seek(self.offset(origin.first))
        for part in rows if marker else [rows]:
            if file.read(len(marker)) != marker or file.readinto(part.data) != part.nbytes:  # type: ignore[attr-defined]
                raise StaleCheckpoint(f"{shown(self.path)} has changed")
        return Frames(origin, self._spec, rows)

    def complete(self, frames: int) -> None:
        """Once they are all there."""
        with self._opened() as file:
            file.seek(0)
            file.write(self._writer.header(self._spec, frames))
            file.truncate(self.offset(self._first + frames))
            os.fsync(file.fileno())

    def mark(self, start: int, end: int) -> Callable[[], State]:
        """A call that syncs those frames, and describes them."""
        (file := self._opened()).flush()
        descriptor = os.dup(file.fileno())

        def synced() -> State:
            with open(descriptor, "rb") as copy:
                os.fsync(descriptor)
                return {"start": start, "end": end, "sample": sample_of(copy, self.offset(start), self.offset(end))}

        return synced

    def require(self, mark: State) -> None:
        """Raises Stale unless those frames are as they were."""
        with suppress(OSError), open(self.path, "rb") as file:
            if sample_of(file, self.offset(mark["start"]), self.offset(mark["end"])) == mark["sample"]:
                return
        raise StaleCheckpoint(f"{shown(self.path)} is gone or has changed")

    def close(self) -> None:
        with suppress(OSError):  # What counts has been synced.
            if self._file:
                self._file.close()

    def _opened(self) -> BinaryIO:
        if self._file is None:
            os.makedirs(through_lease(os.path.dirname(self.path)), exist_ok=True)
            self._file = open(os.open(through_lease(self.path), os.O_RDWR | os.O_CREAT, 0o666), "r+b")  # noqa: SIM115
        return self._file


class SharedOutputWriter:
    """One shard's stretch of the canvas. It has no gaps, so what follows a frame that is left out is left out too."""

    def __init__(self, split: Split, shard: int, may_write: bool) -> None:
        self._canvas, self._may_write = SharedOutput(split), may_write
        pages = -(-self._canvas.offset(split.ranges[shard].start) // _PAGE_BYTES) if shard else 0
        self._least_offset = pages * _PAGE_BYTES
        self._start = self._end = 0
        self.all_fit = True

    def place(self, item: FramesOrRecord) -> bool:
        """Returns whether it did."""
        first = item.origin.first
        self.all_fit = self.all_fit and self._canvas.fits(item)
        is_next = first == self._end if self._end else self._canvas.offset(first) >= self._least_offset
        if not (self._may_write and self.all_fit and is_next):
            return False
        assert isinstance(item, Frames)
        self._canvas.write(item)
        self._start, self._end = self._start if self._end else first, first + item.origin.count
        return True

    def mark(self) -> Callable[[], State] | None:
        return self._canvas.mark(self._start, self._end) if self._end else None

    def resume(self, mark: State | None, all_fit: bool) -> None:
        """Raises Stale."""
        self.all_fit = all_fit
        if mark:
            self._canvas.require(mark)
            self._start, self._end = mark["start"], mark["end"]

    def abandon(self) -> None:
        self._canvas.close()
