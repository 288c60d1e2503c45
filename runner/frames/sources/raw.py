"""Reads raw frames that are stored back to back, in a file or a stream."""

import mmap
import os
import select
from collections.abc import Callable
from dataclasses import replace
from io import BufferedReader

import numpy as np

from runner.errors import counted
from runner.frames.samples import planes_of
from runner.frames.sources.parallel_read import begin_reading, begin_reading_into, read_fully
from runner.frames.sources.reader import BadFile, CountedReader, Reader, Wait
from runner.frames.spec import Array, FrameSpec, ImageSpec
from runner.rounding import ceil_div

# Below this, mapping and unmapping cost more than copying.
_LEAST_MAPPED = 1 << 20
_ROWS_INSPECTED = 16


class RawLayout:
    """The layout of one frame in a raw file: tightly packed, or padded to the rows and strides in `planes`."""

    def __init__(self, spec: FrameSpec, planes: list[tuple[int, int]] | None = None) -> None:
        self.spec = spec
        self._planes = planes or []
        self.nbytes = sum(rows * stride for rows, stride in planes) if planes else spec.nbytes
        self.is_tight = self.nbytes == spec.nbytes

    def read(self, fill: Callable[[Array], int], row: Array) -> int:
        """Reads one frame into `row` through `fill`, without its padding. Returns the number of bytes read."""
        if self.is_tight:
            return fill(row)
        assert isinstance(self.spec, ImageSpec)
        stored, offset = np.empty(self.nbytes, np.uint8), 0
        found = fill(stored)
        for plane, (lines, stride) in zip(planes_of(self.spec, row), self._planes, strict=True):
            target, padded = plane.view(np.uint8), stored[offset : offset + lines * stride].reshape(lines, stride)
            target[:] = padded[: len(target), : target.shape[1]]
            offset += lines * stride
        return found

    def inspected_spec(self, bytes_at: Callable[[int, int], bytes]) -> FrameSpec:
        """Returns the spec, marked if a few rows of the first frame do not fit a format that has spare bits.

        `bytes_at` takes a length and a position in that frame, and may return fewer bytes.
        """
        spec = self.spec
        if not isinstance(spec, ImageSpec) or spec.dtype != "uint16" or (fmt := spec.format).depth == 16 or fmt.bits:
            return spec
        length = 2 * spec.extents[0].row_length
        stride = self._planes[0][1] if self._planes else length
        rows = (bytes_at(length, row * stride) for row in range(0, spec.height, ceil_div(spec.height, _ROWS_INSPECTED)))
        used = int(np.bitwise_or.reduce(np.frombuffer(b"".join(row[: len(row) & ~1] for row in rows), np.uint16)))
        # Some devices leave noise below the samples of p010le, so there the high bits must be unused too.
        is_misplaced = (used <= fmt.peak and used % (1 << fmt.shift) > 0) if fmt.shift else used > fmt.peak
        return replace(spec, playback=spec.playback._replace(has_misplaced_bits=True)) if is_misplaced else spec

    def spare_bytes_message(self, frames: int, spare: int) -> str:
        """Returns the message for a file that has `spare` bytes after its last whole frame."""
        return (
            f"is not a whole number of frames: after {counted(frames, 'frame')} of {self.nbytes} bytes "
            f"({self.spec}) it has {counted(spare, 'spare byte')}"
        )


class RawFileReader(CountedReader):
    def __init__(self, file: BufferedReader, layout: RawLayout, offset: int) -> None:
        self._file, self._layout, self._offset = file, layout, offset
        self.count, spare = divmod(max(os.fstat(file.fileno()).st_size - offset, 0), layout.nbytes)
        if spare:
            self.defect = layout.spare_bytes_message(self.count, spare)
        self.spec = layout.inspected_spec(
            lambda length, at: os.pread(file.fileno(), length, offset + at) if self.count else b""
        )

    def _fill(self, first: int, rows: Array) -> Wait | None:
        layout, start = self._layout, self._offset + first * self._layout.nbytes
        if layout.is_tight:
            return begin_reading_into(self._file.fileno(), rows, start)

        def read_padded(descriptor: int, at: int) -> int:
            return layout.read(lambda stored: read_fully(descriptor, stored, start + at * layout.nbytes), rows[at])

        return begin_reading(self._file.fileno(), read_padded, range(len(rows)), len(rows) * layout.nbytes)

    def map(self, frames: int) -> Array | None:
        start, nbytes = self._offset + self._next * self.spec.nbytes, frames * self.spec.nbytes
        if not self._layout.is_tight or nbytes < _LEAST_MAPPED or start % np.dtype(self.spec.dtype).itemsize:
            return None
        if self._next + frames > self.count:
            return None
        # Each batch gets its own mapping, since the pages of a mapping of the whole file would count as memory in use.
        lead = start % mmap.ALLOCATIONGRANULARITY
        try:
            pages = mmap.mmap(self._file.fileno(), lead + nbytes, access=mmap.ACCESS_READ, offset=start - lead)
        except (OSError, ValueError):  # The caller falls back to reading, which reports any real problem.
            return None
        self._next += frames
        return np.frombuffer(pages, np.uint8, nbytes, lead).reshape(frames, -1)

    def close(self) -> None:
        self._file.close()


class RawStreamReader(Reader):
    def __init__(self, file: BufferedReader, layout: RawLayout, is_format_certain: bool = False) -> None:
        """With `is_format_certain`, a header has given the format, so the samples are not checked against it."""
        self._file, self._layout, self.spec = file, layout, layout.spec
        if not is_format_certain:
            self.spec = layout.inspected_spec(lambda length, at: file.peek(1)[at : at + length])
        self._done = 0

    def has_next(self) -> bool:
        return bool(self._file.peek(1))

    def is_ready(self) -> bool:
        return bool(select.select([self._file], [], [], 0)[0])

    def read(self, rows: Array) -> int:
        found = self._layout.read(lambda stored: self._file.readinto(stored.data), rows[0])
        if found < self._layout.nbytes:
            raise BadFile(self._layout.spare_bytes_message(self._done, found))
        self._done += 1
        return 1

    def close(self) -> None:
        self._file.close()
