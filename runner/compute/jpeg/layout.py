"""Gives each file of a group its part of every buffer and of every launch."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from runner.compute import ragged
from runner.compute.jpeg.header import JpegHeader


class FileShares(NamedTuple):
    """The shares of which each file has a consecutive range. All but the last two count work groups."""

    first_chunk: int  # With 16 bytes of the file for each work item.
    first_window: int  # With a piece of the scan for each.
    first_tile: int  # With a block for each.
    first_patches: int  # With four pixels for each.
    first_interval: int
    pixels: int  # In bytes.


_FIELDS = (*JpegHeader._fields, "start", "size", *FileShares._fields)
FILE_STRUCT = f"typedef struct {{ int {', '.join(_FIELDS)}; }} File;"


class GroupLayout:
    """The `table` with a File for each header, which the kernels read, and the `totals` of the files' shares."""

    def __init__(
        self,
        headers: Sequence[JpegHeader],
        places: Sequence[tuple[int, int]],
        channels: int,
        group: int,
        piece_bytes: int,
    ) -> None:
        """`places` has the start and the size of each file in the group's content."""
        given = np.fromiter(chain.from_iterable(map(tuple.__add__, headers, places)), np.int32).reshape(len(places), -1)
        field = dict(zip(_FIELDS, given.T, strict=False))
        stored = field["width"], field["height"]
        width, height = np.where(field["orientation"] > 4, stored[::-1], stored)
        items = (
            -(-field["size"] // 16),
            (field["size"] - field["scan"]) // piece_bytes + 1,
            field["blocks"],
            -(-width // 32) * -(-height // 4) * 32,
        )
        # Pixels are spaced as in a ragged batch, so that one copy takes many frames there.
        pixels = -(-width * height * channels // ragged.UNIT) * ragged.UNIT
        shares = np.stack([*(-(-each // group) for each in items), field["intervals"], pixels], axis=1)
        ends = shares.cumsum(axis=0, dtype=np.int32)
        self.table, self.totals = np.hstack([given, ends - shares]), FileShares(*ends[-1].tolist())
        self.pictures: list[list[int]] = np.stack([self.table[:, -1], width, height], axis=1).tolist()
