"""One file that all shards write frames into, each at its final offset, and that can then become the output."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

from runner.errors import shown
from runner.frames.buffers import ScratchBuffer
from runner.frames.frames import Frames, FramesOrRecord, Origin
from runner.frames.sinks.options import WriteOptions
from runner.frames.sinks.output_files import WRITERS
from runner.frames.sinks.raw import RawWriter
from runner.rounding import rounded_up
from runner.shards.split import Split
from runner.storage.lease import through_lease
from runner.storage.output_file import sample_of
from runner.storage.state import StaleCheckpoint, State

# A network file system writes back whole pages, of up to this size, so no two nodes may write to the same one.
_PAGE_BYTES = 2 << 20


class SharedOutput:
    """Reads and writes frames by their number in the shared file. Shards write to it, and the join completes it."""

    def __init__(self, split: Split) -> None:
        assert split.layout is not None
        writer = WRITERS[split.layout.kind]
        assert issubclass(writer, RawWriter)
        self.path, self._writer, self._spec = split.shared_output, writer, split.layout.spec
        self._first, self._header_bytes = split.ranges[0].start, len(writer.header(self._spec, 0))
        self._stride = len(writer.marker) + self._spec.nbytes
        self._file: BinaryIO | None = None
        self._scratch = ScratchBuffer()

    def offset(self, number: int) -> int:
        return self._header_bytes + (number - self._first) * self._stride

    def fits(self, item: FramesOrRecord) -> bool:
        spec = self._spec
        return isinstance(item, Frames) and item.spec == spec and item.spec.playback == spec.playback

    def write(self, frames: Frames) -> None:
        (file := self._opened()).seek(self.offset(frames.origin.first))
        self._writer(file, WriteOptions()).write_frames(frames)

    def read(self, origin: Origin) -> Frames:
        """Returns frames whose pixels are valid until the next call."""
        rows, marker, file = self._scratch.rows(origin.count, self._spec.nbytes), self._writer.marker, self._opened()
        file.seek(self.offset(origin.first))
        for part in rows if marker else [rows]:
            if file.read(len(marker)) != marker or file.readinto(part.data) != part.nbytes:  # type: ignore[attr-defined]
                raise StaleCheckpoint(f"{shown(self.path)} has changed")
        return Frames(origin, self._spec, rows)

    def complete(self, frames: int) -> None:
        """Writes the header and syncs the file, once all the frames are in it."""
        with self._opened() as file:
            file.seek(0)
            file.write(self._writer.header(self._spec, frames))
            file.truncate(self.offset(self._first + frames))
            os.fsync(file.fileno())

    def mark(self, start: int, end: int) -> Callable[[], State]:
        """Returns a function that syncs those frames, and returns their range and a checksum for `require`."""
        (file := self._opened()).flush()
        descriptor = os.dup(file.fileno())

        def synced() -> State:
            with open(descriptor, "rb") as copy:
                os.fsync(descriptor)
                return {"start": start, "end": end, "sample": sample_of(copy, self.offset(start), self.offset(end))}

        return synced

    def require(self, mark: State) -> None:
        """Raises StaleCheckpoint unless the frames of a mark are as they were."""
        with suppress(OSError), open(self.path, "rb") as file:
            if sample_of(file, self.offset(mark["start"]), self.offset(mark["end"])) == mark["sample"]:
                return
        raise StaleCheckpoint(f"{shown(self.path)} is gone or has changed")

    def close(self) -> None:
        with suppress(OSError):  # Everything that a checkpoint relies on has been synced.
            if self._file:
                self._file.close()

    def _opened(self) -> BinaryIO:
        if self._file is None:
            os.makedirs(through_lease(os.path.dirname(self.path)), exist_ok=True)
            self._file = open(os.open(through_lease(self.path), os.O_RDWR | os.O_CREAT, 0o666), "r+b")  # noqa: SIM115
        return self._file


class SharedOutputWriter:
    """Writes one shard's frames as a range without gaps. Once a frame cannot go there, no later frame does."""

    def __init__(self, split: Split, shard: int, may_write: bool) -> None:
        self._output, self._may_write = SharedOutput(split), may_write
        self._least_offset = rounded_up(self._output.offset(split.ranges[shard].start), _PAGE_BYTES) if shard else 0
        self._start = self._end = 0  # The range of frame numbers that it has written.
        self.all_fit = True

    def place(self, item: FramesOrRecord) -> bool:
        """Writes the frames to the shared output if they may go there, and returns whether it did."""
        first = item.origin.first
        self.all_fit = self.all_fit and self._output.fits(item)
        is_next = first == self._end if self._end else self._output.offset(first) >= self._least_offset
        if not (self._may_write and self.all_fit and is_next):
            return False
        assert isinstance(item, Frames)
        self._output.write(item)
        if not self._end:
            self._start = first
        self._end = first + item.origin.count
        return True

    def mark(self) -> Callable[[], State] | None:
        return self._output.mark(self._start, self._end) if self._end else None

    def resume(self, mark: State | None, all_fit: bool) -> None:
        """Takes back its state from a checkpoint. Raises StaleCheckpoint."""
        self.all_fit = all_fit
        if mark:
            self._output.require(mark)
            self._start, self._end = mark["start"], mark["end"]

    def abandon(self) -> None:
        self._output.close()
