"""Lists a video's frames from its packets, without decoding, for as far as that is sure to match the decoder."""

import heapq
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import av

from runner.frames.sources.videos.decoding import INDEXED_DEMUXERS, open_container, packets_of

# The key frames of these need nothing from earlier packets. Those of H.264 and HEVC may, so their units are looked at.
_PLAIN_CODECS = ("vp9", "av1", "prores", "ffv1", "mjpeg", "dnxhd", "rawvideo", "png")
_MOST_REORDERED = 32
_PROGRESSIVE = (0, 1)  # Of FFmpeg's AVFieldOrder. An interlaced frame may take two packets.


class _UnitTypes(NamedTuple):
    """How a codec numbers its NAL units, and where its header states the size of their lengths."""

    shift: int
    mask: int
    length_size_at: int
    restarts: frozenset[int]
    parameter_sets: frozenset[int]
    splices: frozenset[int]  # After these, a decoder passes over some packets.


_UNIT_TYPES = {
    "h264": _UnitTypes(0, 0x1F, 4, frozenset({5}), frozenset({7, 8}), frozenset()),
    "hevc": _UnitTypes(1, 0x3F, 21, frozenset({19, 20, 21}), frozenset({33, 34}), frozenset({16, 17, 18, 36, 37})),
}


class IndexEntry(NamedTuple):
    """One frame, and the latest frame up to it from which decoding gives the same pixels as from the start."""

    number: int
    timestamp: int
    restart_number: int
    restart_timestamp: int


def index_of(path: str, first_timestamp: int) -> Generator[IndexEntry, None, None]:
    """Yields the frames in the order in which they are shown, and stops early at anything irregular."""
    with suppress(av.FFmpegError), open_container(path) as container:
        stream = container.streams.best("video")
        if (
            not container.format.name.startswith(INDEXED_DEMUXERS)
            or stream.codec_context.field_order not in _PROGRESSIVE
        ):
            return
        last, restart = first_timestamp - 1, (0, first_timestamp)
        for number, (timestamp, is_restart) in enumerate(_sorted(_packets(container, stream, first_timestamp))):
            if timestamp <= last:
                return
            last, restart = timestamp, (number, timestamp) if is_restart else restart
            yield IndexEntry(number, timestamp, *restart)


def _sorted(packets: Iterator[tuple[int, bool] | None]) -> Iterator[tuple[int, bool]]:
    waiting: list[tuple[int, bool]] = []
    for packet in packets:
        if packet is None:
            return
        heapq.heappush(waiting, packet)
        if len(waiting) > _MOST_REORDERED:
            yield heapq.heappop(waiting)
    yield from sorted(waiting)


def _packets(container: Any, stream: Any, first_timestamp: int) -> Iterator[tuple[int, bool] | None]:
    """Yields each frame's timestamp and whether decoding can begin at it, or None for a packet that is irregular."""
    codec, header = stream.codec_context.codec.canonical_name, stream.codec_context.extradata or b""
    types, has_new_parameters = _UNIT_TYPES.get(codec), False
    if codec not in _PLAIN_CODECS and not (types and header[:1] == b"\1" and len(header) > types.length_size_at):
        return
    for packet in packets_of(container, stream):
        is_restart, is_irregular = packet.is_keyframe, packet.pts is None or packet.is_corrupt
        if types:
            found = _unit_types(memoryview(packet), (header[types.length_size_at] & 3) + 1, types)
            has_new_parameters |= bool(found & types.parameter_sets)
            is_restart &= bool(found & types.restarts) and (types.parameter_sets <= found or not has_new_parameters)
            is_irregular |= bool(found & types.splices)
        if is_irregular or packet.has_sidedata("new_extradata"):
            yield None
        elif packet.pts >= first_timestamp:  # Earlier ones were trimmed, or refer to frames that were.
            yield None if packet.is_discard else (packet.pts, is_restart)


def _unit_types(packet: memoryview, length_size: int, types: _UnitTypes) -> set[int]:
    found, at = set(), 0
    while at + length_size < len(packet):
        found.add(packet[at + length_size] >> types.shift & types.mask)
        at += length_size + int.from_bytes(packet[at : at + length_size])
    return found
