"""Joins the images or maps that the inner pipeline makes of a frame's tiles."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from math import ceil
from typing import NamedTuple

import numpy as np

from runner.frames.samples import planes_of
from runner.frames.spec import Array, FrameSpec, ImageSpec, NamedSpec
from runner.keys.kinds import Size


class TileLayout(NamedTuple):
    """How the inner pipeline's output lies over its tile."""

    spec: FrameSpec
    scale: tuple[Fraction, Fraction]  # Across and down.
    rows_axis: int = 0  # Of a tensor. The columns are the next axis.

    def unit(self, axis: int) -> int:
        """Returns the number of input pixels whose multiples fall on whole output pixels and chroma samples."""
        return (self.scale[axis] / self.cell(axis)).denominator

    def cell(self, axis: int) -> int:
        """Returns the number of output pixels that share a chroma sample."""
        return 1 << self.spec.format.chroma[axis] if isinstance(self.spec, ImageSpec) else 1

    def whole(self, width: int, height: int) -> FrameSpec:
        """Returns the spec of the stitched output, for an input of that size."""
        columns, rows = ceil(width * self.scale[0]), ceil(height * self.scale[1])
        if isinstance(self.spec, ImageSpec):
            return self.spec.resized(columns, rows)
        shape = self.spec.shape
        return replace(self.spec, shape=(*shape[: self.rows_axis], rows, columns, *shape[self.rows_axis + 2 :]))


def layout_of(tile: Size, made: FrameSpec) -> TileLayout | None:
    """Returns the layout of `made`, or None if its sides are no whole multiples or fractions of the tile's."""
    if isinstance(made, NamedSpec):
        return None
    if isinstance(made, ImageSpec):
        sides = [(0, made.width, made.height)]
    else:  # Channels first, and then channels last.
        sides = [
            (axis, made.shape[axis + 1], made.shape[axis])
            for axis in (len(made.shape) - 2, len(made.shape) - 3)
            if axis >= 0
        ]
    for axis, width, height in sides:
        scale = Fraction(width, tile.width), Fraction(height, tile.height)
        is_whole = all(1 in (each.numerator, each.denominator) for each in scale)
        if is_whole and (isinstance(made, ImageSpec) or scale[0] == scale[1]):
            return TileLayout(made, scale, axis)
    return None


def stitch(layout: TileLayout, whole: FrameSpec, out: Array, regions: Array, tiles: Iterator[Array]) -> None:
    """Fills `out` from the tiles' outputs. Neighbours meet in the middle of their overlap, far from their edges."""
    across, down = (_spans(layout, axis, regions[:, axis], regions[0, axis + 2]) for axis in (0, 1))
    targets = _planes(layout, whole, out)
    for (left, top, *_), tile in zip(regions.tolist(), tiles, strict=True):
        for (target, shifts), (source, _) in zip(targets, _planes(layout, layout.spec, tile), strict=True):
            (x, x0, x1), (y, y0, y1) = (
                [n >> shift for n in span] for span, shift in zip((across[left], down[top]), shifts, strict=True)
            )
            part = target[:, y0:y1, x0:x1]
            part[...] = source[:, y0 - y : y0 - y + part.shape[1], x0 - x : x0 - x + part.shape[2]]


def _spans(layout: TileLayout, axis: int, starts: Array, side: int) -> dict[int, tuple[int, int, int]]:
    """Returns, by each tile's start in the input: its start in the output, and the two ends of what it supplies."""
    scale, cell, ordered = layout.scale[axis], layout.cell(axis), np.unique(starts).tolist()
    seams = [int((before + side + after) * scale) // 2 // cell * cell for before, after in pairwise(ordered)]
    ends = [0, *seams, ceil((ordered[-1] + side) * scale / cell) * cell]
    return {start: (int(start * scale), *span) for start, span in zip(ordered, pairwise(ends), strict=True)}


def _planes(layout: TileLayout, spec: FrameSpec, frame: Array) -> list[tuple[Array, tuple[int, int]]]:
    """Returns views of a frame as layers x rows x columns x samples, each with its subsampling."""
    if isinstance(spec, ImageSpec):
        planes = zip(planes_of(spec, frame), spec.format.planes, strict=True)
        return [(samples.reshape(1, len(samples), -1, len(plane.cell)), plane.grid) for samples, plane in planes]
    axis = layout.rows_axis
    samples = frame.reshape(-1).view(spec.dtype)
    return [(samples.reshape(int(np.prod(spec.shape[:axis])), *spec.shape[axis : axis + 2], -1), (0, 0))]
