"""Sources that repeat an input's frames for as long as they are read."""

import numpy as np

from runner.frames.frames import Origin
from runner.frames.sources.pools.decoder_choice import DecoderChoice
from runner.frames.sources.pools.device_decoder import DevicePixels
from runner.frames.sources.reader import Wait
from runner.frames.sources.sequence import FileSequence
from runner.frames.sources.source import Source
from runner.frames.spec import Array, FrameSpec

# Far larger than any cache, so that a long pattern is not timed as if it were a short one.
_PREMADE_BYTES = 512 << 20


class LoopedSource(Source):
    """A Source that rewinds a FileSequence whenever it ends, for timed runs."""

    def __init__(self, files: FileSequence) -> None:
        self._files, self.may_vary, self.jpeg_decoding = files, files.may_vary, files.jpeg_decoding

    @property
    def name(self) -> str:
        return self._files.name

    def peek(self) -> FrameSpec | None:
        if (spec := self._files.peek()) is None:
            self._files.rewind()
        return spec or self._files.peek()

    def read(self, rows: Array) -> Origin:
        return self._files.read(rows)

    def read_later(self, rows: Array) -> tuple[Origin, Wait | None]:
        return self._files.read_later(rows)

    def map(self, frames: int) -> tuple[Origin, Array] | None:
        return self._files.map(frames) if self._files.left(frames) == frames else None

    def decode_with(self, choice: DecoderChoice) -> None:
        self._files.decode_with(choice)

    def save_memory(self) -> None:
        self._files.save_memory()

    def take_on_device(self) -> tuple[Origin, DevicePixels] | None:
        return self._files.take_on_device()


class PregeneratedSource(Source):
    """A Source that generates the first frames of a pattern once, and repeats them from memory, for timed runs."""

    def __init__(self, pattern: FileSequence, spec: FrameSpec) -> None:
        self._spec, self._name, self._next = spec, pattern.files[0].source, 0
        self.frames = np.empty((max(min(pattern.total or 1, _PREMADE_BYTES // spec.nbytes), 1), spec.nbytes), np.uint8)
        for row in np.array_split(self.frames, min(len(self.frames), 64)):
            pattern.read(row)

    @property
    def name(self) -> str:
        return self._name

    def peek(self) -> FrameSpec:
        return self._spec

    def read(self, rows: Array) -> Origin:
        first = self._next % len(self.frames)
        made = self.frames[first : first + len(rows)]
        rows[: len(made)] = made
        return self._advance(len(made))

    def map(self, frames: int) -> tuple[Origin, Array] | None:
        first = self._next % len(self.frames)
        made = self.frames[first : first + frames]
        return (self._advance(frames), made) if len(made) == frames else None

    def _advance(self, count: int) -> Origin:
        self._next += count
        return Origin(self._next - count, count, self._name, self._spec, self._next - count)
