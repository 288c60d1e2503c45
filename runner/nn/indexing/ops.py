"""The primitive ops that make or use positions computed from the frame, each with its NumPy reference.

Compiled models store each class's fields by position, under the names in `importers/stored_graph.py`.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from runner.frames.spec import Array
from runner.nn.graph import Op, Shape
from runner.nn.windows import border_indices, interpolation_weights

COMBINERS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
SAMPLE_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
_FARTHEST_SAMPLE = 2**30  # As in sample.cl.


@dataclass(frozen=True)
class Gather(Op):
    """Reads its first input along `axis`, at the positions in its second. The two broadcast along the other axes.

    A position outside the axis, which includes any negative one, gives zero.
    """

    axis: int

    def evaluate(self, inputs: Sequence[Array], shape: Shape) -> Array:
        x, positions = inputs
        is_inside = (positions >= 0) & (positions < x.shape[self.axis])
        return np.where(is_inside, np.take_along_axis(x, np.where(is_inside, positions, 0), self.axis), x.dtype.type(0))


@dataclass(frozen=True)
class Scatter(Op):
    """Returns its first input with the third written into it along `axis`, at the positions in the second.

    The positions are in ascending order along the axis, and one outside the axis is skipped. Updates of one element
    apply in order: each replaces the element, or is merged with it by `combiner`.
    """

    axis: int
    combiner: str | None = None  # A key of COMBINERS.

    def evaluate(self, inputs: Sequence[Array], shape: Shape) -> Array:
        x, positions, updates = inputs
        positions, updates = np.broadcast_arrays(positions, updates)
        is_inside = (positions >= 0) & (positions < shape[self.axis])
        places = list(np.nonzero(is_inside))
        places[self.axis] = positions[is_inside]
        result = x.copy()
        if self.combiner:
            COMBINERS[self.combiner].at(result, tuple(places), updates[is_inside])
        else:
            result[tuple(places)] = updates[is_inside]
        return result


@dataclass(frozen=True)
class Ranking(Op):
    """The positions of the largest values in each row of a matrix, or of the smallest, in order.

    The output's shape says how many. A tie goes to the lower position, and a NaN is larger than any number.
    """

    smallest: bool = False

    def evaluate(self, inputs: Sequence[Array], shape: Shape) -> Array:
        (x,) = inputs
        if self.smallest:
            return np.argsort(x, kind="stable")[:, : shape[1]]
        return x.shape[1] - 1 - np.argsort(x[:, ::-1], kind="stable")[:, ::-1][:, : shape[1]]


@dataclass(frozen=True)
class Interpolation(Op):
    """Interpolates an [N, C, *spatial] input at points, which are given as [N, *outputs, coordinates].

    A point's coordinates count samples, and begin with that of the last axis.
    """

    mode: str  # A key of SAMPLE_TAPS.
    border: str  # "constant" for zeros, "edge", "reflect" or "reflect-even", as `border_indices` takes it.

    def evaluate(self, inputs: Sequence[Array], shape: Shape) -> Array:
        x, points = inputs
        by_axis = [self._taps(points[..., ~at].astype(float), length) for at, length in enumerate(x.shape[2:])]
        # An index of -1 then reads a zero.
        padded = np.pad(np.moveaxis(x, 1, -1), [(0, 0), *[(0, 1)] * len(by_axis), (0, 0)])
        items = np.arange(len(x)).reshape(-1, *[1] * (points.ndim - 2))
        total = np.zeros((*points.shape[:-1], x.shape[1]))
        for taps in itertools.product(*by_axis):
            indices, weights = zip(*taps, strict=True)
            total += padded[items, *indices] * np.prod(weights, axis=0)[..., None]
        return np.moveaxis(total, -1, 1)

    def _taps(self, positions: Array, length: int) -> list[tuple[Array, Array]]:
        """Returns the indices and the weights of each tap along one axis."""
        positions, count = positions.clip(-_FARTHEST_SAMPLE, _FARTHEST_SAMPLE), SAMPLE_TAPS[self.mode]
        first = np.rint(positions) if count == 1 else np.floor(positions) - (count // 2 - 1)
        taps = []
        for at in (first + step for step in range(count)):
            distances = abs(at - positions) * (count > 1)
            indices = border_indices(np.nan_to_num(at).astype(int), length, self.border)
            taps.append((indices, interpolation_weights(distances, -0.75 if count == 4 else None)))
        return taps


@dataclass(frozen=True)
class Suppression(Op):
    """Non-maximum suppression. It lists the boxes that each class keeps, best first, and fills the list up with -1.

    The inputs are the boxes as [N, boxes, 4], the low corner first; the scores as [N, classes, boxes]; and the
    intersection over union above which a box is dropped. A box whose score is NaN is never kept.
    """

    most: int  # The boxes that a class keeps at most, which may be fewer than its list has room for.

    def evaluate(self, inputs: Sequence[Array], shape: Shape) -> Array:
        corners, scores, most_overlap = inputs
        kept = np.full(shape, -1)
        for item, label in np.ndindex(shape[:2]):
            lows, highs, row = corners[item, :, :2], corners[item, :, 2:], scores[item, label]
            areas, waiting = (highs - lows).prod(axis=1), np.argsort(-row, kind="stable")[: (row == row).sum()]
            for at in range(self.most):
                if not len(waiting):
                    break
                best, rest = waiting[0], waiting[1:]
                kept[item, label, at] = best
                sides = np.fmin(highs[rest], highs[best]) - np.fmax(lows[rest], lows[best])
                shared = np.fmax(sides, 0).prod(axis=1)
                is_covered = (shared > 0) & (shared > most_overlap * (areas[rest] + areas[best] - shared))
                waiting = rest[~is_covered]
        return kept
