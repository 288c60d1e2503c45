"""Parses the segments of JPEG files and the chunks of PNG files, to separate their pixels from their metadata."""

import re
import struct
import zlib
from collections.abc import Iterator

_START_OF_SCAN, _END_OF_IMAGE, _COMMENT = 0xDA, 0xD9, 0xFE
_FRAME_HEADERS, _PROGRESSIVE = (0xC0, 0xC1, 0xC2), 0xC2
_APPLICATION = range(0xE0, 0xF0)
_COLOUR_SEGMENTS = (b"JFIF\0", b"Adobe")  # They say whether the samples are YCbCr or RGB.
_MARKER = re.compile(rb"\xff([\xc0-\xcf\xd9-\xfe])")
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND", b"acTL", b"fcTL", b"fdAT")
_PNG_SIGNATURE_BYTES = 8


def _jpeg_segments(content: bytes) -> Iterator[tuple[int, int, int]]:
    """Yields the marker, the start and the end of each segment. Some segments have compressed data between them."""
    end = 2
    while (found := _MARKER.search(content, end)) and found[1][0] != _END_OF_IMAGE:
        end = found.end() + int.from_bytes(content[found.end() : found.end() + 2])
        yield found[1][0], found.start(), end


def jpeg_without_metadata(content: bytes, keep_exif: bool) -> bytes:
    parts, done = [], 0
    needed = (*_COLOUR_SEGMENTS, b"Exif") if keep_exif else _COLOUR_SEGMENTS
    for marker, start, end in _jpeg_segments(content):
        if marker in (*_APPLICATION, _COMMENT) and not (end - start >= 16 and content.startswith(needed, start + 4)):
            parts.append(content[done:start])
            done = end
    return b"".join([*parts, content[done:]])


def jpeg_has_every_scan(content: bytes) -> bool:
    """Returns whether the file's scans cover the last bit of every coefficient of every component."""
    missing, is_progressive = set[tuple[int, int]](), False
    for marker, start, end in _jpeg_segments(content):
        body = content[start + 4 : end]
        if marker in _FRAME_HEADERS:
            missing = {(component, coefficient) for component in body[6::3] for coefficient in range(64)}
            is_progressive = marker == _PROGRESSIVE
        elif marker == _START_OF_SCAN:
            first, last, bits = body[-3:] if is_progressive else (0, 63, 0)
            if not bits & 0xF:
                missing -= {(component, at) for component in body[1:-3:2] for at in range(first, last + 1)}
    return not missing


def png_chunks(content: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yields the type and all the bytes of each chunk, up to the last one or to padding with zeros."""
    start, view, kind = _PNG_SIGNATURE_BYTES, memoryview(content), b""
    while kind != b"IEND" and start + 8 <= len(content) and any(view[start : start + 8]):
        length, kind = struct.unpack_from(">I4s", content, start)
        yield kind, view[start : start + length + 12]
        start += length + 12


def png_without_metadata(content: bytes, keep_exif: bool) -> bytes:
    kept = (
        chunk
        for kind, chunk in png_chunks(content)
        if kind in _PIXEL_CHUNKS or (keep_exif and kind == b"eXIf" and has_right_checksum(chunk))
    )
    return b"".join([content[:_PNG_SIGNATURE_BYTES], *kept])


def png_has_damaged_pixels(content: bytes) -> bool:
    """Returns whether a chunk of compressed pixels fails its checksum, which Pillow does not check."""
    return not all(has_right_checksum(chunk) for kind, chunk in png_chunks(content) if kind in (b"IDAT", b"fdAT"))


def has_right_checksum(chunk: memoryview) -> bool:
    return zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
