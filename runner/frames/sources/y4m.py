"""Reads y4m files and streams."""

import os
from io import BufferedReader

from runner.frames import y4m
from runner.frames.sources.parallel_read import begin_reading, read_fully
from runner.frames.sources.raw import RawLayout, RawStreamReader
from runner.frames.sources.reader import BadFile, Wait, wait_for_read
from runner.frames.spec import Array

_LONGEST_LINE = 1 << 20


class Y4mReader(RawStreamReader):
    def __init__(self, file: BufferedReader, is_stream: bool, default_rate: tuple[int, int]) -> None:
        line = file.readline(_LONGEST_LINE)
        if not line.startswith(y4m.MAGIC):
            raise BadFile(
                "does not begin with a y4m header; raw frames need 'format' and 'size'" if line else "is empty"
            )
        if not line.endswith(b"\n"):
            raise BadFile("ends inside its y4m header")
        try:
            spec = y4m.parse_header(line, default_rate)
        except ValueError as problem:
            raise BadFile(f"cannot be read: {problem}") from None
        super().__init__(file, RawLayout(spec), is_format_certain=True)
        if not is_stream:
            self._count_frames(len(line))

    def read(self, rows: Array) -> int:
        return wait_for_read(*self.read_later(rows))

    def read_later(self, rows: Array) -> tuple[int, Wait | None]:
        if self.count is None or self._done >= self.count:
            self._skip_marker(self._done)
            return super().read(rows), None
        starts = [self._skip_frame() for _ in range(min(len(rows), self.count - self._done))]

        def read_frame(descriptor: int, at: int) -> int:
            return read_fully(descriptor, rows[at], starts[at])

        count = len(starts)
        return count, begin_reading(self._file.fileno(), read_frame, range(count), count * self.spec.nbytes)

    def skip(self, frames: int) -> int:
        if self.count is None:
            return super().skip(frames)
        skipped = min(frames, self.count - self._done)
        for _ in range(skipped):
            self._skip_frame()
        return skipped

    def _skip_frame(self) -> int:
        """Skips one frame, and returns the file offset of its samples."""
        self._skip_marker(self._done)
        self._done += 1
        return self._file.seek(self.spec.nbytes, os.SEEK_CUR) - self.spec.nbytes

    def _skip_marker(self, frame: int) -> None:
        line = self._file.readline(_LONGEST_LINE)
        if line[:6] not in (y4m.FRAME, b"FRAME ") or not line.endswith(b"\n"):
            raise BadFile(f"has no FRAME marker where frame {frame} should begin; it is cut short or damaged")

    def _count_frames(self, start: int) -> None:
        """Sets `count`. Frames are evenly spaced unless markers carry parameters, so only then is each visited."""
        end = os.fstat(self._file.fileno()).st_size
        pitch = len(y4m.FRAME) + self.spec.nbytes
        self.count, spare = divmod(end - start, pitch)
        probes = (start + frame * pitch for frame in (0, self.count // 2, max(self.count - 1, 0)))
        if not spare and all(os.pread(self._file.fileno(), len(y4m.FRAME), at) == y4m.FRAME for at in probes):
            return
        self.count = 0
        try:
            while self._file.tell() < end:
                self._skip_marker(self.count)
                if (left := end - self._file.tell()) < self.spec.nbytes:
                    raise BadFile(self._layout.spare_bytes_message(self.count, left))
                self._file.seek(self.spec.nbytes, os.SEEK_CUR)
                self.count += 1
        except BadFile as problem:
            self.defect = str(problem)
        self._file.seek(start)
