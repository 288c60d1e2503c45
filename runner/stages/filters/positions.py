"""Where each output pixel of `warp` lies in the input: by a matrix, or by a map. Pixels' centres are whole numbers."""

from fractions import Fraction

import numpy as np

from runner import limits
from runner.compute.plan import Constant
from runner.frames.formats import Grid
from runner.frames.spec import Array
from runner.keys.key_files import cached_for_job
from runner.keys.kinds import Size, UserPath
from runner.keys.number_files import read_npy, refuse_larger

_SINGULAR_WITHIN = Fraction(1e-12)  # A determinant this small, as a fraction of its terms, is a rounding error of 0.


def inverted(matrix: Array) -> Array:
    """Returns the inverse of a 2x3 or 3x3 matrix, as 3x3. Raises ValueError if it has none.

    It is computed in exact fractions, since the last bits of a library's inverse differ between hosts.
    """
    rows = [[Fraction(value) for value in row] for row in [*matrix.tolist(), [0, 0, 1]][:3]]

    def cofactor(y: int, x: int) -> Fraction:
        return rows[y - 2][x - 2] * rows[y - 1][x - 1] - rows[y - 2][x - 1] * rows[y - 1][x - 2]

    terms = [rows[0][x] * rows[1][x - side] * rows[2][x + side - 3] for x in range(3) for side in (1, 2)]
    determinant = sum((rows[0][x] * cofactor(0, x) for x in range(3)), Fraction())
    if abs(determinant) <= _SINGULAR_WITHIN * sum(map(abs, terms), Fraction()):
        raise ValueError("has no inverse, since it flattens the frame to a line or a point")
    inverse = [[cofactor(x, y) / determinant for x in range(3)] for y in range(3)]
    scale = max(inverse[2], key=abs)  # This gives an affine matrix the last row 0, 0, 1.
    if max(abs(value / scale) for row in inverse for value in row) > 1e30:
        raise ValueError("has no inverse that float32 can hold")
    return np.array([[float(value / scale) for value in row] for row in inverse])


def matrix_on_grid(matrix: Array, grid: Grid) -> Array:
    """Returns the float32 matrix for a subsampled plane, each of whose samples lies amid the pixels that share it."""
    steps = 2.0 ** np.array(grid)
    centres, moved = (steps - 1) / 2, matrix.copy()
    moved[:, 2] += matrix[:, 0] * centres[0] + matrix[:, 1] * centres[1]
    moved[:, :2] *= steps
    moved[:2] = (moved[:2] - centres[:, None] * moved[2]) / steps[:, None]
    return moved.astype(np.float32)


def positions_by(matrix: Array, width: int, height: int) -> Array:
    """Returns the x and the y of each output pixel, with the float32 arithmetic of the kernels."""
    x, y = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)[:, None]
    with np.errstate(all="ignore"):
        across, down, depth = (row[0] * x + (row[1] * y + row[2]) for row in matrix)
        return np.array([across, down]) * (np.float32(1) / depth)


def map_size(path: UserPath) -> Size:
    """Returns the size of the output that a map describes. Raises ValueError or OSError if it is no map."""
    _, height, width = _stored_map(path).shape
    return Size(width, height)


@cached_for_job
def map_on_grid(path: UserPath, grid: Grid) -> Constant:
    """Returns the x and the y of each sample of a plane, as two arrays of float32."""
    width, height = grid.size(*map_size(path))

    def data() -> Array:
        with np.errstate(all="ignore"):
            positions = np.array(_stored_map(path), np.float32, order="C")
            for axis in (0, 1):
                if not grid[axis]:
                    continue
                first = 2 * np.arange((width, height)[axis])
                pair = (positions.take(first + step, axis=2 - axis, mode="clip") for step in (0, 1))
                positions = np.add(*pair) * np.float32(0.5)
                positions[axis] = (positions[axis] - np.float32(0.5)) * np.float32(0.5)
        return positions

    return Constant(8 * width * height, data)


@cached_for_job
def _stored_map(path: UserPath) -> Array:
    """Returns a map as 2 x height x width."""
    refuse_larger(path, limits.WARP_MAP_BYTES)
    stored = read_npy(path)
    if stored.dtype.kind not in "uif" or stored.ndim != 3 or 2 not in stored.shape[::2] or not stored.size:
        raise ValueError(
            f"holds {stored.dtype.name} of the shape {list(stored.shape)}, and a map is height x width x 2, with an x "
            "and a y for each output pixel; save OpenCV's two maps as np.dstack([map_x, map_y])"
        )
    return stored.transpose(2, 0, 1) if stored.shape[2] == 2 else stored
