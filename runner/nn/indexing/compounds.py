"""Gathers, scatters, sorting and running sums, composed from primitive ops."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from runner.nn import compounds
from runner.nn.builder import GraphBuilder
from runner.nn.graph import REAL, ModelError, Shape, Tensor, with_length
from runner.nn.indexing.ops import Gather, Ranking, Scatter
from runner.nn.ops import WindowTaps

_SUM_BLOCK = 16  # A running sum adds up to this many values for each output, at each level of blocks.


def flat_positions(b: GraphBuilder, indices: Sequence[Tensor], lengths: Shape) -> Tensor:
    """Returns the positions in a flattened array of the shape `lengths`, given a tensor of indices for each axis.

    A negative index counts from the end. One out of range gives -1, or raises ModelError if it is a constant.
    """
    positions = Tensor.constant(np.int64(0))
    for index, length in zip(indices, lengths, strict=True):
        if index.dtype in (REAL, "bool"):
            raise ModelError(f"needs integers as indices, not {index.dtype}")
        if index.value is not None and (wrong := index.value[(index.value < -length) | (index.value >= length)]).size:
            raise ModelError(f"has the index {wrong[0]} for an axis of length {length}")
        positions = b.map("flat_index", positions, index, Tensor.constant(np.int64(length)), dtype="int32")
    return positions


def take_along(b: GraphBuilder, x: Tensor, positions: Tensor, axis: int) -> Tensor:
    """Gathers as `np.take_along_axis` does, except that a position of -1 gives zero."""
    if not x.shape[axis] and positions.size:
        raise ModelError("gathers from an empty tensor")
    shape = np.broadcast_shapes(with_length(x.shape, axis, 1), positions.shape)
    return b.add(Gather(axis), [x, positions], shape)


def take_rows(b: GraphBuilder, x: Tensor, positions: Tensor, axis: int, shared_axes: int = 0) -> Tensor:
    """Gathers as `np.take` does. The first `shared_axes` axes of `x` and of `positions` are paired up."""
    before, own, after = x.shape[:axis], positions.shape[shared_axes:], x.shape[axis + 1 :]
    # The gathered axis comes after those of the positions, which keeps a batch axis of either tensor first.
    x = b.reshape(x, (*before, *[1] * len(own), *x.shape[axis:]))
    positions = b.reshape(positions, (*before[:shared_axes], *[1] * (axis - shared_axes), *own, 1, *[1] * len(after)))
    return b.reshape(take_along(b, x, positions, axis + len(own)), (*before, *own, *after))


def gather(b: GraphBuilder, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Gathers as `np.take` does, except that a computed index that is out of range gives zero."""
    axis = normalize_axis_index(axis, x.rank)
    positions = flat_positions(b, [indices], (x.shape[axis],))
    return take_rows(b, x, positions, axis) if positions.value is None else b.take(x, axis, positions.value)


def scatter(b: GraphBuilder, x: Tensor, positions: Tensor, updates: Tensor, axis: int, combiner: str | None) -> Tensor:
    """Writes `updates` into `x` as `np.put_along_axis` does, skipping positions of -1. See the Scatter op."""
    if not updates.size:
        return x
    if positions.value is not None and not combiner:
        # Which update each element gets is known, so the kernel need not search for it.
        sources = np.full(with_length(positions.shape, axis, x.shape[axis] + 1), -1, np.int32)
        np.put_along_axis(sources, positions.value, _counting(positions.shape, axis).array, axis)
        chosen = Tensor.constant(np.delete(sources, -1, axis))
        return b.map("select", b.map("less", chosen, 0), x, take_along(b, updates, chosen, axis))
    order = ranking(b, positions, axis, positions.shape[axis], smallest=True)
    return b.add(
        Scatter(axis, combiner), [x, *(take_along(b, each, order, axis) for each in (positions, updates))], x.shape
    )


def ranking(b: GraphBuilder, x: Tensor, axis: int, count: int, smallest: bool = False) -> Tensor:
    """Returns the positions of the `count` largest values along `axis`, or of the smallest. See the Ranking op."""
    if not 0 <= count <= x.shape[axis]:
        raise ModelError(f"cannot take the top {count} of {x.shape[axis]} values")
    order = [*range(axis), *range(axis + 1, x.rank), axis]
    rows = b.transpose(x, order)
    matrix = b.reshape(rows, (math.prod(rows.shape[:-1]), x.shape[axis]))
    ranked = b.add(Ranking(smallest), [matrix], (matrix.shape[0], count), "int32")
    return b.transpose(b.reshape(ranked, (*rows.shape[:-1], count)), np.argsort(order).tolist())


def running_sum(b: GraphBuilder, x: Tensor, axis: int, exclusive: bool = False) -> Tensor:
    """Returns the sum of the values up to each one along `axis`, or of those before it if `exclusive` is set."""
    length = x.shape[axis]
    if length <= _SUM_BLOCK:
        is_counted = np.tri(length, k=-exclusive, dtype=bool)
        return b.window("sum", x, [WindowTaps(axis, np.where(is_counted, np.arange(length), -1), is_counted)])
    padded = compounds.pad(b, x, {axis: (0, -length % _SUM_BLOCK)}, "constant")
    blocks = b.reshape(padded, (*x.shape[:axis], -1, _SUM_BLOCK, *x.shape[axis + 1 :]))
    earlier = running_sum(b, compounds.reduce(b, "sum", blocks, [axis + 1]), axis, exclusive=True)
    sums = b.map("add", running_sum(b, blocks, axis + 1, exclusive), earlier)
    return compounds.slice_axis(b, b.reshape(sums, padded.shape), axis, 0, length)


def true_positions(b: GraphBuilder, flags: Tensor) -> tuple[Tensor, Tensor]:
    """Returns a vector as long as `flags` that begins with the positions of the true ones, and their number."""
    ones = b.cast(flags, "int32")
    # Of all the flags that have n true ones before them, the last is the next true one.
    earlier, positions = running_sum(b, ones, 0, exclusive=True), _counting(flags.shape, 0)
    found = b.add(Scatter(0), [positions, earlier, positions], flags.shape)
    return found, b.cast(b.reshape(compounds.reduce(b, "sum", ones, [0]), ()), "int64")


def _counting(shape: Shape, axis: int) -> Tensor:
    """Returns a constant that counts from 0 along `axis`, and broadcasts to `shape`."""
    return Tensor.constant(np.arange(shape[axis], dtype=np.int32).reshape(with_length((1,) * len(shape), axis, -1)))
