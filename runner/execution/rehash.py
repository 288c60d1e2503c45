"""Brings the MD5 of an `.md5` output or golden back to where it was at a checkpoint, by hashing frames again."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from runner.execution.computation import Computation
from runner.execution.join import Join
from runner.execution.producer import Drained
from runner.execution.pulse import Pulse
from runner.execution.task import Task
from runner.frames.frames import Frames, Product
from runner.frames.md5 import PendingMd5
from runner.frames.state import Stale, State
from runner.frames.trail import Run, Trail

_CHUNK_BYTES = 4 << 20


class Rehash(NamedTuple):
    """The work that `Attempt` does before it resumes an executor with an `.md5` output or golden."""

    task: Task
    pulse: Pulse
    trail: Trail  # The frames before the checkpoint.
    sums: Sequence[PendingMd5]
    is_stopping: Callable[[], bool]

    @property
    def frames_to_make(self) -> int:
        """The number of frames that no raw output holds, and that must go through the pipeline again."""
        trail = self.trail
        first = min((each.first_frame for each in self.sums if not each.raw_file), default=trail.last.end)
        return sum(run.end - run.first for run in itertools.islice(trail, trail.kept, None) if run.first >= first)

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
        pulse, start, end = self.pulse, min(each.first_frame for each in sums), self.trail.last.end
        producer, reached = (Join if task.is_join else Computation)(task, pulse), start

        def hash_frames(product: Product) -> None:
            nonlocal reached
            self._note_progress()
            first, count = product.origin.first, min(product.origin.count, end - product.origin.first)
            if count <= 0:  # It was already in flight when the checkpoint was reached.
                return
            for each in sums:
                # A product never spans two input files, so it lies wholly before or after the start of a sum.
                if first >= each.first_frame and isinstance(frames := product.named(each.output_name), Frames):
                    each.md5.update(frames.data[:count])
            pulse.frames, reached = pulse.frames + count, first + count
            if reached == end:
                producer.drain()

        producer.open((input_state, self._trail_before(start)))
        pulse.total = producer.files.total
        producer.check()
        producer.prepare(hash_frames)
        with suppress(Drained):
            producer.run()
        self._note_progress()
        producer.files.close()
        pulse.frames = 0
        pulse.busy.update(dict.fromkeys(pulse.busy, 0.0))
        if reached != end:
            raise Stale("its input now ends before its checkpoint")

    def _trail_before(self, frame: int) -> Trail:
        """Returns the trail as it was when the input file that begins with that frame had just been opened."""
        trail = self.trail
        at, source = next((at, run.source) for at, run in enumerate(trail) if at >= trail.kept and run.first == frame)
        return Trail(itertools.chain(itertools.islice(trail, at), [Run(source, frame, frame)]), trail.kept)

    def _note_progress(self) -> None:
        self.pulse.tick()
        if self.is_stopping():
            raise Drained
