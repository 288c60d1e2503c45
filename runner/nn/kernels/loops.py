"""Builds the Loop for each kind of layer other than a convolution."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from runner.nn.graph import HALF, REAL
from runner.nn.kernels.loop import Loop, table_view
from runner.nn.kernels.source import COPY
from runner.nn.ops import ArgReduce, Map, WindowTaps
from runner.nn.views import View

_MAX_TAPS_OF_TWO_AXES, _MAX_UNROLLED_TAPS = 64, 9
# A longer reduction takes several passes, which keeps a float32 sum accurate and gives a GPU enough parallel work.
_MAX_TAPS = 1024
_EXACT_IN_FLOATS = ("uint8", "int8", "uint16", "int16")


def elementwise(op: Map, inputs: Sequence[View], out: View) -> Loop:
    first, *others = (view.broadcast(out.shape) for view in inputs)
    in_floats = op == COPY and first.dtype == out.dtype in _EXACT_IN_FLOATS
    return Loop("elementwise", out, {"x": first}, epilogue=op, extras=others, moves=(), in_floats=in_floats)


def copy(x: View, out: View) -> Loop:
    return elementwise(COPY, [x], out)


def argmax(op: ArgReduce, x: View, out: View) -> Loop:
    length = x.shape[op.axis]
    x = x.along(op.axis, length, length - 1, -1) if op.last else x
    scalars = {"length": length, "stride": x.strides[op.axis], "is_backwards": op.last}
    comparison = {"BEATS": "<" if op.smallest else ">"}
    return Loop("argmax", out, {"x": x.along(op.axis, 1, step=0)}, scalars=scalars, defines=comparison, reads=length)


def matmul(left: View, right: View, out: View) -> Loop:
    scalars = {"depth": left.shape[-1], "a_stride": left.strides[-1], "b_stride": right.strides[-2]}
    operands = {"a": left.along(-1, 1).broadcast(out.shape), "b": right.along(-2, 1).broadcast(out.shape)}
    return Loop("matmul", out, operands, scalars=scalars, reads=left.shape[-1])


def window(mode: str, taps: Sequence[WindowTaps], x: View, fill: View, out: View) -> Loop:
    """Returns the Loop for one pass of a ReduceWindow, along one axis or two."""
    identity = WindowTaps(-1, np.zeros((1, 1), np.int32), np.ones((1, 1), REAL if "float" in out.dtype else np.int32))
    tables, scalars = {}, dict[str, int]()
    is_reduction = x.dtype in (REAL, HALF) and all(each.covers(x.shape) for each in taps)
    moves = [x.strides[each.axis] for each in taps]
    for name, count, (axis, indices, weights) in zip(
        ("first", "second"), ("height", "width"), (*taps, identity), strict=False
    ):
        tables[name] = table_view(indices, axis, out.shape)
        if mode == "sum" and weights is not None:
            tables[f"{name}_weights"] = table_view(weights, axis, out.shape)
        scalars |= {count: indices.shape[1], f"{name}_stride": x.strides[axis]}
        x = x if axis < 0 else x.along(axis, 1)
    combine = combining_defines(mode)
    reads, in_floats = scalars["height"] * scalars["width"], mode != "sum" and x.dtype in _EXACT_IN_FLOATS
    keys: dict[str, Any] = {"scalars": scalars, "reads": reads, "moves": moves, "in_floats": in_floats}
    if is_reduction:
        weight = math.prod(each.weights.item(0) for each in taps if each.weights is not None)
        operands = {"x": x.broadcast(out.shape), "weight": _everywhere(View.of(np.array(weight, REAL)), out)}
        return Loop("reduction", out, operands, defines=combine, **keys)
    operands = {"x": x.broadcast(out.shape), "fill": _everywhere(fill, out)}
    sides = {"SIDES": f"{scalars['height']}, {scalars['width']}"} if reads <= _MAX_UNROLLED_TAPS else {}
    return Loop("window", out, operands, tables, defines=combine, gpu_defines=sides, **keys)


def combining_defines(mode: str) -> dict[str, str]:
    """Returns the defines that say how a kernel combines taps. Without COMBINE it adds them."""
    if mode == "sum":
        return {"NEUTRAL": "0.0f"}
    if mode == "min":
        return {"COMBINE": "smaller_of", "NEUTRAL": "INFINITY"}
    return {"COMBINE": "larger_of", "NEUTRAL": "(-INFINITY)"}


def _everywhere(number: View, out: View) -> View:
    return View(number.memory, number.dtype, out.shape, (0,) * len(out.shape))


def window_passes(taps: Sequence[WindowTaps]) -> Iterator[list[WindowTaps]]:
    """Yields the taps of each launch of a ReduceWindow. Two axes share a launch if they have few taps together."""
    remaining = [step for each in taps for step in _split_long_reduction(each)]
    while remaining:
        is_pair = len({each.axis for each in remaining[:2]}) == 2
        pair_taps = math.prod(each.indices.shape[1] for each in remaining[:2])
        count = 2 if is_pair and pair_taps <= _MAX_TAPS_OF_TWO_AXES else 1
        yield remaining[:count]
        remaining = remaining[count:]


def _split_long_reduction(taps: WindowTaps) -> list[WindowTaps]:
    """Splits a reduction of more than _MAX_TAPS taps into partial reductions, followed by one over their results."""
    axis, indices, weights = taps
    (count, width), part = indices.shape, _MAX_TAPS // 4
    if width <= _MAX_TAPS:
        return [taps]
    padding = ((0, 0), (0, -width % part))
    if weights is None:
        first = WindowTaps(axis, np.pad(indices, padding, "edge").reshape(-1, part))
    else:
        first = WindowTaps(
            axis,
            np.pad(indices, padding, constant_values=-1).reshape(-1, part),
            np.pad(weights, padding).reshape(-1, part),
        )
    parts = np.arange(len(first.indices), dtype=np.int32).reshape(count, -1)
    rest = WindowTaps(axis, parts, None if weights is None else np.ones(parts.shape, weights.dtype))
    return [first, *_split_long_reduction(rest)]
