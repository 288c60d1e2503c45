"""Brings the MD5 of an `.md5` output or golden back to where it was at a checkpoint, by hashing frames again."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from runner.frames.frame_log import FrameLog, FrameRange
from runner.frames.frames import Frames, Origin
from runner.frames.md5 import PendingMd5
from runner.frames.results import FrameResults
from runner.frames.sinks.sink import Sink
from runner.frames.sources.sequence import FileSequence
from runner.frames.sources.source import Source
from runner.frames.spec import Array, FrameSpec
from runner.process.drain import Drain
from runner.process.progress import Progress
from runner.storage.state import StaleCheckpoint

_CHUNK_BYTES = 4 << 20


class _ReachedCheckpoint(Exception):
    """Ends the stream of frames that are being made again."""


class Rehash(Sink):
    """The work that an Attempt does before it resumes an executor with an `.md5` output or golden."""

    def __init__(self, sums: Sequence[PendingMd5], frame_log: FrameLog, progress: Progress, drain: Drain) -> None:
        self._sums, self._frame_log, self._progress, self._drain = sums, frame_log, progress, drain
        self._without_file = [each for each in sums if not each.raw_file]
        self._end = frame_log.last.end
        self._start = self._reached = min((each.first_frame for each in self._without_file), default=self._end)

    @property
    def frames_to_make(self) -> int:
        """The number of frames that no raw output holds, and that must go through the pipeline again."""
        ranges = itertools.islice(self._frame_log, self._frame_log.kept, None)
        return sum(each.end - each.first for each in ranges if each.first >= self._start)

    def run(self, open_after: Callable[[FrameLog], FileSequence], produce: Callable[[Source, Sink], None]) -> None:
        """Raises StaleCheckpoint if the frames are not as they were, and Drained if the run is stopped meanwhile.

        `open_after` opens the input after the frames of a log, and `produce` streams it through the pipeline.
        """
        for each in self._sums:
            if each.raw_file:
                self._hash_file(each, each.raw_file)
        if self._without_file:
            files = open_after(self._log_before(self._start))
            self._progress.total = files.total
            with suppress(_ReachedCheckpoint):
                produce(_UpTo(files, self._end), self)
            files.close()
            self._progress.frames, self._progress.launches_done = 0, None
            self._progress.busy.update(dict.fromkeys(self._progress.busy, 0.0))
            if self._reached != self._end:
                raise StaleCheckpoint("its input now ends before its checkpoint")
        for each in self._sums:
            each.md5.require_as_at_checkpoint()

    def write(self, results: FrameResults) -> None:
        self._drain.check()
        first, count = results.origin.first, results.origin.count
        # Results never span two input files, so they lie wholly before or after the start of a sum.
        for each in (each for each in self._without_file if first >= each.first_frame):
            for item in results.items(each.value, each.output_name):
                if isinstance(item, Frames):
                    each.md5.update(item.data)
        self._progress.frames += count
        self._reached = first + count
        if self._reached >= self._end:
            raise _ReachedCheckpoint

    def _hash_file(self, pending: PendingMd5, path: str) -> None:
        with open(path, "rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                pending.md5.update(np.frombuffer(chunk, np.uint8))
                self._progress.tick()
                self._drain.check()

    def _log_before(self, frame: int) -> FrameLog:
        """Returns the log as it was when the input file that begins with that frame had just been opened."""
        log = self._frame_log
        at, source = next((at, each.source) for at, each in enumerate(log) if at >= log.kept and each.first == frame)
        return FrameLog(itertools.chain(itertools.islice(log, at), [FrameRange(source, frame, frame)]), log.kept)


class _UpTo(Source):
    """Ends an input before a frame number, so that the thread that reads it has stopped by then."""

    def __init__(self, files: FileSequence, end: int) -> None:
        self.total, self.may_vary = files.total, files.may_vary
        self._files, self._end = files, end

    @property
    def name(self) -> str:
        return self._files.name

    def peek(self) -> FrameSpec | None:
        return self._files.peek() if self._files.number < self._end else None

    def read(self, rows: Array) -> Origin:
        return self._files.read(rows[: self._end - self._files.number])
