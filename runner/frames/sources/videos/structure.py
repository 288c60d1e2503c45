"""Parses a container's structure to find whether it has lost frames. Demuxers take most such losses for the end."""

import os
import struct
from collections.abc import Callable
from typing import BinaryIO

from runner.frames.sources.videos import ebml

_CLUSTER, _CUES, _TAGS = 0x1F43B675, 0x1C53BB6B, 0x1254C367
_ASF_DATA = bytes.fromhex("3626b275")
_OGG_LAST_PAGE = 4
_DV_FRAME_BYTES = (120_000, 144_000)  # For NTSC and PAL. Higher qualities take multiples.
_TS_SYNC, _TS_PACKET_BYTES = b"G", (188, 204)


def has_lost_frames(path: str, demuxer: str) -> bool | None:
    """Returns whether the part of the file that holds frames is truncated or broken, or None if that is unknown.

    A truncation that removes only an index or tags from the end loses no frames.
    """
    if (walk := _WALKS.get(demuxer.partition(",")[0])) is None:
        return None
    with open(path, "rb") as file:
        return walk(file, os.fstat(file.fileno()).st_size)


def _at(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)


def _mp4(file: BinaryIO, size: int) -> bool | None:
    offset, kind = 0, b""
    while len(head := _at(file, offset, 16)) >= 8:
        length, kind = struct.unpack_from(">I4s", head)
        length = int.from_bytes(head[8:]) if length == 1 else length
        if length < 8:  # The box runs to the end of the file, wherever that is.
            return None
        offset += length
    return kind == b"moof" or (kind == b"mdat" and offset > size)


def _matroska(file: BinaryIO, size: int) -> bool | None:
    offset, end = 0, None
    has_frames = is_past_frames = False
    while offset < min(size, end or size):
        if (header := ebml.parse_header(_at(file, offset, ebml.MOST_HEADER_BYTES))) is None:
            return not is_past_frames
        kind, length, offset = header.kind, header.length, offset + header.nbytes
        if kind == ebml.SEGMENT:
            end = offset + length if header.is_length_known else None
        elif kind == _CLUSTER:
            has_frames, is_past_frames = True, False
        else:
            is_past_frames |= has_frames and kind in (_CUES, _TAGS)
            offset += length
    if max(offset, end or 0) > size:
        return not is_past_frames
    return False if end else None


def _avi(file: BinaryIO, size: int) -> bool | None:
    offset, stated_end = 0, 0
    while len(head := _at(file, offset, 12)) >= 8:
        kind, length = struct.unpack_from("<4sI", head)
        if kind in (b"RIFF", b"LIST"):
            if head[8:] == b"movi" and length != 0xFFFFFFFF:  # One that was written to a pipe states no lengths.
                stated_end = offset + 8 + length
            offset += 12
        elif kind == bytes(4):
            return offset < stated_end
        elif not kind.isascii():  # Some writers pad in ways of their own, so only the stated length is left.
            break
        elif (offset := offset + 8 + length + length % 2) > size + 1 and kind[:2].isdigit():
            return True
    return stated_end > size + 1


def _asf(file: BinaryIO, size: int) -> bool | None:
    header_bytes = int.from_bytes(_at(file, 16, 8), "little")
    data = _at(file, min(header_bytes, size), 24)
    return data.startswith(_ASF_DATA) and header_bytes + int.from_bytes(data[16:], "little") > size


def _flv(file: BinaryIO, size: int) -> bool | None:
    offset = int.from_bytes(_at(file, 5, 4))
    while offset + 4 < size:
        offset += 15 + int.from_bytes(_at(file, offset + 5, 3))
    return offset > size or None


def _ivf(file: BinaryIO, size: int) -> bool | None:
    offset = 32
    while offset < size:
        offset += 12 + int.from_bytes(_at(file, offset, 4), "little")
    return offset > size or None


def _ogg(file: BinaryIO, size: int) -> bool | None:
    offset = flags = 0
    while (head := _at(file, offset, 27)).startswith(b"OggS") and len(head) == 27:
        flags, offset = head[5], offset + 27 + head[26] + sum(file.read(head[26]))
    return offset > size or not flags & _OGG_LAST_PAGE


def _gif(file: BinaryIO, size: int) -> bool | None:
    offset = 13 + _gif_palette_bytes(_at(file, 10, 1))
    while (kind := _at(file, offset, 1)) in (b"!", b","):
        offset += 2 if kind == b"!" else 11 + _gif_palette_bytes(_at(file, offset + 9, 1))
        while (length := _at(file, offset, 1)) not in (b"", b"\0"):
            offset += 1 + length[0]
        offset += 1
    return offset > size


def _gif_palette_bytes(flags: bytes) -> int:
    return 6 << (flags[0] & 7) if flags and flags[0] & 0x80 else 0


def _dv(file: BinaryIO, size: int) -> bool | None:
    return all(size % frame for frame in _DV_FRAME_BYTES)


def _transport_stream(file: BinaryIO, size: int) -> bool | None:
    return not any(_at(file, max(size - packet, 0), 1) == _TS_SYNC for packet in _TS_PACKET_BYTES)


_WALKS: dict[str, Callable[[BinaryIO, int], bool | None]] = {
    "mov": _mp4,
    "matroska": _matroska,
    "avi": _avi,
    "asf": _asf,
    "flv": _flv,
    "ivf": _ivf,
    "ogg": _ogg,
    "gif": _gif,
    "dv": _dv,
    "mpegts": _transport_stream,
}
