"""How an executor's input is divided into shards. The names of these fields are stored."""

import os
from dataclasses import dataclass
from typing import NamedTuple

from runner.frames.spec import FrameSpec


class ShardRange(NamedTuple):
    """The files and the frames of one shard."""

    first_file: int
    end_file: int
    number: int  # The number of the first frame of its first file.
    start: int
    stop: int | None  # None is the end of its files.


class Layout(NamedTuple):
    """What a single file of frames is expected to hold."""

    kind: str
    spec: FrameSpec


@dataclass(frozen=True)
class Split:
    """The shards of one executor, and how the work is divided between them and the join."""

    id: str
    ranges: tuple[ShardRange, ...]
    total: int | None  # This and `may_vary` describe the whole input, so that a shard plans as one run would.
    may_vary: bool
    is_renumbered: bool  # Whether each shard counts from 0, since the frames before it cannot be counted beforehand.
    shards_write_files: bool  # Otherwise the join writes the output.
    folder: str  # Holds the spools and the shared output.
    layout: Layout | None = None  # The layout of the shared output, if there is one.
    shards_compare: bool = False  # Whether shards compare with a golden of frames. If not, the join does.
    has_times: bool = False  # Version 0.1 spooled none, so the records of a split that it made go without.

    @property
    def shared_output(self) -> str:
        return os.path.join(self.folder, "canvas")

    def spool(self, shard: int) -> str:
        return os.path.join(self.folder, f"{shard}.spool")
