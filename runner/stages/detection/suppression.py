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
    centres, sides = np.split(boxes.take(order, axis=1), 2)
    left = np.vstack([centres - sides / 2, centres + sides / 2, sides[0] * sides[1]])
    groups, kept = groups[order], [order[:0]]
    while count := len(order):
        is_edge = np.ones(count + 1, bool)
        np.not_equal(groups[1:], groups[:-1], out=is_edge[1:-1])
        edges = is_edge.nonzero()[0]
        kept.append(order[edges[:-1]])
        best = left.take(edges[:-1], axis=1).repeat(edges[1:] - edges[:-1], axis=1)
        common = np.minimum(left[2:4], best[2:4])
        common -= np.maximum(left[:2], best[:2])
        shared = np.maximum(common[0], 0) * np.maximum(common[1], 0)
        stay = (~(is_edge[:-1] | (shared > most_overlap * (left[4] + best[4] - shared)))).nonzero()[0]
        order, groups, left = order[stay], groups[stay], left.take(stay, axis=1)
    return np.sort(np.concatenate(kept))
