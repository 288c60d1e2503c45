"""Decodes ordinary 8-bit JPEG and PNG files straight into given memory, without holding the GIL."""

import io
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import simplejpeg

from runner import limits
from runner.frames.sources.images import conversion, metadata
from runner.frames.sources.images.pillow_files import JpegFile
from runner.frames.sources.keys import InputKeys, PhotoFormat
from runner.frames.sources.photo import PhotoReader
from runner.frames.sources.reader import BadFile, CountedReader, Fill, Reader
from runner.frames.spec import Array, FrameSpec, Playback, image_spec, too_large

_JPEG_SPACES = {1: "GRAY", 3: "RGB", 4: "RGBA"}
_JPEG_SEGMENT = struct.Struct(">HH")  # Its marker and its length.
_JPEG_FRAME = struct.Struct(">BHHB")  # Depth, height, width and components.
_FRAME_HEADERS, _START_OF_SCAN, _EXIF_OR_XMP = (0xFFC0, 0xFFC1, 0xFFC2), 0xFFDA, 0xFFE1
# These may turn the picture, give it transparency or make it an animation.
_SPECIAL_CHUNKS = (b"eXIf", b"tRNS", b"acTL")
_SPECIAL_TEXTS = (b"exif", b"Raw profile type exif", b"XML:com.adobe.xmp")
_MOST_CHUNKS = 1 << 16  # They are held in a list. A file with more is not plain.


class _PlainPicture(NamedTuple):
    width: int
    height: int
    decode: Callable[[Array], object]  # Fills height x width x channels. It raises at anything irregular.
    drops_alpha: bool = False


class PhotoOpener:
    """Opens image files from their bytes. What is irregular goes to a PhotoReader, which copes or gives the reason."""

    def __init__(
        self, wanted: PhotoFormat, keys: InputKeys | None = None, most_pixels: int = limits.PHOTO_PIXELS
    ) -> None:
        self._wanted, self._keys, self._most_pixels = wanted, keys, most_pixels
        self.channels = wanted.plain_channels
        self.spec_if_allowed = lru_cache(4096)(self._new_spec)

    def open(self, content: bytes) -> Reader:
        try:
            parse = _plain_jpeg if content[:2] == b"\xff\xd8" else _plain_png
            picture = parse(content, self.channels) if self.channels else None
            if picture and (spec := self.spec_if_allowed(picture.width, picture.height, picture.drops_alpha)):
                return _PlainReader(spec, picture, partial(self._open_any, content))
        except Exception:
            pass
        return self._open_any(content)

    def _open_any(self, content: bytes) -> PhotoReader:
        return PhotoReader(io.BytesIO(content), self._wanted, self._keys, self._most_pixels)

    def _new_spec(self, width: int, height: int, drops_alpha: bool = False) -> FrameSpec | None:
        """Returns the spec of a picture of that size, or None if a limit or the input's keys forbid it."""
        spec = image_spec(self._wanted.name, width, height)
        if drops_alpha and not self._wanted.is_given:
            spec = replace(spec, playback=Playback(lossless_format="rgba"))
        if 0 < width * height <= self._most_pixels and not too_large(spec):
            with suppress(ValueError):
                return self._keys.with_rate(self._keys.tagged(spec)) if self._keys else spec
        return None


class _PlainReader(CountedReader):
    count = 1

    def __init__(self, spec: FrameSpec, picture: _PlainPicture, open_any: Callable[[], PhotoReader]) -> None:
        self.spec, self._picture, self._open_any = spec, picture, open_any

    def detach(self) -> Fill:
        self._next += 1
        return self._decode

    def _fill(self, first: int, rows: Array) -> None:
        self._decode(rows[0])

    def _decode(self, row: Array) -> None:
        try:
            self._picture.decode(row.reshape(self._picture.height, self._picture.width, -1))
            return
        except Exception:
            reader = self._open_any()
        if reader.spec != self.spec:
            raise BadFile(f"is damaged: its header describes {self.spec}, and it holds {reader.spec}")
        reader.read(row[None])


def _plain_jpeg(content: bytes, channels: int) -> _PlainPicture | None:
    at, header, may_be_turned = 2, None, False
    while (segment := _JPEG_SEGMENT.unpack_from(content, at))[0] != _START_OF_SCAN:
        if segment[0] in _FRAME_HEADERS:
            header = _JPEG_FRAME.unpack_from(content, at + 4)
        elif not 0xFFC4 <= segment[0] <= 0xFFFE:
            return None
        at, may_be_turned = at + 2 + segment[1], may_be_turned or segment[0] == _EXIF_OR_XMP
    if header is None or header[0] != 8 or header[3] not in ((1,) if channels == 1 else (1, 3)):
        return None
    picture = _PlainPicture(header[2], header[1], partial(_decode_jpeg, content))
    return _upright(picture, jpeg_orientation(content)) if may_be_turned else picture


def jpeg_orientation(content: bytes) -> int:
    """Returns the orientation in a JPEG's EXIF or XMP data. The file's header is enough."""
    return JpegFile(io.BytesIO(content)).orientation()


def _decode_jpeg(content: bytes, pixels: Array) -> None:
    space = _JPEG_SPACES[pixels.shape[2]]
    decoded = simplejpeg.decode_jpeg(content, space, fastdct=False, fastupsample=False, buffer=pixels, strict=True)
    if decoded.shape != pixels.shape:
        raise ValueError


def _upright(stored: _PlainPicture, orientation: int) -> _PlainPicture:
    def decode(pixels: Array) -> None:
        stored.decode(as_stored := np.empty((stored.height, stored.width, pixels.shape[2]), np.uint8))
        conversion.copy_channels(conversion.turned(as_stored, orientation), pixels)

    if not 2 <= orientation <= 8:
        return stored
    if orientation > 4:  # These swap the axes.
        return _PlainPicture(stored.height, stored.width, decode)
    return _PlainPicture(stored.width, stored.height, decode)


def _plain_png(content: bytes, channels: int) -> _PlainPicture | None:
    if not content.startswith(b"\x89PNG\r\n\x1a\n"):
        return None
    from runner.frames import png

    chunks = list(islice(metadata.png_chunks(content), _MOST_CHUNKS))
    if chunks[0][0] != b"IHDR" or chunks[-1][0] != b"IEND" or not metadata.has_right_checksum(chunks[0][1]):
        return None
    width, height, depth, colour_type, *methods = png.HEADER.unpack_from(chunks[0][1], 8)
    stored = next((count for count, each in png.COLOUR_TYPES.items() if each == colour_type), 0)
    others = [(kind, bytes(chunk[8:40])) for kind, chunk in chunks if kind != b"IDAT"]
    is_special = any(kind in _SPECIAL_CHUNKS or start.startswith(_SPECIAL_TEXTS) for kind, start in others)
    if depth != 8 or any(methods) or not stored or is_special or (channels == 1 and stored != 1):
        return None

    def decode(pixels: Array) -> None:
        as_stored = pixels if stored == channels else np.empty((height, width, stored), np.uint8)
        png.decode(content, (chunk[8:-4] for kind, chunk in chunks if kind == b"IDAT"), as_stored)
        if stored != channels:
            conversion.copy_channels(np.broadcast_to(as_stored[..., :3], (height, width, 3)), pixels[..., :3])
            pixels[..., 3:] = 255

    return _PlainPicture(width, height, decode, drops_alpha=stored == 4 and channels < 4)
