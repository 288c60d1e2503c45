"""The items that a pipeline delivers: batches of frames, or records, each with its origin in the input."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from runner.errors import RunnerError
from runner.frames.hashes import HASHES
from runner.frames.spec import Array, FrameSpec, ImageSpec, NamedSpec, as_raster

UNKNOWN_FRAME = -1  # As a `source_frame`. Its record then has no time either.
TIME_FIELDS = ("time", "source_frame")  # The last fields of every record.


class Timing(NamedTuple):
    """When one frame is shown, in seconds from the start of its file."""

    time: Fraction
    duration: Fraction
    left_out: int = 0  # The number of earlier frames of its file that `every` or `fps` did not take.


# The classes below are never modified, but `frozen` would make them three times as slow to create.
@dataclass(unsafe_hash=True)
class Origin:
    """The numbers, file and input spec of consecutive frames from one input file.

    A Source returns it for each read. The Batcher keeps it with the batch, and it reaches the outputs in a Frames or a
    Record, where it decides file names and appears in records and in mismatch reports.
    """

    first: int  # The number of the first frame, counted through the whole input.
    count: int
    source: str  # The name of the input file. `spec` describes the frames as they were read.
    spec: FrameSpec
    source_frame: int = 0  # The number of the first frame within its own file.
    box: int = 0  # For an image that `each_box` has made: the number of its box.
    timing: Timing | None = None  # Only for a single frame. Without it, times follow from `source_frame` and the rate.
    sound_file: str = ""  # The path of the input file, if that has sound.

    @property
    def exact_timing(self) -> Timing:
        """The timing of the first frame."""
        frames, seconds = self.spec.playback.rate
        return self.timing or Timing(Fraction(self.source_frame * seconds, frames), Fraction(seconds, frames))

    @property
    def time(self) -> float:
        """The first frame's time within its file, in seconds."""
        frames, seconds = self.spec.playback.rate
        return float(self.timing.time) if self.timing else self.source_frame * seconds / frames

    @property
    def file_start(self) -> tuple[str, int]:
        """The file, and the number that its frame 0 has in the whole input, which differs in each lap of a loop."""
        return self.source, self.first - self.source_frame + (self.timing.left_out if self.timing else 0)

    @property
    def description(self) -> str:
        """The first frame, as messages name it."""
        return f"frame {self.first} of {self.source}"

    @property
    def stem(self) -> str:
        return stem_of(self.source)

    @property
    def size(self) -> tuple[int, int] | tuple[None, None]:
        raster: ImageSpec | None = as_raster(self.spec)
        return (raster.width, raster.height) if raster else (None, None)

    def part(self, index: int, count: int = 1) -> "Origin":
        """Returns the origin of `count` frames from `index` on. `count` may be 0."""
        if self.timing:  # It is of a single frame.
            return self if count else replace(self, count=0)
        return Origin(self.first + index, count, self.source, self.spec, self.source_frame + index)

    def extended(self, following: "Origin") -> "Origin | None":
        """Returns one Origin for these frames and those that follow, or None if they need one each."""
        is_next = not self.timing and self.part(self.count, following.count) == following
        return self.part(0, self.count + following.count) if is_next else None


def stem_of(source: str) -> str:
    return os.path.splitext(source)[0]


@dataclass
class Frames:
    """Consecutive frames of one spec, which the engine passes through an OutputSink to its Golden and OutputFiles.

    `data` has a row of bytes for each frame. Its memory is reused once the receiver returns, so a receiver must copy
    what it keeps. If there is a list of `pending_copies`, it may leave the copying to other threads, and append a
    function that waits for them.
    """

    origin: Origin
    spec: FrameSpec
    data: Array
    pending_copies: list[Callable[[], None]] | None = field(default=None, kw_only=True, compare=False)

    def array(self, index: int) -> Array:
        frame: Array = self.data[index].view(self.spec.dtype)
        return frame.reshape(self.spec.shape)

    def part(self, index: int, count: int = 1) -> "Frames":
        rows = self.data[index : index + count]
        return Frames(self.origin.part(index, count), self.spec, rows, pending_copies=self.pending_copies)

    def digests(self, hash_name: str) -> Iterable[str]:
        return map(HASHES[hash_name], self.data)

    def named(self, name: str | None) -> "Frames":
        """Returns a copy of the tensor called `name`, or these frames unchanged if they have no such tensor."""
        for part in self.spec.parts if isinstance(self.spec, NamedSpec) else ():
            if part.name == name:
                data = self.data[:, part.offset : part.offset + part.spec.nbytes].copy()
                return Frames(self.origin, replace(part.spec, playback=self.spec.playback), data)
        return self


class Findings(NamedTuple):
    """The results of comparing consecutive frames with a golden, in the process that made the frames."""

    golden_index: int  # The index, within the golden, of the first of those frames.
    comparisons: list[dict[str, Any] | None]  # A Comparison as a dict, or None where the bytes are identical.


@dataclass
class Digests(Frames):
    """Frames that are reduced to their checksums, and optionally their Findings. The rows of `data` are empty."""

    by_hash: dict[str, list[str]]
    findings: Findings | None

    @classmethod
    def of(
        cls, origin: Origin, spec: FrameSpec, by_hash: dict[str, list[str]], findings: Findings | None = None
    ) -> Self:
        return cls(origin, spec, np.empty((origin.count, 0), np.uint8), by_hash, findings)

    def part(self, index: int, count: int = 1) -> "Digests":
        """Returns those frames' checksums. Findings go to the golden whole, so a part has none."""
        by_hash = {name: digests[index : index + count] for name, digests in self.by_hash.items()}
        return Digests.of(self.origin.part(index, count), self.spec, by_hash)

    def digests(self, hash_name: str) -> Iterable[str]:
        if hash_name not in self.by_hash:
            raise RunnerError(f"the golden has changed to {hash_name} since the frames were made; run them again")
        return self.by_hash[hash_name]


@dataclass
class Encoded(Digests):
    """Frames that a shard has encoded as video, in a file of segments."""

    segment_file: str = ""
    number_in_shard: int = 0  # The number that the shard gave the first frame.


@dataclass
class Record:
    """The result of a host stage for one frame, as values that JSON can hold."""

    origin: Origin
    fields: dict[str, Any]

    def named(self, name: str | None) -> "Record":
        return self

    def with_origin(self) -> dict[str, Any]:
        """Returns the fields with those that every record has. A field of its own is never replaced by those."""
        width, height = self.origin.size
        first = {"frame": self.origin.first, "source": self.origin.source, "width": width, "height": height}
        return first | self.fields | self.time_fields()

    def time_fields(self) -> dict[str, Any]:
        """Returns `time` and `source_frame`, apart from one that the record has a field of its own for."""
        if self.origin.source_frame == UNKNOWN_FRAME:
            return {}
        time, source_frame = TIME_FIELDS
        last = {time: round(self.origin.time, 6), source_frame: self.origin.source_frame}
        if time in self.fields or source_frame in self.fields:
            return {name: value for name, value in last.items() if name not in self.fields}
        return last


FramesOrRecord: TypeAlias = Frames | Record
