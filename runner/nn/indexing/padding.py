"""Follows tensors whose length depends on the frame, such as the boxes that non-maximum suppression keeps.

Every shape in a graph is fixed, so such a tensor has the greatest length that it can reach, and ends in padding. A
layer may read it only if each row of its result comes from the same row alone, which keeps the padding apart. An
operator that works across rows first has to fill the padding with a value that changes nothing.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import nan, prod
from typing import NamedTuple

import numpy as np

from runner.frames.spec import Array
from runner.nn import compounds
from runner.nn.builder import GraphBuilder, Operand
from runner.nn.graph import REAL, Layer, ModelError, Op, Shape, Tensor
from runner.nn.indexing import compounds as indexing
from runner.nn.indexing.ops import Gather, Ranking, Suppression
from runner.nn.ops import ArgReduce, Concat, Conv, Map, Matmul, Permute, ReduceWindow, Reshape
from runner.rounding import ceil_div

_LARGEST_SHAPE_TENSOR = 16  # Enough for the padding before and after each of eight axes.
NOT_ROW_BY_ROW = (
    "is not supported across the rows that come from NonMaxSuppression, NonZero or Compress, whose number depends on "
    "the frame; 'outputs' can stop short of it"
)


class UsedRows(NamedTuple):
    """Says that only the first `number * step` places along `axis` hold results, or all if the axis is shorter."""

    axis: int
    number: Tensor  # The number of rows, as an int64 scalar.
    step: int = 1  # The places that one row takes, which is above 1 once the rows are flattened.

    def lengths(self, counts: int, most: int) -> Array:
        """Returns the used length of an axis of `most` places, for each number of rows below `counts`."""
        return np.minimum(np.arange(counts) * self.step, most)


class ValuesByCount(NamedTuple):
    """The values of a small tensor, such as a shape, that depends on the frame only through a number of rows."""

    number: Tensor
    values: Array  # Its value for 0 rows, for 1 row, and so on up to the most that there can be.


class PaddingBuilder(GraphBuilder):
    """A builder that knows which tensors end in padding. It refuses a layer that would mix the padding in."""

    def __init__(self) -> None:
        super().__init__()
        self.used_rows: dict[Tensor, UsedRows] = {}
        self.by_count: dict[Tensor, ValuesByCount] = {}
        self._true_positions: dict[Tensor, Tensor] = {}
        self._joined_flags: dict[tuple[object, ...], Tensor] = {}
        self._rows_read: dict[Tensor, int] = {}  # For each number of rows, how many of the rows can affect an output.
        self._full_numbers: dict[Tensor, Tensor] = {}  # For a number that `emptied` made, the one that it replaced.
        self._suppressions: dict[Tensor, Layer] = {}  # By the number of rows that each gives.

    def add(self, op: Op, inputs: Sequence[Tensor], shape: Iterable[int], dtype: str | None = None) -> Tensor:
        output = super().add(op, inputs, shape, dtype)
        if any(each in self.used_rows for each in inputs):
            self.used_rows[output] = self._used_rows_after(op, inputs, output)
        elif self.by_count and output.value is None and (found := self._by_count_after(op, inputs, output)):
            if (found.values == found.values[0]).all():
                return Tensor.constant(found.values[0])
            self.by_count[output] = found
        return output

    def suppressed(self, inputs: Sequence[Tensor], shape: Shape) -> tuple[Tensor, Tensor]:
        """Adds a Suppression. Returns all its lists as one vector, and the positions in it that hold a box."""
        lists = self.add(Suppression(shape[2]), inputs, shape, "int32")
        layer = self.layers[-1] if lists.value is None else None
        kept = self.reshape(lists, [lists.size])
        positions = self.true_positions(self.map("less_equal", 0, kept))
        if layer:
            self._suppressions[self.used_rows[positions].number] = layer
        return kept, positions

    def shorten_suppressions(self) -> None:
        """Makes each Suppression of the finished graph stop once it has kept as many boxes as are read.

        Exporters set no limit, and take the first rows afterwards. Without one, the time is quadratic in the boxes.
        """
        for number, layer in self._suppressions.items():
            layer.op = Suppression(min(layer.output.shape[2], self._rows_read.get(number, 1)))

    def true_positions(self, x: Tensor) -> Tensor:
        """Returns the positions of the values that are not zero in the flattened `x`, followed by padding."""
        # Exporters repeat the search for each tensor that a mask selects from, and the rows must be known to match.
        if x not in self._true_positions:
            positions, number = indexing.true_positions(self, self.reshape(self.filled(self.cast(x, "bool")), [x.size]))
            self._true_positions[x] = self.padded(positions, UsedRows(0, number))
        return self._true_positions[x]

    def joined(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        """Concatenates along an axis that has padding in some of the parts, and moves that padding to the end."""
        used = [self.used_rows.get(part) for part in parts]
        if any(rows and rows.axis != axis for rows in used):
            raise ModelError(NOT_ROW_BY_ROW)
        # Boxes, scores and classes are joined one after another, and their rows must be known to match.
        key = tuple((part.shape[axis], rows and rows._replace(axis=0)) for part, rows in zip(parts, used, strict=True))
        if key not in self._joined_flags:
            flags = [
                self.reshape(self._is_used(part, rows), [-1])
                if rows
                else Tensor.constant(np.ones(part.shape[axis], bool))
                for part, rows in zip(parts, used, strict=True)
            ]
            self._joined_flags[key] = self.concat(flags, 0)
        positions = self.true_positions(self._joined_flags[key])
        return indexing.take_rows(self, self.concat(list(map(self.whole, parts)), axis), positions, axis)

    def padded(self, x: Tensor, rows: UsedRows) -> Tensor:
        """Returns the values of `x`, as a tensor in which only `rows` hold results."""
        if rows.number.value is not None:
            return compounds.slice_axis(self, x, rows.axis, 0, rows.number.value.item())
        self.by_count.setdefault(rows.number, ValuesByCount(rows.number, np.arange(x.shape[rows.axis] + 1)))
        # Layers that read a constant are computed at once, and would not be followed.
        result = self.whole(x) if x.value is None else self.map("select", self._is_used(x, rows), x, 0)
        self.used_rows[result] = rows
        return result

    def emptied(self, x: Tensor, is_empty: Tensor) -> Tensor:
        """Returns `x`, which has padding, with no used rows if the scalar `is_empty` is true."""
        rows = self.used_rows[x]
        number = self.map("select", is_empty, 0, self.whole(rows.number))
        self._full_numbers[number] = self._full_numbers.get(rows.number, rows.number)
        return self.padded(x, rows._replace(number=number))

    def used_length(self, x: Tensor) -> Tensor:
        """Returns the length, without the padding, of the axis of `x` that has padding."""
        rows = self.used_rows[x]
        self._note_read(x, rows)
        return self.map("min", self.map("mul", rows.number, rows.step), x.shape[rows.axis])

    def whole(self, x: Tensor) -> Tensor:
        """Returns `x` as an ordinary tensor, in which the padding has whatever values it happens to have."""
        return super().add(Reshape(), [x], x.shape)

    def filled(self, x: Tensor, fill: Operand | None = None) -> Tensor:
        """Returns `x` as an ordinary tensor, with `fill` in its padding.

        The default is a value that no result has: NaN, -1 or the largest unsigned integer. For booleans it is false.
        """
        if x not in self.used_rows:
            return x
        if fill is None:
            fill = Tensor.constant(np.array({REAL: nan, "bool": 0}.get(x.dtype, -1)).astype(x.dtype))
        return self.map("select", self._is_used(x, self.used_rows[x]), self.whole(x), fill)

    def _note_read(self, x: Tensor, rows: UsedRows) -> None:
        number = self._full_numbers.get(rows.number, rows.number)
        self._rows_read[number] = max(self._rows_read.get(number, 1), ceil_div(x.shape[rows.axis], rows.step))

    def _is_used(self, x: Tensor, rows: UsedRows) -> Tensor:
        self._note_read(x, rows)
        numbers = np.arange(x.shape[rows.axis]).reshape(-1, *[1] * (x.rank - 1 - rows.axis)) // rows.step
        return self.map("less", Tensor.constant(numbers), self.whole(rows.number))

    def _used_rows_after(self, op: Op, inputs: Sequence[Tensor], output: Tensor) -> UsedRows:
        """Returns the used rows of a layer's output. Raises ModelError if the layer does not work row by row."""
        found = [self.used_rows.get(each) for each in inputs]
        shapes = [list(each.shape) for each in inputs]
        if isinstance(op, Gather):
            shapes[0][op.axis] = 1
            # Positions that come from such a result themselves point only at used rows.
            if found[0] and found[0].axis == op.axis:
                self._note_read(inputs[0], found[0])
                found[0] = None
        rows = next(filter(None, found), None)
        if rows and isinstance(op, Permute):
            return rows._replace(axis=op.order.index(rows.axis))
        if rows and isinstance(op, Reshape):
            outer, before = prod(shapes[0][: rows.axis]), shapes[0][rows.axis]
            for axis, length in enumerate(output.shape):
                # Each row must stay a whole number of places long.
                if prod(output.shape[:axis]) == outer and not rows.step * length % before:
                    return UsedRows(axis, rows.number, rows.step * length // before)
        elif rows and isinstance(op, Map | Gather | Concat):
            length = output.shape[rows.axis]
            pairs = ((each, shape[rows.axis]) for each, shape in zip(found, shapes, strict=True))
            if all(pair in ((rows, length), (None, 1)) for pair in pairs) and not _acts_along(op, rows.axis):
                return rows
        elif rows and isinstance(op, Matmul):
            if found in ([rows._replace(axis=output.rank - 2), None], [None, rows._replace(axis=output.rank - 1)]):
                return rows
        elif rows and not any(found[1:]) and not _acts_along(op, rows.axis):
            return rows
        raise ModelError(NOT_ROW_BY_ROW)

    def _by_count_after(self, op: Op, inputs: Sequence[Tensor], output: Tensor) -> ValuesByCount | None:
        """Evaluates a layer of arithmetic on shapes for every number of rows. Returns None for any other layer."""
        known = [self.by_count.get(each) for each in inputs if each.value is None]
        first = known[0]
        if (
            not first
            or output.size > _LARGEST_SHAPE_TENSOR
            or any(not each or each.number is not first.number for each in known)
        ):
            return None
        # The number of rows is a new first axis.
        counts, arrays = len(first.values), []
        for each in inputs:
            is_varying = each.value is None
            arrays.append(
                self.by_count[each].values if is_varying else np.broadcast_to(each.array, (counts, *each.shape))
            )
        if isinstance(op, ReduceWindow):
            op = replace(op, taps=tuple(taps._replace(axis=taps.axis + 1) for taps in op.taps))
            arrays[1] = inputs[1].array
        elif isinstance(op, Permute):
            op = Permute((0, *(axis + 1 for axis in op.order)))
        elif isinstance(op, Concat):
            op = Concat(op.axis + 1)
        elif not isinstance(op, Map | Reshape):
            return None
        return first._replace(values=op.evaluate(arrays, (counts, *output.shape)).astype(output.dtype))


def _acts_along(op: Op, axis: int) -> bool:
    """Returns whether a layer may move or combine the values of its first input along `axis`."""
    if isinstance(op, ReduceWindow):
        return any(taps.axis == axis for taps in op.taps)
    if isinstance(op, ArgReduce | Concat):
        return op.axis == axis
    return axis != 0 if isinstance(op, Conv | Ranking) else not isinstance(op, Map | Gather)
