"""Inbox: the Source of a client's images."""

import io
import math
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from runner.frames.frames import Origin
from runner.frames.sources.decoders import Decoders
from runner.frames.sources.keys import InputKeys, PhotoFormat
from runner.frames.sources.photo import PhotoReader
from runner.frames.sources.reader import BadFile, MissingDecoder, Reader
from runner.frames.sources.source import Source
from runner.frames.spec import Array, FrameSpec

MOST_PIXELS = 1 << 26  # A few kilobytes of PNG can stand for gigabytes.
_MOST_IMAGES, _MOST_BYTES = 512, 64 << 20
_GAP_SECONDS = 0.003  # Between two requests. Launching a batch for each would starve the wire of Python.


class ClientImages(Source):
    """An image's tag is the `source` of its frame."""

    is_stream = may_vary = True

    def __init__(self, format_name: str, changed: threading.Condition, on_undecodable: Callable[[int], None]) -> None:
        """`changed` guards what is shared with the thread that calls `put`, and tells of any change in that."""
        self._changed, self._on_undecodable = changed, on_undecodable
        self._encoded = deque[tuple[int, bytearray]]()
        self._images = self._nbytes = 0  # Of all that are not yet decoded.
        self._has_ended = False
        self.is_flowing = False  # Whether the client sends all that it is asked for.
        self._decoders = Decoders(
            InputKeys.model_construct(format=format_name), None, math.inf, partial(_open, format_name)
        )
        self._decoders.start_processes()  # While the model loads, so that no image waits for them.
        self._decoding = deque[tuple[int, int, Callable[[], Reader]]]()  # With the tag and the size of each.
        self._clip: Reader | None = None
        self._tag = self._number = 0

    @property
    def name(self) -> str:
        return f"image {self._tag}"

    @property
    def has_room(self) -> bool:
        return self._images < _MOST_IMAGES and self._nbytes < _MOST_BYTES

    def put(self, tag: int, content: bytearray) -> None:
        with self._changed:
            self._encoded.append((tag, content))
            self._images, self._nbytes = self._images + 1, self._nbytes + len(content)
            self._changed.notify_all()

    def end(self) -> None:
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def peek(self) -> FrameSpec | None:
        while not self.is_ready():
            with self._changed:
                if not self._changed.wait_for(lambda: self._encoded or self._has_ended) or not self._encoded:
                    return None
        assert self._clip is not None
        return self._clip.spec

    def is_ready(self) -> bool:
        """It decodes to find out, as the images that have come may all be bad."""
        while self._clip is None:
            while self._encoded and len(self._decoding) <= self._decoders.ahead:
                tag, content = self._encoded.popleft()
                self._decoding.append((tag, len(content), self._decoders.begin(content)))
            if self._decoding:
                self._collect(*self._decoding.popleft())
                continue
            with self._changed:
                if not (self.is_flowing and self._changed.wait_for(lambda: self._encoded, _GAP_SECONDS)):
                    return False
        return True

    def read(self, rows: Array) -> Origin:
        assert self._clip is not None
        clip, self._clip = self._clip, None
        clip.read(rows[:1])
        self._number += 1
        return Origin(self._number - 1, 1, str(self._tag), clip.spec)

    def close(self) -> None:
        self._decoders.close()

    def _collect(self, tag: int, nbytes: int, decoded: Callable[[], Reader]) -> None:
        with suppress(BadFile, MissingDecoder):
            self._tag, self._clip = tag, decoded()
        if self._clip is None:
            self._on_undecodable(tag)
        with self._changed:
            self._images, self._nbytes = self._images - 1, self._nbytes - nbytes
            self._changed.notify_all()


def _open(format_name: str, content: bytearray) -> Reader:
    return PhotoReader(io.BytesIO(content), PhotoFormat(format_name), most_pixels=MOST_PIXELS)
