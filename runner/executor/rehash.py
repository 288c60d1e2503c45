"""Brings the MD5 of an `.md5` output or golden back to where it was at a checkpoint, by hashing frames again."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from runner.executor.computation import Computation
from runner.executor.producer import Drained
from runner.frames.frame_log import FrameLog, FrameRange
from runner.frames.frames import Frames, FramesOrRecord
from runner.frames.md5 import PendingMd5
from runner.process.progress import Progress
from runner.shards.join import Join
from runner.storage.state import StaleCheckpoint, State
from runner.task.task import Task

_CHUNK_BYTES = 4 << 20


class Rehash(NamedTuple):
    """The work that `Attempt` does before it resumes an executor with an `.md5` output or golden."""

    task: Task
    progress: Progress
    frame_log: FrameLog  # The frames before the checkpoint.
    sums: Sequence[PendingMd5]
    is_stopping: Callable[[], bool]

    @property
    def frames_to_make(self) -> int:
        """The number of frames that no raw output holds, and that must go through the pipeline again."""
        frame_log = self.frame_log
        first = min((each.first_frame for each in self.sums if not each.raw_file), default=frame_log.last.end)
        return sum(
            run.end - run.first for run in itertools.islice(frame_log, frame_log.kept, None) if run.first >= first
        )

    def run(self, input_state: State) -> None:
        """Raises Stale if the frames are not as they were, and Drained if the run is asked to stop meanwhile."""
        for each in self.sums:
            if each.raw_file:
                self._hash_file(each, each.raw_file)
        if without_file := [each for each in self.sums if not each.raw_file]:
            self._make_frames_again(without_file, input_state)
        for each in self.sums:
            each.md5.require_as_at_checkpoint()

    def _hash_file(self, pending: PendingMd5, path: str) -> None:
        with open(path, "rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                pending.md5.update(np.frombuffer(chunk, np.uint8))
                self._note_progress()

    def _make_frames_again(self, sums: Sequence[PendingMd5], input_state: State) -> None:
        task = replace(self.task, options=replace(self.task.options, verify=False, dump=None, trace=False))
        progress, start, end = self.progress, min(each.first_frame for each in sums), self.frame_log.last.end
        producer, reached = (Join if task.is_join else Computation)(task, progress), start

        def hash_frames(item: FramesOrRecord) -> None:
            nonlocal reached
            self._note_progress()
            first, count = item.origin.first, min(item.origin.count, end - item.origin.first)
            if count <= 0:  # It was already in flight when the checkpoint was reached.
                return
            for each in sums:
                # A product never spans two input files, so it lies wholly before or after the start of a sum.
                if first >= each.first_frame and isinstance(frames := item.named(each.output_name), Frames):
                    each.md5.update(frames.data[:count])
            progress.frames, reached = progress.frames + count, first + count
            if reached == end:
                producer.drain()

        producer.open((input_state, self._trail_before(start)))
        progress.total = producer.files.total
        producer.check()
        producer.prepare(hash_frames)
        with suppress(Drained):
            producer.run()
        self._note_progress()
        producer.files.close()
        progress.frames = 0
        progress.busy.update(dict.fromkeys(progress.busy, 0.0))
        if reached != end:
            raise StaleCheckpoint("its input now ends before its checkpoint")

    def _trail_before(self, frame: int) -> FrameLog:
        """Returns the trail as it was when the input file that begins with that frame had just been opened."""
        frame_log = self.frame_log
        at, source = next(
            (at, run.source) for at, run in enumerate(frame_log) if at >= frame_log.kept and run.first == frame
        )
        return FrameLog(
            itertools.chain(itertools.islice(frame_log, at), [FrameRange(source, frame, frame)]), frame_log.kept
        )

    def _note_progress(self) -> None:
        self.progress.tick()
        if self.is_stopping():
            raise Drained
