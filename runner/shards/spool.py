"""The spool file, in which one shard stores what it has made, in order, for the join to read.

An entry is a line of JSON, and then its pixels if it has any. An entry with `items` or `crops` stands for that many
entries that follow it; with no items, its frames were dropped.
The last line is the Summary, and after it is its offset.
"""

import json
import os
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from typing import BinaryIO, NamedTuple

from runner.errors import RunnerError, shown
from runner.frames.buffers import ScratchBuffer
from runner.frames.crops import Crops
from runner.frames.frames import UNKNOWN_FRAME, Digests, Encoded, Findings, Frames, Origin, Record, Timing
from runner.frames.hashes import WRITTEN_WITH
from runner.frames.results import FrameResults, Item
from runner.frames.spec import FrameSpec, spec_as_json, spec_from_json
from runner.job.model import ExecutorConfig
from runner.job.output_config import OutputConfig
from runner.shards.split import Split
from runner.storage.state import State
from runner.storage.template import partial_path

VERSION = 2
_READABLE_VERSIONS = (1, 2)  # Version 1 had one item for each frame, and no drops, crops, times or video.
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


def only_value(executor: ExecutorConfig) -> int | None:
    """Returns the number of the value that the executor's outputs and goldens take, unless they take several.

    A video's encoded frames count as a value of their own.
    """
    first, *others = set(executor.stages.wanted)
    return None if others or any(map(is_video, executor.output_configs)) else first


def is_video(config: OutputConfig) -> bool:
    return config.output is not None and config.output.kind == "video"


def segment_file(spool: str, key: int) -> str:
    """Returns the path that a shard's segments of one video would have. They stay under its partial name."""
    return f"{spool}{key}"


def needs_pixels(configs: Sequence[OutputConfig], is_written: bool) -> bool:
    """Whether a checksum of each frame is too little for the goldens, and for outputs that are yet to be written."""
    outputs = [config.output for config in configs if not is_written and not is_video(config)]
    kinds = [keys.kind for keys in (*outputs, *(config.golden for config in configs)) if keys]
    return any(kind not in WRITTEN_WITH or configs[1:] for kind in kinds)


class Placed(Digests):
    """Frames whose pixels are in the shared output."""


def write_results(file: BinaryIO, results: FrameResults, is_one_value: bool) -> None:
    """Writes an entry for each item. With `is_one_value`, each entry stands for frames of its own."""
    items = [(value, item) for value, each in results.values.items() for item in each]
    if not is_one_value or not items:
        _write_line(file, results.origin, {"items": len(items)})
    for value, item in items:
        _write_item(file, item, {} if is_one_value else {"value": value})


def _write_item(file: BinaryIO, item: Item, entry: dict[str, object]) -> None:
    if isinstance(item, Record):
        _write_line(file, item.origin, entry | {"record": item.fields})
    elif isinstance(item, Crops):
        _write_line(file, item.origin, entry | {"crops": len(item)})
        for box, crop in item:
            _write_item(file, crop, {"box": box})
    else:
        entry |= {"spec": spec_as_json(item.spec), "bytes": item.data.nbytes}
        entry |= {"digests": item.by_hash, "findings": item.findings} if isinstance(item, Digests) else {}
        _write_line(file, item.origin, entry | ({"placed": True} if isinstance(item, Placed) else {}))
        if item.data.nbytes:
            file.write(item.data.data)


def _write_line(file: BinaryIO, origin: Origin, entry: dict[str, object]) -> None:
    where = [origin.first, origin.count, origin.source, spec_as_json(origin.spec), origin.source_frame]
    if timing := origin.timing:
        where += [str(timing.time), str(timing.duration), timing.left_out, origin.sound_file]
    file.write(f"{json.dumps({'origin': where, **entry})}\n".encode())


def write_summary(file: BinaryIO, summary: Summary) -> None:
    file.write(f"{json.dumps(summary._asdict())}\n".encode() + _OFFSET.pack(file.tell()))


