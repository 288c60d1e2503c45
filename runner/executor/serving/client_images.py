"""The source of frames in an executor that serves a client."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from runner.frames.frames import Origin
from runner.frames.sources.images.plain import PhotoOpener
from runner.frames.sources.keys import PhotoFormat
from runner.frames.sources.pools.decoder_choice import DecoderChoice
from runner.frames.sources.pools.device_decoder import DevicePixels
from runner.frames.sources.pools.jpegs import DecodedLater, JpegPool
from runner.frames.sources.pools.photos import PhotoPool
from runner.frames.sources.reader import BadFile, MissingDecoder, Reader
from runner.frames.sources.source import Source
from runner.frames.spec import Array, FrameSpec

MAX_PIXELS = 1 << 26  # A few kilobytes of PNG can decode to gigabytes.
_MAX_IMAGES, _MAX_BYTES = 512, 64 << 20
_LARGE_IMAGE_BYTES = 256 << 10
# How long a batch waits for the images of the next request. Launching a batch for each request would leave the socket's
# thread too little of the interpreter's time.
_GAP_SECONDS = 0.003


class ClientImages(Source):
    """Decodes the images that a client sends. The socket's thread calls `put`, and `stream` reads the frames.

    A frame's origin has the image's tag as its `source`.
    """

    is_stream = may_vary = True

    def __init__(
        self,
        format_name: str,
        changed: threading.Condition,
        on_undecodable: Callable[[int], None],
        decode: str = "auto",
    ) -> None:
        """`changed` guards the state that is shared with the thread that calls `put`, and is notified of changes."""
        self._changed, self._on_undecodable = changed, on_undecodable
        self._encoded = deque[tuple[int, bytearray]]()
        self._pending_images = self._pending_bytes = 0  # These count the images that are not yet decoded.
        self._has_ended = False
        self.is_client_keeping_up = False  # Whether the client sends as many images as it is asked for.
        self._opener = opener = PhotoOpener(PhotoFormat(format_name), most_pixels=MAX_PIXELS)
        self._decoders = PhotoPool[bytes](opener.open, finds_damage_first=True, most_in_group=2)
        self._decoding = deque[tuple[int, int, Reader | Callable[[], Reader]]]()  # Tag, size in bytes, and result.
        self.jpeg_decoding = decode if opener.channels and decode != "host" else ""
        self._jpegs: JpegPool[bytearray] | None = None
        self._offered = deque[tuple[int, bytearray, DecodedLater | None]]()  # Images offered to the device's decoder.
        self._is_host_busy = False  # Whether the host decodes the last image in `_decoding`.
        self._reader: Reader | None = None
        self._tag = self._number = 0

    @property
    def name(self) -> str:
        return f"image {self._tag}"

    @property
    def has_room(self) -> bool:
        return self._pending_images < _MAX_IMAGES and self._pending_bytes < _MAX_BYTES

    def put(self, tag: int, content: bytearray) -> None:
        with self._changed:
            self._encoded.append((tag, content))
            self._pending_images, self._pending_bytes = self._pending_images + 1, self._pending_bytes + len(content)
            self._changed.notify_all()

    def end(self) -> None:
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def peek(self) -> FrameSpec | None:
        while not self.is_ready():
            with self._changed:
                self._changed.wait_for(lambda: self._encoded or self._has_ended)
                if not self._encoded:
                    return None
        assert self._reader is not None
        return self._reader.spec

    def is_ready(self) -> bool:
        """Whether a frame can be read now. This decodes an image to find out, as all that have arrived may be bad."""
        while self._reader is None:
            self._begin_decoding()
            if self._decoding:
                self._collect(*self._decoding.popleft())
                continue
            with self._changed:
                if not (self.is_client_keeping_up and self._changed.wait_for(lambda: self._encoded, _GAP_SECONDS)):
                    return False
        return True

    def read(self, rows: Array) -> Origin:
        assert self._reader is not None
        self._reader.read(rows[:1])
        return self._advance(self._reader)

    def decode_with(self, choice: DecoderChoice) -> None:
        self._jpegs = JpegPool(choice, self._opener, _copy_into)

    def take_on_device(self) -> tuple[Origin, DevicePixels] | None:
        reader = self._reader
        return (self._advance(reader), reader.on_device) if reader and reader.on_device else None

    def close(self) -> None:
        self._decoders.close()
        if self._jpegs:
            self._jpegs.close()

    def _advance(self, reader: Reader) -> Origin:
        self._reader, self._number = None, self._number + 1
        return Origin(self._number - 1, 1, str(self._tag), reader.spec)

    def _begin_decoding(self) -> None:
        jpegs = self._jpegs
        while self._encoded and (not jpegs or jpegs.has_room or not self._offered):
            tag, content = self._encoded.popleft()
            is_jpeg = content.startswith(b"\xff\xd8")
            self._offered.append((tag, content, jpegs.begin(content, len(content)) if jpegs and is_jpeg else None))
        # Asking whether the device has decoded a JPEG launches its group, so that is put off to let the group grow.
        while self._offered and (not self._decoding or self._is_host_busy):
            if len(self._decoding) > self._decoders.ahead:
                return
            tag, content, decoded_later = self._offered.popleft()
            reader = decoded_later() if decoded_later else None
            self._is_host_busy = reader is None
            self._decoding.append((tag, len(content), reader or self._decoders.begin(bytes(content))))

    def _collect(self, tag: int, nbytes: int, decoded: Reader | Callable[[], Reader]) -> None:
        with suppress(BadFile, MissingDecoder):
            self._tag, self._reader = tag, decoded if isinstance(decoded, Reader) else decoded()
        if self._reader is None:
            self._on_undecodable(tag)
        with self._changed:
            self._pending_images, self._pending_bytes = self._pending_images - 1, self._pending_bytes - nbytes
            self._changed.notify_all()


def _copy_into(contents: Sequence[bytearray], places: Sequence[tuple[int, int]], memory: Array) -> None:
    for content, (start, size) in zip(contents, places, strict=True):
        if size < _LARGE_IMAGE_BYTES:
            memory.data[start : start + size] = content
        else:  # NumPy releases the GIL, which the socket's thread needs. Taking it again costs more than a small copy.
            memory[start : start + size] = np.frombuffer(content, np.uint8)
