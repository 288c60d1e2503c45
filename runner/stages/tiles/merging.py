"""Merges the boxes that several tiles have found of one object."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from runner.frames.spec import Array
from runner.stages.core.boxes import Box

_LEAST_OVERLAP = 0.5
_EDGE_FRACTION = 0.01  # A box that ends this close to a seam, as a fraction of the tile, may have been cut by it.


class TileBoxes(NamedTuple):
    edges: Array  # The tile's left, top, right and bottom in the frame.
    boxes: list[Box]
    rows: Array  # The cx, cy, w and h of each box, in the frame's pixels.


def merged_boxes(tiles: Sequence[TileBoxes], width: int, height: int) -> tuple[list[int], list[list[int]], Array]:
    """Returns for each object, best first: its best box, the boxes that make its extent, and its cx, cy, w and h.

    Two boxes of one class are one object if they agree within the area that their two tiles share. An object has the
    fields of its best box. Its extent is that of its best box that no seam cuts, or else that of all its boxes.
    Boxes are numbered through all the tiles, and extents are in pixels.
    """
    tiles = [tile for tile in tiles if tile.boxes]
    if not tiles:
        return [], [], np.empty((0, 4))
    boxes, rows = [box for tile in tiles for box in tile.boxes], np.concatenate([tile.rows for tile in tiles])
    corners = np.c_[rows[:, :2] - rows[:, 2:] / 2, rows[:, :2] + rows[:, 2:] / 2]
    counts, edges = [len(tile.boxes) for tile in tiles], np.array([tile.edges for tile in tiles])
    numbers: dict[str, int] = {}
    classes = np.array([numbers.setdefault(str(box.get("index", box.get("label"))), len(numbers)) for box in boxes])
    own = np.repeat(edges, counts, axis=0)
    margin = _EDGE_FRACTION * (edges[0, 2:] - edges[0, :2])
    is_cut = (corners[:, :2] <= own[:, :2] + margin) & (own[:, :2] > 0)
    is_cut = (is_cut | ((corners[:, 2:] >= own[:, 2:] - margin) & (own[:, 2:] < (width, height)))).any(axis=1)

    parents = list(range(len(boxes)))  # A union-find forest, with a tree for each object.

    def root(box: int) -> int:
        while parents[box] != box:
            parents[box] = parents[parents[box]]
            box = parents[box]
        return box

    for a, b in _same_objects(edges, np.cumsum([0, *counts]), corners, classes, margin):
        parents[root(a)] = root(b)
    scores = [score if isinstance(score := box.get("score"), int | float) else 0 for box in boxes]
    objects: dict[int, list[int]] = {}
    for box in sorted(range(len(boxes)), key=lambda box: -scores[box]):
        objects.setdefault(root(box), []).append(box)
    extents, parts = [], []
    for members in objects.values():
        whole = members[0] if len(members) == 1 else next((box for box in members if not is_cut[box]), None)
        parts.append(members if whole is None else [whole])
        if whole is not None:
            extents.append(rows[whole])
        else:
            low, high = corners[members, :2].min(axis=0), corners[members, 2:].max(axis=0)
            extents.append(np.r_[(low + high) / 2, high - low])
    return [members[0] for members in objects.values()], parts, np.array(extents)


def _same_objects(
    edges: Array, starts: Array, corners: Array, classes: Array, margin: Array
) -> Iterator[tuple[int, int]]:
    """Yields pairs of boxes from neighbouring tiles. Of two tiles, each box is in at most one pair."""
    for first, own in enumerate(edges):
        lows, highs = np.maximum(edges[:first, :2], own[:2]), np.minimum(edges[:first, 2:], own[2:])
        for second in np.flatnonzero((lows <= highs).all(axis=1) & (lows < highs).any(axis=1)):
            # Tiles that only touch share no area, so a box that ends at their seam is taken to reach a little past it.
            reach = margin * (lows[second] == highs[second])
            area = np.tile(lows[second] - reach, 2), np.tile(highs[second] + reach, 2)
            (ours, a), (theirs, b) = (
                _inside(np.arange(starts[tile], starts[tile + 1]), corners, np.r_[-2 * reach, 2 * reach], *area)
                for tile in (first, second)
            )
            if not len(theirs):
                continue
            is_free = np.ones(len(theirs), bool)
            for box, part in zip(ours, a, strict=True):
                shared = (np.minimum(b[:, 2:], part[2:]) - np.maximum(b[:, :2], part[:2])).clip(0).prod(axis=1)
                overlap = shared / ((b[:, 2:] - b[:, :2]).prod(axis=1) + (part[2:] - part[:2]).prod() - shared)
                overlap *= is_free & (classes[theirs] == classes[box])
                if overlap[best := overlap.argmax()] >= _LEAST_OVERLAP:
                    is_free[best] = False
                    yield box, theirs[best]


def _inside(boxes: Array, corners: Array, reach: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Returns those of the boxes that reach into an area, and the corners of their parts inside it."""
    parts = (corners[boxes] + reach).clip(low, high)
    has_area = (parts[:, 2:] > parts[:, :2]).all(axis=1)
    return boxes[has_area], parts[has_area]
