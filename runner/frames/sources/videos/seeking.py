"""Skips a video's frames without decoding them, where its index makes that exact."""

from collections.abc import Callable, Generator
from typing import Any

from runner.frames.sources.videos.decoding import VideoDecoder
from runner.frames.sources.videos.index import IndexEntry, index_of


class SeekingDecoder:
    """Gives a video's frames in order. Skipped ones are decoded only if a frame that is taken depends on them."""

    def __init__(self, path: str, new_decoder: Callable[[], VideoDecoder]) -> None:
        self._path, self._new_decoder = path, new_decoder
        self.decoder = new_decoder()
        self._frames = iter(self.decoder)
        self._next = self._decoded = 0  # The numbers of the caller's next frame, and of the decoder's.
        self._latest_timestamp: int | None = None  # Of the frame that was decoded last.
        self._index: Generator[IndexEntry, None, None] | None = None
        self._entry: IndexEntry | None = None
        self._skipped: IndexEntry | None = None

    def next_timestamp(self) -> int | None:
        """Returns the next frame's timestamp if the index has it. Only then may `skip` be called."""
        while self._index and (self._entry is None or self._entry.number < self._next):
            entry = self._entry = next(self._index, None)
            if entry is None or (entry.number == self._decoded - 1 and entry.timestamp != self._latest_timestamp):
                self._drop_index()
        return self._entry.timestamp if self._entry else None

    def skip(self) -> None:
        self._next, self._skipped = self._next + 1, self._entry

    def take(self) -> Any:
        """Returns the next frame, or None at the end."""
        frame = (self._decode_skipped() if self._decoded < self._next else None) or self._decode()
        if not self._next and frame and frame.pts is not None and not frame.interlaced_frame:
            self._index = index_of(self._path, frame.pts)
        self._next = self._decoded
        return frame

    def close(self) -> None:
        self._drop_index()
        self.decoder.close()

    def _decode(self) -> Any:
        if (frame := next(self._frames, None)) is not None:
            self._decoded, self._latest_timestamp = self._decoded + 1, frame.pts
        return frame

    def _decode_skipped(self) -> Any:
        """Brings the decoder up to the next frame, and returns that if it has had to decode it."""
        known = self._skipped if self.next_timestamp() is None else self._entry
        assert known is not None
        frame, is_in_step = None, True
        if self.decoder.skip_to(known.restart_timestamp):
            while (frame := self._decode()) and frame.pts is not None and frame.pts < known.restart_timestamp:
                pass
            self._decoded, is_in_step = known.restart_number + 1, self._latest_timestamp == known.restart_timestamp
        while is_in_step and self._decoded <= known.number:
            is_in_step = (frame := self._decode()) is not None
        if is_in_step and self._latest_timestamp == known.timestamp:
            return frame if known.number == self._next else None
        # Packets and frames do not match after all, so only decoding everything can number the frames.
        self.close()
        self.decoder, self._decoded = self._new_decoder(), 0
        self._frames = iter(self.decoder)
        while self._decoded < self._next and self._decode():
            pass
        return None

    def _drop_index(self) -> None:
        if self._index:
            self._index.close()
        self._index = self._entry = None
