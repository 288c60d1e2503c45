"""Gives each file of a group its part of every buffer and of every launch."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from runner.compute import ragged
from runner.compute.jpeg.header import JpegHeader
from runner.rounding import ceil_div, rounded_up


class FileShares(NamedTuple):
    """Where a file's consecutive share of each launch and buffer begins. The first four count work groups."""

    first_chunk: int  # Of the launches in which a work item takes 16 bytes of the file.
    first_window: int  # Of those in which it takes a piece of the scan.
    first_tile: int  # Of that in which it takes a block.
    first_patches: int  # Of that in which it takes four pixels.
    first_interval: int  # In the list of restart intervals.
    pixels: int  # In the output, in bytes.


_FIELDS = (*JpegHeader._fields, "start", "size", *FileShares._fields)
FILE_STRUCT = f"typedef struct {{ int {', '.join(_FIELDS)}; }} File;"


class GroupLayout:
    """The layout of a group of files on the device.

    `table` has a File for each header, which the kernels read. `totals` says where the last file's shares end.
    `pictures` has the offset, the width and the height of each upright picture.
    """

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
            ceil_div(field["size"], 16),
            (field["size"] - field["scan"]) // piece_bytes + 1,
            field["blocks"],
            rounded_up(width, 32) * ceil_div(height, 4),
        )
        # Pixels are spaced as in a ragged batch, so that one copy takes many frames there.
        pixels = rounded_up(width * height * channels, ragged.UNIT)
        shares = np.stack([*(ceil_div(each, group) for each in items), field["intervals"], pixels], axis=1)
        ends = shares.cumsum(axis=0, dtype=np.int32)
        self.table, self.totals = np.hstack([given, ends - shares]), FileShares(*ends[-1].tolist())
        self.pictures: list[list[int]] = np.stack([self.table[:, -1], width, height], axis=1).tolist()
