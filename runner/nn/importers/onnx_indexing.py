"""ONNX's operators that gather, scatter, sort or sample at positions which may depend on the frame."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from runner.nn import compounds, convolution
from runner.nn.builder import checked_shape
from runner.nn.graph import REAL, ModelError, Shape, Tensor
from runner.nn.importers.onnx_operators import Context, as_list, chosen_option, operator
from runner.nn.indexing import compounds as indexing
from runner.nn.indexing.ops import COMBINERS, SAMPLE_TAPS, Interpolation

_REDUCTIONS = {"none": None, **{name: name for name in COMBINERS}, "mean": "add"}


@operator("Gather")
def _gather(c: Context, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return indexing.gather(c.b, x, indices, axis)


@operator("GatherElements")
def _gather_elements(c: Context, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = _element_axis(x, indices, axis)
    for at, length in enumerate(indices.shape):
        x = x if at == axis else compounds.slice_axis(c.b, x, at, 0, length)
    return indexing.take_along(c.b, x, indexing.flat_positions(c.b, [indices], (x.shape[axis],)), axis)


@operator("ScatterElements", "Scatter")
def _scatter_elements(
    c: Context, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    axis = _element_axis(x, indices, axis)
    _require_updates(updates, indices.shape)
    padding = {at: (0, x.shape[at] - length) for at, length in enumerate(indices.shape) if at != axis}
    positions = compounds.pad(c.b, indexing.flat_positions(c.b, [indices], (x.shape[axis],)), padding, "constant", -1)
    updates = compounds.pad(c.b, updates, padding, "constant")
    return _scatter(c, x, positions, updates, axis, reduction)


def _scatter(c: Context, x: Tensor, positions: Tensor, updates: Tensor, axis: int, reduction: str) -> Tensor:
    b, combiner = c.b, chosen_option("reduction", reduction, _REDUCTIONS)
    if reduction != "mean":
        return indexing.scatter(b, x, positions, updates, axis, combiner)
    wide = REAL if x.dtype == REAL else "int64"
    totals = indexing.scatter(b, b.cast(x, wide), positions, b.cast(updates, wide), axis, combiner)
    own, each_update = (Tensor.constant(np.ones(each.shape, np.int32)) for each in (x, updates))
    counts = indexing.scatter(b, own, positions, each_update, axis, combiner)
    if wide != REAL:  # The mean of integers is rounded down.
        totals = b.map("sub", totals, b.map("remainder_like_divisor", compounds.remainder(b, totals, counts), counts))
    return b.map("div", totals, counts, dtype=x.dtype)


def _element_axis(x: Tensor, indices: Tensor, axis: int) -> int:
    """Returns `axis` counted from the start, having checked that `indices` fits within `x` along the other axes."""
    axis = normalize_axis_index(axis, x.rank)
    if indices.rank != x.rank or any(indices.shape[at] > x.shape[at] for at in range(x.rank) if at != axis):
        raise ModelError(f"cannot index {list(x.shape)} with {list(indices.shape)} along axis {axis}")
    return axis


def _require_updates(updates: Tensor, shape: Shape) -> None:
    if updates.shape != shape:
        raise ModelError(f"needs updates of the shape {list(shape)}, not {list(updates.shape)}")


@operator("GatherND")
def _gather_nd(c: Context, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    rows, positions, shared = _as_rows(c, x, indices, batch_dims)
    return indexing.take_rows(c.b, rows, positions, shared, shared)


@operator("ScatterND")
def _scatter_nd(c: Context, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    rows, positions, shared = _as_rows(c, x, indices, 0)
    row_shape = rows.shape[shared + 1 :]
    _require_updates(updates, positions.shape + row_shape)
    listed = (*rows.shape[:shared], math.prod(positions.shape[shared:]))
    positions = c.b.reshape(positions, listed + (1,) * len(row_shape))
    updates = c.b.reshape(updates, listed + row_shape)
    return c.b.reshape(_scatter(c, rows, positions, updates, shared, reduction), x.shape)


def _as_rows(c: Context, x: Tensor, indices: Tensor, shared: int) -> tuple[Tensor, Tensor, int]:
    """Merges the axes of `x` that `indices` addresses into one, which follows the `shared` axes that they both have.

    Returns that tensor, the positions along the merged axis, and the number of shared axes.
    """
    end = shared + indices.shape[-1]
    if not 0 <= shared < min(indices.rank, end) or end > x.rank or indices.shape[:shared] != x.shape[:shared]:
        raise ModelError(f"cannot index {list(x.shape)} with {list(indices.shape)}")
    columns = [c.b.take(indices, indices.rank - 1, np.array(at)) for at in range(indices.shape[-1])]
    if not shared and columns[1:] and _counts_items(columns[0], x.shape[0]):
        # With the first axis shared, `without_batch` can tell that each item addresses only itself.
        shared, columns = 1, columns[1:]
    rows = c.b.reshape(x, (*x.shape[:shared], math.prod(x.shape[shared:end]), *x.shape[end:]))
    return rows, indexing.flat_positions(c.b, columns, x.shape[shared:end]), shared


def _counts_items(column: Tensor, items: int) -> bool:
    """Returns whether `column` is a constant in which each value is its own index along the first axis."""
    if column.value is None or column.shape[:1] != (items,):
        return False
    return bool((np.moveaxis(column.value, 0, -1) == np.arange(items)).all())


@operator("TopK")
def _top_k(
    c: Context, x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Tensor]:
    axis = normalize_axis_index(axis, x.rank)
    positions = indexing.ranking(c.b, x, axis, k.array.item() if isinstance(k, Tensor) else k, not largest)
    return [indexing.take_along(c.b, x, positions, axis), c.b.cast(positions, "int64")]


@operator("CumSum")
def _cumulative_sum(c: Context, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    along, step = normalize_axis_index(axis.array.item(), x.rank), -1 if reverse else 1
    sums = indexing.running_sum(c.b, compounds.slice_axis(c.b, x, along, None, None, step), along, bool(exclusive))
    return compounds.slice_axis(c.b, sums, along, None, None, step)


@operator("OneHot")
def _one_hot(c: Context, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    axis = normalize_axis_index(axis, indices.rank + 1)
    (classes,) = checked_shape([depth.array.item()])
    indices = compounds.unsqueeze(c.b, c.b.cast(indices, "int64"), [axis])
    positions = c.b.map("flat_index", 0, indices, classes)
    numbers = Tensor.constant(np.arange(classes).reshape(-1, *[1] * (indices.rank - 1 - axis)))
    off, on = (c.b.take(values, 0, np.array(at)) for at in range(2))
    return c.b.map("select", c.b.map("equal", positions, numbers), on, off)


@operator("Trilu")
def _triangle(c: Context, x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    rows, columns = x.shape[-2:]
    diagonals, first = np.arange(columns) - np.arange(rows)[:, None], k.array.item() if k else 0
    return c.b.map("select", Tensor.constant(diagonals >= first if upper else diagonals <= first), x, 0)


@operator("GridSample")
def _grid_sample(
    c: Context, x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    if not 3 <= x.rank <= 5 or (grid.rank, grid.shape[0], grid.shape[-1]) != (x.rank, x.shape[0], x.rank - 2):
        raise ModelError(f"cannot sample {list(x.shape)} with a grid of {list(grid.shape)}, in 1 to 3 spatial axes")
    if x.dtype != REAL or not x.size:
        raise ModelError(f"samples floats, not {x.dtype} {list(x.shape)}")
    modes = {prefix + name: name for name in SAMPLE_TAPS for prefix in ("", "bi") if prefix + name != "binearest"}
    borders = {"zeros": "constant", "border": "edge", "reflection": "reflect" if align_corners else "reflect-even"}
    op = Interpolation(chosen_option("mode", mode, modes), chosen_option("padding_mode", padding_mode, borders))
    lengths = Tensor.constant(np.array(x.shape[:1:-1], REAL) - bool(align_corners))
    doubled = compounds.affine(c.b, c.b.map("add", grid, 1), lengths, 0 if align_corners else -1)
    return c.b.add(op, [x, c.b.map("mul", doubled, 0.5)], (*x.shape[:2], *grid.shape[1:-1]))


@operator("AffineGrid")
def _affine_grid(c: Context, transforms: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    batch, _, *lengths = as_list(size)
    shape = checked_shape((batch, *lengths, len(lengths)))
    axes = (np.linspace(-1, 1, n) * (1 if align_corners else 1 - 1 / n) for n in lengths)
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(lengths)], -1).reshape(-1, len(lengths) + 1)
    moved = convolution.matmul(c.b, Tensor.constant(points), compounds.swap_last_axes(c.b, transforms, True))
    return c.b.reshape(moved, shape)
