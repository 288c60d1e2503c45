"""A box's `mask`, which is COCO's uncompressed run-length encoding of the whole source frame.

It is `{"size": [height, width], "counts": [...]}`. The counts are the lengths of the runs outside and inside the mask
in turn, down each column from the left. The work here grows with a mask's own rectangle, and not with the frame.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from runner import limits
from runner.frames.placements import keeps_axes, moved_centres, transformed
from runner.frames.spec import Array

_ROWS_AT_ONCE = 64  # So that a huge mask needs no array of floats of its own size.
_NOT_A_MASK = (
    "a box's 'mask' is not {size: [height, width], counts: [...]}, with whole counts that add up to height times "
    f"width, and sides of at most {limits.FRAME_SIDE}"
)


class Patch(NamedTuple):
    """A mask as booleans for a rectangle of an image. It is empty outside that."""

    left: int
    top: int
    pixels: Array

    def area_in(self, image: Array) -> Array:
        """Returns a view of the part of an image that the patch covers."""
        return image[self.top :, self.left :][: self.pixels.shape[0], : self.pixels.shape[1]]


_EMPTY = Patch(0, 0, np.zeros((0, 0), bool))


def is_mask(field: Any) -> bool:
    """Whether a box's field `mask` is meant as run lengths. The user's code may give that name to anything else."""
    return isinstance(field, dict) and "counts" in field


def encoded(patch: Patch, size: tuple[int, int]) -> dict[str, Any]:
    """Returns the `mask` for a patch that lies within a frame of that width and height."""
    (width, height), (rows, columns) = size, patch.pixels.shape
    padded = np.zeros((columns, rows + 2), bool)
    padded[:, 1:-1] = patch.pixels.T
    x, y = np.divmod(np.flatnonzero(padded[:, 1:] != padded[:, :-1]), rows + 1)
    # A run that goes on from the bottom of one column to the top of the next has two changes at one place.
    changes, repeats = np.unique((x + patch.left) * height + y + patch.top, return_counts=True)
    changes = changes[(repeats == 1) & (changes < width * height)]
    return {"size": [height, width], "counts": np.diff(changes, prepend=0, append=width * height).tolist()}


def _run_ends(mask: Any) -> tuple[Array, tuple[int, int]]:
    """Returns where each run ends, and the frame's width and height. Raises ValueError if it is no mask."""
    try:
        (height, width), counts = mask["size"], np.array(mask["counts"])
    except (LookupError, TypeError, ValueError):
        raise ValueError(_NOT_A_MASK) from None
    has_size = all(type(side) is int and 0 < side <= limits.FRAME_SIDE for side in (width, height))
    if not has_size or counts.ndim != 1 or counts.dtype.kind != "i":
        raise ValueError(_NOT_A_MASK)
    if counts.min() < 0 or counts.max() > width * height or counts.sum() != width * height:
        raise ValueError(_NOT_A_MASK)
    return counts.cumsum(), (width, height)


def decoded(mask: Any, to_source: Array, size: tuple[int, int]) -> Patch:
    """Returns a mask in the pixels of an image of `size`, each of which takes the mask's nearest pixel.

    `to_source` is the map from the image to the mask's frame, in fractions. Raises ValueError if it is no mask.
    """
    ends, own_size = _run_ends(mask)
    patch = _own_patch(ends, own_size[1])
    if not keeps_axes(to_source):
        return _warped(patch, own_size, to_source, size)
    if not to_source[0, 0]:  # A transpose lies between the two.
        patch, own_size, to_source = Patch(patch.top, patch.left, patch.pixels.T), own_size[::-1], to_source[[1, 0, 2]]
    corner, pixels = [], patch.pixels
    for axis, length in enumerate(size):
        centres = (np.arange(length) + 0.5) / length * to_source[axis, axis] + to_source[axis, 2]
        nearest = np.floor(centres * own_size[axis]).astype(np.int64) - (patch.left, patch.top)[axis]
        if not len(covered := np.flatnonzero((nearest >= 0) & (nearest < pixels.shape[1 - axis]))):
            return _EMPTY
        corner.append(int(covered[0]))
        pixels = pixels.take(nearest[covered], axis=1 - axis)
    return Patch(corner[0], corner[1], pixels)


