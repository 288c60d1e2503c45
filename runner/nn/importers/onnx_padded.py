"""The forms of ONNX's operators for inputs that end in padding, or that depend on how many rows are in use.

`indexing/padding.py` explains that padding, and `onnx_detections.py` has the operators that make it.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from runner.frames.spec import Array
from runner.nn import compounds
from runner.nn.graph import REAL, ModelError, Tensor
from runner.nn.importers.onnx_operators import OPERATORS, Context, as_list
from runner.nn.indexing.padding import NOT_ROW_BY_ROW, UsedRows


def operator_for(kind: str, c: Context, inputs: list[Tensor | None]) -> Callable[..., Any]:
    """Returns the function of an operator: its usual one, unless it has to know how many rows are in use."""
    is_affected = any(each in c.b.used_rows or each in c.b.by_count for each in inputs)
    return _WITH_ROWS[kind] if is_affected and kind in _WITH_ROWS else OPERATORS[kind]


def _shape(c: Context, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    lengths = [Tensor.constant(np.array([length])) for length in x.shape]
    if rows := c.b.used_rows.get(x):
        lengths[rows.axis] = c.b.with_rank(c.b.used_length(x), 1)
    return c.b.concat(lengths[start:end] or [Tensor.constant(np.zeros(0, int))], 0)


def _size(c: Context, x: Tensor) -> Tensor:
    return c.b.reshape(compounds.product(c.b, _shape(c, x), [0]), ())


def _at_most_rows(c: Context, operand: Any) -> Any:
    """Returns an operand as the constant that it is when every row is in use, if it depends on the number of rows."""
    found = c.b.by_count.get(operand) if isinstance(operand, Tensor) else None
    return Tensor.constant(found.values[-1]) if found else operand


def _varying(c: Context, operand: Tensor) -> tuple[int, Array]:
    """Returns the place of the one element of `operand` that depends on the number of rows, and its values."""
    values = c.b.by_count[operand].values.reshape(-1, operand.size)
    place, *others = np.flatnonzero((values != values[0]).any(axis=0)).tolist()
    if others:
        raise ModelError(NOT_ROW_BY_ROW)
    return place, values[:, place]


def _with_shape(c: Context, result: Tensor, shape: Tensor) -> Tensor:
    """Returns `result`, with padding along the axis for which `shape` gives the number of rows as the length."""
    if shape not in c.b.by_count:
        return result
    place, lengths = _varying(c, shape)
    rows = UsedRows(place + result.rank - shape.size, c.b.by_count[shape].number, int(lengths[1]))
    is_length = np.array_equal(lengths, rows.lengths(len(lengths), result.shape[rows.axis]))
    if not is_length or c.b.used_rows.get(result, rows) != rows:
        raise ModelError(NOT_ROW_BY_ROW)
    return result if result in c.b.used_rows else c.b.padded(result, rows)


def _reshape(c: Context, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    return _with_shape(c, OPERATORS["Reshape"](c, x, _at_most_rows(c, shape), allowzero=allowzero), shape)


def _expand(c: Context, x: Tensor, shape: Tensor) -> Tensor:
    return _with_shape(c, OPERATORS["Expand"](c, x, _at_most_rows(c, shape)), shape)


def _constant_of_shape(c: Context, shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    return _with_shape(c, OPERATORS["ConstantOfShape"](c, _at_most_rows(c, shape), value=value), shape)


def _range(c: Context, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    if (start.array.item(), delta.array.item()) != (0, 1):
        raise ModelError(NOT_ROW_BY_ROW)
    return _with_shape(c, OPERATORS["Range"](c, start, _at_most_rows(c, limit), delta), limit)


def _slice(c: Context, x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    """Slices as usual. Along the axis that has padding, only the first rows can be taken."""
    rows, last_ends = c.b.used_rows.get(x), _at_most_rows(c, ends)
    chosen = [normalize_axis_index(axis, x.rank) for axis in as_list(axes) or range(len(as_list(starts)))]
    if not rows or rows.axis not in chosen:
        return OPERATORS["Slice"](c, x, starts, ends, axes, steps)
    place = chosen.index(rows.axis)
    end = as_list(last_ends)[place]
    is_prefix = as_list(starts)[place] == 0 and as_list(steps)[place : place + 1] in ([], [1]) and end >= 0
    if last_ends is not ends:
        at, values = _varying(c, ends)
        lengths = rows.lengths(len(values), x.shape[rows.axis])
        is_prefix &= at == place and c.b.by_count[ends].number is rows.number
        is_prefix &= np.array_equal(np.minimum(values, lengths), np.minimum(end, lengths))
    if not is_prefix:
        raise ModelError(NOT_ROW_BY_ROW)
    return c.b.padded(OPERATORS["Slice"](c, c.b.whole(x), starts, last_ends, axes, steps), rows)


def _pad(c: Context, x: Tensor, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant") -> Tensor:
    """Pads as usual. A model may also fill the rows up to a fixed number itself, and then gets an ordinary tensor."""
    rows, last_pads = c.b.used_rows.get(x), _at_most_rows(c, pads)
    if rows and last_pads is not pads:
        chosen = [normalize_axis_index(axis, x.rank) for axis in as_list(axes) or range(x.rank)]
        place, added = _varying(c, pads)
        totals = added + rows.lengths(len(added), x.shape[rows.axis])
        is_after_rows = place >= len(chosen) and chosen[place - len(chosen)] == rows.axis
        if mode != "constant" or not is_after_rows or np.ptp(totals) or c.b.by_count[pads].number is not rows.number:
            raise ModelError(NOT_ROW_BY_ROW)
        x, pads = c.b.filled(x, (as_list(value) or [0])[0]), last_pads
    return OPERATORS["Pad"](c, x, pads, value, axes, mode=mode)


def _concat(c: Context, *parts: Tensor, axis: int) -> Tensor:
    axis = normalize_axis_index(axis, parts[0].rank)
    is_along_rows = any(part in c.b.used_rows and c.b.used_rows[part].axis == axis for part in parts)
    return c.b.joined(parts, axis) if is_along_rows and parts[1:] else c.b.concat(parts, axis)


def _extreme(x: Tensor, is_lowest: int) -> Tensor:
    """Returns the lowest or the highest value of the type of `x`."""
    if x.dtype in (REAL, "bool"):
        low, high = (-math.inf, math.inf) if x.dtype == REAL else (0, 1)
    else:
        low, high = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return Tensor.constant(np.array(low if is_lowest else high, x.dtype))


def _reduction(kind: str, neutral: Callable[[Tensor], Tensor | int]) -> Callable[..., Tensor]:
    def apply(c: Context, x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        chosen = as_list(axes) or range(0 if noop_with_empty_axes else x.rank)
        if x in c.b.used_rows and c.b.used_rows[x].axis in normalize_axis_tuple(tuple(chosen), x.rank):
            x = c.b.filled(x, neutral(x))
        return OPERATORS[kind](c, x, axes, keepdims=keepdims, noop_with_empty_axes=noop_with_empty_axes)

    return apply


def _top_k(
    c: Context, x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Tensor]:
    """Ranks as usual. Along the axis that has padding, `k` may be the smaller of a constant and the number of rows."""
    rows, most = c.b.used_rows.get(x), _at_most_rows(c, k)
    if not rows or rows.axis != normalize_axis_index(axis, x.rank):
        return OPERATORS["TopK"](c, x, k, axis=axis, largest=largest)
    if isinstance(k, Tensor) and most is not k:
        number, values = c.b.by_count[k]
        if number is not rows.number or not np.array_equal(
            values.ravel(), rows.lengths(len(values), most.array.item())
        ):
            raise ModelError(NOT_ROW_BY_ROW)
    # The padding then ranks last, since a tie goes to the lower index, and NaN is above every number.
    last = math.nan if x.dtype == REAL and not largest else _extreme(x, largest)
    return [
        c.b.padded(each, rows) for each in OPERATORS["TopK"](c, c.b.filled(x, last), most, axis=axis, largest=largest)
    ]


_WITH_ROWS: dict[str, Callable[..., Any]] = {
    "Concat": _concat,
    "ReduceMax": _reduction("ReduceMax", lambda x: _extreme(x, is_lowest=True)),
    "ReduceMin": _reduction("ReduceMin", lambda x: _extreme(x, is_lowest=False)),
    "ReduceSum": _reduction("ReduceSum", lambda x: 0),
    "TopK": _top_k,
    "Shape": _shape,
    "Size": _size,
    "Reshape": _reshape,
    "Expand": _expand,
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "Slice": _slice,
    "Pad": _pad,
}
