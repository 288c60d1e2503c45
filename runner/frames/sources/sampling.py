"""Takes some of a file's frames, as the input's `every` or `fps` says."""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

from runner.frames.frames import Timing
from runner.frames.sources.keys import InputKeys
from runner.frames.sources.reader import Fill, Reader, TimedReader, Wait, wait_for_read
from runner.frames.spec import Array, FrameSpec


def step_of(keys: InputKeys, rate: tuple[int, int]) -> Fraction:
    """Returns the average number of frames from one that is taken to the next, at a constant rate."""
    return max(Fraction(*rate) / keys.fps, Fraction(1)) if keys.fps else Fraction(keys.every)


def frames_taken(frames: int, step: Fraction) -> int:
    return (frames - 1) // step + 1 if frames else 0


def sampled(whole: Reader, keys: InputKeys, on_progress: Callable[[], None]) -> Reader:
    return SampledReader(whole, keys, on_progress) if keys.is_sampled and whole.count != 1 else whole


class SampledReader(Reader):
    """Presents the frames that are taken as if the file had no others. They keep their times."""

    def __init__(self, whole: Reader, keys: InputKeys, on_progress: Callable[[], None]) -> None:
        self._whole, self._fps, self._on_progress = whole, keys.fps, on_progress
        self._rate, self._step = Fraction(*whole.spec.playback.rate), step_of(keys, whole.spec.playback.rate)
        self._position = self._taken = 0  # The frames so far: of the whole file, and those that were taken.
        self._due = self._found_at = Fraction(0)
        self._whole_spec: FrameSpec | None = None
        self.count = None if whole.count is None else frames_taken(whole.count, self._step)
        self.defect, self.stated_count = whole.defect, frames_taken(whole.stated_count, self._step)
        self._take_spec()

    def has_next(self) -> bool:
        self._skip_unwanted()
        if not self._whole.has_next():
            return False
        self._take_spec()
        time = self._whole.timing.time if self._whole.timing else self._position / self._rate
        self.timing = Timing(time, self._step / self._rate, self._position - self._taken)
        return True

    def read(self, rows: Array) -> int:
        return wait_for_read(*self.read_later(rows))

    def read_later(self, rows: Array) -> tuple[int, Wait | None]:
        count, wait = self._whole.read_later(rows[:1])
        self._note_taken()
        return count, wait

    def detach(self) -> Fill:
        fill = self._whole.detach()
        self._note_taken()
        return fill

    def is_ready(self) -> bool:
        return self._step == 1 and self._whole.is_ready()

    def skip(self, frames: int) -> int:
        if self.count is not None:
            self._taken += (skipped := min(frames, self.count - self._taken))
            return skipped
        for skipped in range(frames):
            self._skip_unwanted()
            if not self._whole.skip(1):
                return skipped
            self._note_taken()
        return frames

    def close(self) -> None:
        self._whole.close()

    def _skip_unwanted(self) -> None:
        whole = self._whole
        if self._fps and isinstance(whole, TimedReader):
            while (time := whole.next_time()) is not None and time + whole.rounding < self._due:
                self._position += whole.skip(1)
                self._on_progress()
            self._found_at = (time or 0) + whole.rounding
            return
        wanted = math.ceil(self._taken * self._step)
        self._position += whole.skip_with_progress(wanted - self._position, self._on_progress)

    def _note_taken(self) -> None:
        self._position, self._taken = self._position + 1, self._taken + 1
        if self._fps:
            self._due = (math.floor(self._found_at * self._fps) + 1) / self._fps

    def _take_spec(self) -> None:
        if (spec := self._whole.spec) is not self._whole_spec:
            rate = (self._rate / self._step).as_integer_ratio()
            self._whole_spec, self.spec = spec, replace(spec, playback=spec.playback._replace(rate=rate))
