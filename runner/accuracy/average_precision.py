"""COCO's average precision for boxes of all areas, with at most 100 of each class in an image."""

import numpy as np

from runner.frames.spec import Array

MOST_BOXES = 100
# They are computed as in COCO's own evaluation, since their last bits decide ties.
THRESHOLDS: list[float] = np.linspace(0.5, 0.95, 10).tolist()
_RECALLS = np.linspace(0, 1, 101)


def matches(found: Array, true: Array, is_crowd: Array) -> tuple[list[int], list[int], set[int]]:
    """Matches one image's boxes of one class, best first, with its true ones. Rows are left, top, width and height.

    Returns two numbers for each box, with a bit for each of THRESHOLDS: whether it is right, and whether it lies on a
    crowd, which makes it neither right nor wrong. The set has the true boxes that are matched at the first threshold.
    """
    right, on_crowd, crowds = [0] * len(found), [0] * len(found), is_crowd.tolist()
    taken: list[set[int]] = [set() for _ in THRESHOLDS]
    overlaps = _overlaps(found, true, is_crowd)
    for at in np.flatnonzero((overlaps >= THRESHOLDS[0]).any(axis=1)).tolist():
        near = np.flatnonzero(overlaps[at] >= THRESHOLDS[0])
        # A box prefers an object to a crowd, then the larger overlap, and then the later one.
        ranked = sorted(zip((~is_crowd[near]).tolist(), overlaps[at, near].tolist(), near.tolist(), strict=True))[::-1]
        for bit, (threshold, used) in enumerate(zip(THRESHOLDS, taken, strict=True)):
            other = next((other for _, overlap, other in ranked if overlap >= threshold and other not in used), None)
            if other is not None and crowds[other]:
                on_crowd[at] |= 1 << bit
            elif other is not None:
                right[at] |= 1 << bit
                used.add(other)
    return right, on_crowd, taken[0]


def _overlaps(found: Array, true: Array, is_crowd: Array) -> Array:
    """Returns each pair's intersection over union, or for a crowd the intersection over the found box's area."""
    a, b = found[:, None], true[None]
    sides = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    shared, area = sides.clip(0).prod(axis=2), a[..., 2] * a[..., 3]
    union = np.where(is_crowd, area, area + b[..., 2] * b[..., 3] - shared)
    return np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0)


def average_precisions(right: Array, on_crowd: Array, true_count: int) -> list[float]:
    """Returns a class's average precision at each threshold, from what `matches` gave for its boxes, best first."""
    found = []
    for bit in range(len(THRESHOLDS)):
        hits = np.cumsum((right >> bit & 1)[on_crowd >> bit & 1 == 0])
        precisions = np.append(hits / np.arange(1, len(hits) + 1), 0)
        best_from_here = np.maximum.accumulate(precisions[::-1])[::-1]
        found.append(float(best_from_here[np.searchsorted(hits / true_count, _RECALLS)].mean()))
    return found
