"""The spool of a video: segments, each of which an encoder made from a fresh start.

A segment is a line of JSON, and then the bytes of its packets. Its times are those of the input, so segments from
different processes can be put one after another unchanged.
"""

import json
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from typing import BinaryIO, NamedTuple

import xxhash

from runner import limits
from runner.frames.frames import Origin
from runner.frames.sinks.writer import Unwritable

SIGNATURE = b"runner video segments 1\n"
_DAMAGED = "cannot be completed, as its encoded frames are damaged; run it again with --restart"


class FrameFacts(NamedTuple):
    """Where one frame of a segment came from. The order of the fields is stored."""

    source: str
    file_start: int
    sound_file: str
    time: tuple[int, int]
    duration: tuple[int, int]

    @classmethod
    def of(cls, origin: Origin) -> "FrameFacts":
        time, duration, _ = origin.exact_timing
        return cls(*origin.file_start, origin.sound_file, time.as_integer_ratio(), duration.as_integer_ratio())

    @property
    def start_and_duration(self) -> tuple[Fraction, Fraction]:
        return Fraction(*self.time), Fraction(*self.duration)


class PacketFacts(NamedTuple):
    nbytes: int
    frame: int  # Which of the segment's frames it shows.
    is_key: bool


class Segment(NamedTuple):
    """The header of a segment. The names of the fields are stored."""

    first: int  # The number of its first frame.
    frames: list[FrameFacts]
    packets: list[PacketFacts]  # In the order of decoding.
    codec_header: str  # FFmpeg's extradata, in hexadecimal.
    checksum: str

    def line(self) -> bytes:
        return f"{json.dumps(self._asdict())}\n".encode()

    @property
    def nbytes(self) -> int:
        return sum(packet.nbytes for packet in self.packets)

    def read_packets(self, spool: BinaryIO) -> list[bytes]:
        packets = [spool.read(packet.nbytes) for packet in self.packets]
        if checksum_of(packets) != self.checksum:
            raise Unwritable(_DAMAGED)
        return packets


def checksum_of(packets: list[bytes]) -> str:
    digest = xxhash.xxh3_128()
    for packet in packets:
        digest.update(packet)
    return digest.hexdigest()


def segments_in(spool: BinaryIO, offset: int = len(SIGNATURE)) -> Iterator[Segment]:
    """Yields each segment, with the file standing at its packets."""
    spool.seek(offset)
    while line := spool.readline():
        try:
            stored = json.loads(line)
            frames, packets = [*map(FrameFacts._make, stored["frames"])], [*map(PacketFacts._make, stored["packets"])]
            segment = Segment(**stored | {"frames": frames, "packets": packets})
        except (ValueError, LookupError, TypeError):
            raise Unwritable(_DAMAGED) from None
        end = spool.tell() + segment.nbytes
        yield segment
        spool.seek(end)


def shard_segment(path: str, first: int) -> tuple[Segment, list[bytes]]:
    """Returns the segment of a shard's spool that begins with that frame, and its packets."""
    if (offset := _offsets_in(path).get(first)) is None:
        raise Unwritable(_DAMAGED)
    with open(path, "rb") as spool:
        segment = next(segments_in(spool, offset))
        return segment, segment.read_packets(spool)


@lru_cache(limits.OUTPUTS)
def _offsets_in(path: str) -> dict[int, int]:
    offsets, offset = {}, len(SIGNATURE)
    with open(path, "rb") as spool:
        for segment in segments_in(spool):
            offsets[segment.first], offset = offset, spool.tell() + segment.nbytes
    return offsets
