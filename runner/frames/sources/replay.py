"""Reads an input's first frames early and replays them later, since a pipe cannot be opened twice."""

from collections import deque

import numpy as np

from runner.frames.frames import Frames, Origin
from runner.frames.sources.pools.decoder_choice import DecoderChoice
from runner.frames.sources.pools.device_decoder import DevicePixels
from runner.frames.sources.reader import Wait
from runner.frames.sources.source import Source
from runner.frames.spec import Array, FrameSpec


class ReplaySource(Source):
    """A Source that holds the first frames of another in `ahead`, where `--verify` can use them before the run."""

    def __init__(self, source: Source, frames: int) -> None:
        self.total, self.is_stream, self.may_vary = source.total, source.is_stream, source.may_vary
        self._source, self.jpeg_decoding = source, source.jpeg_decoding
        self.ahead: deque[Frames] = deque()
        while len(self.ahead) < frames and (spec := source.peek()):
            row = np.empty((1, spec.nbytes), np.uint8)
            self.ahead.append(Frames(source.read(row), spec, row))

    @property
    def name(self) -> str:
        return self.ahead[0].origin.source if self.ahead else self._source.name

    def peek(self) -> FrameSpec | None:
        return self.ahead[0].spec if self.ahead else self._source.peek()

    def read(self, rows: Array) -> Origin:
        if not self.ahead:
            return self._source.read(rows)
        frame = self.ahead.popleft()
        rows[:1] = frame.data
        return frame.origin

    def read_later(self, rows: Array) -> tuple[Origin, Wait | None]:
        return (self.read(rows), None) if self.ahead else self._source.read_later(rows)

    def map(self, frames: int) -> tuple[Origin, Array] | None:
        return None if self.ahead else self._source.map(frames)

    def decode_with(self, choice: DecoderChoice) -> None:
        self._source.decode_with(choice)

    def save_memory(self) -> None:
        self._source.save_memory()

    def take_on_device(self) -> tuple[Origin, DevicePixels] | None:
        return None if self.ahead else self._source.take_on_device()

    def is_ready(self) -> bool:
        return bool(self.ahead) or self._source.is_ready()
