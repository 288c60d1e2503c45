"""Split: how an executor's input is cut into shards."""

import os
from dataclasses import dataclass
from typing import NamedTuple

from runner.frames.spec import FrameSpec


class Range(NamedTuple):
    first_file: int
    end_file: int
    number: int  # Of the first frame of its first file.
    start: int
    stop: int | None  # None is the end of its files.


class Layout(NamedTuple):
    """What a single file of frames is expected to hold."""

    kind: str
    spec: FrameSpec


@dataclass(frozen=True)
class Split:
    id: str
    ranges: tuple[Range, ...]
    total: int | None  # This and the next are of the whole input, so that a shard's plan is that of one run.
    may_vary: bool
    is_renumbered: bool  # Each shard then counts frames from 0, as those before it are unknown until decoded.
    shards_write_files: bool  # Otherwise the join writes the output.
    folder: str  # Of the spools and the canvas.
    layout: Layout | None = None  # Of the canvas, if there is one.
    shards_compare: bool = False  # With a golden of frames. Otherwise the join does, and needs their pixels.

    @property
    def canvas(self) -> str:
        return os.path.join(self.folder, "canvas")

    def spool(self, shard: int) -> str:
        return os.path.join(self.folder, f"{shard}.spool")

    def name(self, shard: int | None) -> str:
        return "the join" if shard is None else f"shard {shard + 1} of {len(self.ranges)}"
