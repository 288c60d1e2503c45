"""Adds a picture's aspect ratio to a finished Matroska file, since PyAV has no way to hand it to that muxer."""

from collections.abc import Iterator
from fractions import Fraction

from runner.frames.sources.videos import ebml

# The video track is written with this as its name, which makes room for the change.
PLACEHOLDER = "room for the display aspect ratio"
_TRACKS, _TRACK, _NAME, _VIDEO, _VOID = 0x1654AE6B, 0xAE, 0x536E, 0xE0, 0xEC
_DISPLAY_WIDTH, _DISPLAY_HEIGHT, _DISPLAY_UNIT, _AS_A_RATIO = 0x54B0, 0x54BA, 0x54B2, 3
_HEAD_BYTES = 1 << 20


def set_display_aspect(path: str, aspect: Fraction) -> None:
    """Rewrites the first track's entry in place. The file must have no CRC elements."""
    aspect = aspect.limit_denominator(65_535)
    display = {_DISPLAY_WIDTH: aspect.numerator, _DISPLAY_HEIGHT: aspect.denominator, _DISPLAY_UNIT: _AS_A_RATIO}
    with open(path, "r+b") as file:
        head, start = file.read(_HEAD_BYTES), 0
        for wanted in (ebml.SEGMENT, _TRACKS, _TRACK):
            _, start, end = next(each for each in _elements(head, start, len(head)) if each[0] == wanted)
        entry = b""
        for kind, first, last in _elements(head, start, end):
            content = head[first:last]
            if kind == _VIDEO:
                kept = (each for each in _elements(head, first, last) if each[0] not in display)
                content = b"".join(_element(inner, head[a:b]) for inner, a, b in kept)
                content += b"".join(_element(inner, _unsigned(value)) for inner, value in display.items())
            entry += b"" if kind == _NAME else _element(kind, content)
        spare = end - start - len(entry) - 3
        file.seek(start)
        file.write(entry + bytes([_VOID]) + _size(spare, 2) + bytes(spare))


def _elements(data: bytes, at: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Yields the identifier of each element, and the start and end of its content."""
    while at < end and (header := ebml.parse_header(data[at : at + ebml.MOST_HEADER_BYTES])):
        start = at + header.nbytes
        at = start + header.length
        yield header.kind, start, at


def _element(kind: int, content: bytes) -> bytes:
    # Each byte of a size holds 7 bits, and a size of all ones would mean that it is unknown.
    size_bytes = ((len(content) + 1).bit_length() + 6) // 7
    return kind.to_bytes((kind.bit_length() + 7) // 8) + _size(len(content), size_bytes) + content


def _unsigned(value: int) -> bytes:
    return value.to_bytes(4 if value < 2**32 else 8)


def _size(size: int, size_bytes: int) -> bytes:
    return (1 << 7 * size_bytes | size).to_bytes(size_bytes)