def _warped(patch: Patch, own_size: tuple[int, int], to_source: Array, size: tuple[int, int]) -> Patch:
    """Does the work of `decoded` pixel by pixel, for a map that rotates, shears or has perspective."""
    corner, sides = np.array([patch.left, patch.top]), np.array(patch.pixels.shape[::-1])
    own_box = np.r_[(corner + sides / 2) / own_size, sides / own_size]
    centre, extent = transformed(own_box[None], np.linalg.inv(to_source)).reshape(2, 2) * size
    left, top = np.floor(centre - extent / 2).clip(0, size).astype(int).tolist()
    right, bottom = np.ceil(centre + extent / 2).clip(0, size).astype(int).tolist()
    pixels, framed = np.zeros((bottom - top, right - left), bool), np.pad(patch.pixels, 1)
    for at in range(0, len(pixels), _ROWS_AT_ONCE):
        rows = np.arange(top, bottom)[at : at + _ROWS_AT_ONCE]
        places = zip(moved_centres(np.arange(left, right), rows, size, to_source), own_size, corner, sides, strict=True)
        x, y = (np.floor(each * own - first).clip(-1, side).astype(int) + 1 for each, own, first, side in places)
        pixels[at : at + _ROWS_AT_ONCE] = framed[y, x]
    return Patch(left, top, pixels) if pixels.any() else _EMPTY


def united(patches: Sequence[Patch]) -> Patch:
    """Returns the patch that has the pixels of all the patches."""
    if not (patches := [patch for patch in patches if patch.pixels.size]):
        return _EMPTY
    left, top = min(patch.left for patch in patches), min(patch.top for patch in patches)
    moved = [Patch(patch.left - left, patch.top - top, patch.pixels) for patch in patches]
    pixels = np.zeros(np.max([np.add(patch.pixels.shape, (patch.top, patch.left)) for patch in moved], axis=0), bool)
    for patch in moved:
        patch.area_in(pixels)[patch.pixels] = True
    return Patch(left, top, pixels)


def grown(patch: Patch, fraction: float, size: tuple[int, int]) -> Patch:
    """Widens a patch on every side, within an image of `size`, so that its sides grow by a fraction of their length."""
    if not patch.pixels.size:
        return patch
    corner, pixels = [patch.left, patch.top], patch.pixels
    for axis, length in enumerate(size):
        lines = pixels if axis else pixels.T
        reach, own = round(len(lines) * abs(fraction) / 2), len(lines)
        outward = reach if fraction > 0 else 0
        places = np.arange(max(-outward, -corner[axis]), min(own + outward, length - corner[axis]))
        totals = np.pad(lines.cumsum(axis=0, dtype=np.uint16), ((1, 0), (0, 0)))
        near = totals[(places + reach + 1).clip(0, own)] - totals[(places - reach).clip(0, own)]
        lines = near > 0 if fraction > 0 else near > 2 * reach
        corner[axis], pixels = corner[axis] + int(places[0]), lines if axis else lines.T
    return Patch(corner[0], corner[1], pixels)


def overlap(a: Any, b: Any) -> float:
    """Returns the intersection over union of two masks. Raises ValueError unless they are masks of one size."""
    (ours, size), (theirs, other_size) = _run_ends(a), _run_ends(b)
    if size != other_size:
        raise ValueError("the masks are of two sizes")
    ends = np.union1d(ours, theirs)
    lengths, covering = np.diff(ends, prepend=0), np.searchsorted(ours, ends) % 2 + np.searchsorted(theirs, ends) % 2
    union = lengths[covering > 0].sum()
    return float(lengths[covering == 2].sum() / union) if union else 1.0


def _own_patch(ends: Array, height: int) -> Patch:
    """Returns the pixels of the smallest rectangle that holds the runs."""
    starts, stops = ends[: len(ends) // 2 * 2].reshape(-1, 2).T
    starts, stops = starts[stops > starts], stops[stops > starts]
    if not len(starts):
        return _EMPTY
    (first_x, first_y), (last_x, last_y) = np.divmod(starts, height), np.divmod(stops - 1, height)
    top, bottom = (0, height) if (first_x != last_x).any() else (int(first_y.min()), int(last_y.max()) + 1)
    left, rows, columns = int(first_x[0]), bottom - top, last_x[-1] + 1 - first_x[0]
    changes = np.c_[first_x * rows + first_y, last_x * rows + last_y + 1].ravel() - (left * rows + top)
    lengths = np.diff(changes, prepend=0, append=rows * columns)
    return Patch(left, top, (np.arange(len(lengths)) % 2 == 1).repeat(lengths).reshape(columns, rows).T)
