"""Moves points and boxes by a placement, which is the 3x3 matrix between two pictures of one scene.

Most placements only scale, shift, flip or transpose. After `warp`, one may also rotate, shear or have perspective.
"""

import numpy as np

from runner.frames.spec import Array

_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [-0.5, 0.5], [0.5, 0.5]])
_NEAREST = 1e-6  # The depth that stands in for a point on the horizon, or for a box's corner beyond it.


def keeps_axes(matrix: Array, within: float = 0) -> bool:
    """Whether rows and columns stay parallel to the axes, if entries of up to `within` count as 0."""
    is_zero = abs(matrix - np.diag([0, 0, 1])) <= within
    return bool(is_zero[2].all() and (is_zero[[0, 1], [1, 0]].all() or is_zero[[0, 1], [0, 1]].all()))


def transformed(rows: Array, matrix: Array) -> Array:
    """Returns the smallest upright boxes that hold the moved boxes. A row is cx, cy, w and h."""
    if not _has_perspective(matrix):
        return np.c_[transformed_points(rows[:, :2], matrix), rows[:, 2:] @ abs(matrix[:2, :2]).T]
    corners = (rows[:, None, :2] + _CORNERS * rows[:, None, 2:]) @ matrix[:, :2].T + matrix[:, 2]
    corners *= np.where(corners[..., 2:].sum(axis=1, keepdims=True) < 0, -1, 1)
    points = corners[..., :2] / np.maximum(corners[..., 2:], _NEAREST)
    low, high = points.min(axis=1), points.max(axis=1)
    return np.c_[(low + high) / 2, high - low]


def transformed_points(points: Array, matrix: Array) -> Array:
    """Returns the moved points. Their last axis has x and y."""
    moved: Array = points @ matrix[:2, :2].T + matrix[:2, 2]
    if _has_perspective(matrix):
        depths = (points @ matrix[2, :2] + matrix[2, 2])[..., None]
        moved /= np.where(abs(depths) < _NEAREST, _NEAREST, depths)
    return moved


def moved_centres(columns: Array, rows: Array, size: tuple[int, int], matrix: Array) -> Array:
    """Returns where the centres of some pixels of an image of `size` move to, as x and y, each rows x columns."""
    centres = (np.stack(np.meshgrid(columns, rows), axis=-1) + 0.5) / size
    return np.moveaxis(transformed_points(centres, matrix), -1, 0)


def _has_perspective(matrix: Array) -> bool:
    return bool(matrix[2, 0] or matrix[2, 1] or matrix[2, 2] != 1)