def _read_summary(path: str, split: str) -> Summary:
    with _reading(path) as (file, end):
        file.seek(end)
        summary = Summary(**json.loads(file.readline()))
        if summary.split != split or summary.version not in _READABLE_VERSIONS:
            raise ValueError
    return summary


def summaries_of(split: Split) -> list[Summary]:
    return [_read_summary(split.spool(shard), split.id) for shard in range(len(split.ranges))]


def read_results(
    split: Split, shard: int, offset: int, start: int, executor: ExecutorConfig
) -> Iterator[FrameResults | None]:
    """Yields what was written, with `offset` added to frame numbers, and None for frames before the frame `start`."""
    value = only_value(executor)
    numbers = {executor.stages.stored_number(each): each for each in executor.stages.wanted}
    with _reading(split.spool(shard)) as (file, end):
        reader = _EntryReader(file, offset, start, split.has_times)
        while file.tell() < end:
            entry, origin = reader.line()
            values = defaultdict[int, list[Item]](list)
            if "items" not in entry:
                values[value or 0].append(reader.item(entry, origin, 0))
            for at in range(entry.get("items", 0)):
                part, its_origin = reader.line()
                number: int = part["value"]
                values[numbers.get(number, number)].append(reader.item(part, its_origin, at))
            yield FrameResults(origin, dict(values)) if origin.first >= start else None


class _EntryReader:
    def __init__(self, file: BinaryIO, offset: int, start: int, has_times: bool) -> None:
        self._file, self._offset, self._start, self._specs = file, offset, start, _SpecCache()
        self._has_times = has_times
        self._scratch = defaultdict[int, ScratchBuffer](ScratchBuffer)  # For each of the items that go together.

    def line(self) -> tuple[State, Origin]:
        entry = json.loads(self._file.readline())
        first, count, source, stored_spec, *later = entry["origin"]
        source_frame, timed = (later[0], later[1:]) if self._has_times else (UNKNOWN_FRAME, [])
        timing, sound_file = None, ""
        if timed:
            time, duration, left_out, sound_file = timed
            timing = Timing(Fraction(time), Fraction(duration), left_out)
        spec = self._specs.of("source", stored_spec)
        return entry, Origin(first + self._offset, count, source, spec, source_frame, 0, timing, sound_file)

    def item(self, entry: State, origin: Origin, at: int) -> Item:
        """Reads the rest of an entry. The pixels of one that lies before `start` are passed over."""
        if "record" in entry:
            return Record(origin, entry["record"])
        if "crops" in entry:
            lines = (self.line()[0] for _ in range(entry["crops"]))
            return Crops(origin, ((line["box"], self._frames(line, origin, at)) for line in lines))
        return self._frames(entry, origin, at)

    def _frames(self, entry: State, origin: Origin, at: int) -> Frames:
        spec, nbytes = self._specs.of(f"made {entry.get('value')}", entry["spec"]), entry["bytes"]
        if entry.get("value", 0) < 0:  # The `own_key` of a video output, whose frames the shard has encoded.
            path = partial_path(segment_file(self._file.name, entry["value"]))
            return replace(Encoded.of(origin, spec, {}), segment_file=path, number_in_shard=origin.first - self._offset)
        if "digests" in entry:
            findings = Findings(*entry["findings"]) if entry.get("findings") else None
            return (Placed if "placed" in entry else Digests).of(origin, spec, entry["digests"], findings)
        if origin.first < self._start:
            self._file.seek(nbytes, os.SEEK_CUR)
            return Digests.of(origin, spec, {})
        pixels = self._scratch[at].rows(origin.count, nbytes // origin.count)
        if self._file.readinto(pixels.data) != nbytes:  # type: ignore[attr-defined]
            raise ValueError
        return Frames(origin, spec, pixels)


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
        except (ValueError, LookupError, TypeError, ArithmeticError, struct.error):
            raise RunnerError(f"{shown(path)} is damaged, or from another run; --resume makes it again") from None
