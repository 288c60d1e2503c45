"""The spool file, in which one shard stores what it has made, in order, for the join to read.

An entry is a line of JSON, and then its pixels if it has any. The last line is the Summary, and after it is its offset.
"""

import json
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

import numpy as np

from runner.errors import RunnerError, shown
from runner.frames.frames import Digests, Findings, Frames, FramesOrRecord, Origin, Record
from runner.frames.hashes import WRITTEN_WITH
from runner.frames.spec import FrameSpec, spec_as_json, spec_from_json
from runner.job.model import OutputConfig
from runner.shards.split import Split
from runner.storage.state import State

VERSION = 1
_OFFSET = struct.Struct("<Q")


class Summary(NamedTuple):
    """The last line of a spool. The names of its fields are stored."""

    split: str  # The id of the Split.
    end: int  # The frame number that the shard's input had reached.
    frames: int
    left_out: Sequence[Sequence[str]]  # The path, the source and the problem of each unreadable file.
    stamps: Sequence[Sequence[str]]  # Fingerprints of files that the shard read, and the split could not know of.
    devices: list[str]
    all_fit: bool = False  # Whether the shared output has a place for each of its frames.
    placed: State | None = None  # The range and a checksum of the frames that the shard wrote there.
    version: int = VERSION


def needs_pixels(configs: Sequence[OutputConfig], is_written: bool) -> bool:
    """Whether a checksum of each frame is too little for the goldens, and for outputs that are yet to be written."""
    kinds = [keys.kind for config in configs for keys in (config.golden, None if is_written else config.output) if keys]
    return any(kind not in WRITTEN_WITH or configs[1:] for kind in kinds)


class Placed(Digests):
    """Frames whose pixels are in the shared output."""


def write_entry(file: BinaryIO, item: FramesOrRecord) -> None:
    origin = item.origin
    entry: dict[str, object] = {"origin": [origin.first, origin.count, origin.source, spec_as_json(origin.spec)]}
    if isinstance(item, Record):
        entry["record"] = item.fields
    else:
        entry |= {"spec": spec_as_json(item.spec), "bytes": item.data.nbytes}
        entry |= {"digests": item.by_hash, "findings": item.findings} if isinstance(item, Digests) else {}
        entry |= {"placed": True} if isinstance(item, Placed) else {}
    file.write(f"{json.dumps(entry)}\n".encode())
    if entry.get("bytes"):
        assert isinstance(item, Frames)
        file.write(item.data.data)


def write_summary(file: BinaryIO, summary: Summary) -> None:
    file.write(f"{json.dumps(summary._asdict())}\n".encode() + _OFFSET.pack(file.tell()))


def _read_summary(path: str, split: str) -> Summary:
    with _reading(path) as (file, end):
        file.seek(end)
        summary = Summary(**json.loads(file.readline()))
        if (summary.split, summary.version) != (split, VERSION):
            raise ValueError
    return summary


def summaries_of(split: Split) -> list[Summary]:
    return [_read_summary(split.spool(shard), split.id) for shard in range(len(split.ranges))]


def read_entries(path: str, offset: int, start: int) -> Iterator[FramesOrRecord | None]:
    """Yields the entries, with `offset` added to frame numbers, and None for each entry before the frame `start`."""
    memory, specs = np.empty(0, np.uint8), _SpecCache()
    with _reading(path) as (file, end):
        while file.tell() < end:
            entry = json.loads(file.readline())
            (first, count, source, source_spec), nbytes = entry["origin"], entry.get("bytes", 0)
            origin = Origin(first + offset, count, source, specs.of("source", source_spec))
            if origin.first < start:
                file.seek(nbytes, os.SEEK_CUR)
                yield None
            elif "record" in entry:
                yield Record(origin, entry["record"])
            elif "digests" in entry:
                kind = Placed if "placed" in entry else Digests
                findings = Findings(*entry["findings"]) if entry.get("findings") else None
                yield kind.of(origin, specs.of("made", entry["spec"]), entry["digests"], findings)
            else:
                memory = memory if memory.size >= nbytes else np.empty(nbytes, np.uint8)
                if file.readinto(memory[:nbytes].data) != nbytes:  # type: ignore[attr-defined]
                    raise ValueError
                yield Frames(origin, specs.of("made", entry["spec"]), memory[:nbytes].reshape(count, -1))


class _SpecCache:
    """Caches parsed specs, since most entries have those of the entry before."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[object, FrameSpec]] = {}

    def of(self, role: str, stored: list[object]) -> FrameSpec:
        if role not in self._latest or self._latest[role][0] != stored:
            spec = spec_from_json(stored)
            assert spec is not None
            self._latest[role] = stored, spec
        return self._latest[role][1]


@contextmanager
def _reading(path: str) -> Iterator[tuple[BinaryIO, int]]:
    """Opens a spool, and yields it with the offset at which its entries end."""
    with open(path, "rb") as file:
        try:
            last = os.pread(file.fileno(), _OFFSET.size, max(os.fstat(file.fileno()).st_size - _OFFSET.size, 0))
            yield file, _OFFSET.unpack(last)[0]
        except (ValueError, LookupError, TypeError, OverflowError, struct.error):
            raise RunnerError(f"{shown(path)} is damaged, or from another run; --resume makes it again") from None
