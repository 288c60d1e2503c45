"""Places the frames of one or more input files on the time axis of one video."""

from dataclasses import dataclass
from fractions import Fraction

from runner.frames.sinks.videos.segments import FrameFacts


@dataclass
class Clip:
    """The part of one input file that is in the video. Times are the video's."""

    sound_file: str
    shift: Fraction  # What is added to the input file's times.
    start: Fraction | None  # None if it begins where its file does.
    end: Fraction | None


class Timeline:
    """Frames keep their times, except that a first clip that `start` has cut begins at 0, and later clips follow on."""

    def __init__(self, input_start: int) -> None:
        self.clips: list[Clip] = []  # Of consecutive clips without sound, only the first is listed.
        self._input_start, self._shift, self._end = input_start, Fraction(0), Fraction(0)
        self._last: tuple[str, int, Fraction] | None = None

    def place(self, frame: FrameFacts) -> tuple[Fraction, Fraction]:
        """Returns the next frame's time in the video, and its duration."""
        (time, duration), last = frame.start_and_duration, self._last
        if last is None or last[:2] != (frame.source, frame.file_start) or time <= last[2]:
            is_cut = last is not None or frame.file_start < self._input_start
            self._shift = self._end - time if is_cut else Fraction(0)
            if frame.sound_file or not self.clips or self.clips[-1].sound_file:
                self.clips.append(Clip(frame.sound_file, self._shift, self._end if is_cut else None, None))
        self._last = frame.source, frame.file_start, time
        self._end = self.clips[-1].end = time + self._shift + duration
        return time + self._shift, duration
