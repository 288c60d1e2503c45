"""Greedy non-maximum suppression, for many frames and classes at once."""

import numpy as np

from runner.frames.spec import Array


def unsuppressed(boxes: Array, groups: Array, scores: Array, most_overlap: float) -> Array:
    """Returns the indices of the boxes that no better kept box of their group overlaps by more than `most_overlap`.

    `boxes` has rows of cx, cy, w and h. Of two equal scores, that with the lower index is the better. Each round keeps
    the best remaining box of every group, so NumPy is called as often for a batch as for its fullest group.
    """
    if most_overlap >= 1:
        return np.arange(len(scores))
    order = np.lexsort((-scores, groups))
    centres, sides = boxes[:2, order], boxes[2:, order]
    left = np.vstack([centres - sides / 2, centres + sides / 2, sides[0] * sides[1]])
    groups, kept = groups[order], [order[:0]]
    while len(order):
        is_best = np.concatenate([[True], groups[1:] != groups[:-1]])
        firsts = np.flatnonzero(is_best)
        kept.append(order[firsts])
        best = left[:, firsts].repeat(np.diff(firsts, append=len(order)), axis=1)
        across, down = np.maximum(np.minimum(left[2:4], best[2:4]) - np.maximum(left[:2], best[:2]), 0)
        shared = across * down
        stay = np.flatnonzero(~(is_best | (shared > most_overlap * (left[4] + best[4] - shared))))
        order, groups, left = order[stay], groups[stay], left.take(stay, axis=1)
    return np.sort(np.concatenate(kept))
