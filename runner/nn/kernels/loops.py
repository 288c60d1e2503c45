"""The layers other than convolutions, each as Loops."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from runner.nn.graph import REAL
from runner.nn.kernels.loop import Loop, table
from runner.nn.kernels.source import COPY
from runner.nn.ops import ArgReduce, Map, WindowTaps
from runner.nn.views import View

_MOST_TAPS_OF_A_PAIR = 64
# A longer reduction goes in steps, which keeps a float32 sum exact enough and gives a GPU work to share out.
_MOST_TAPS = 1024


def elementwise(op: Map, inputs: Sequence[View], out: View) -> Loop:
    first, *others = (view.broadcast(out.shape) for view in inputs)
    return Loop("elementwise", out, {"x": first}, then=op, extras=others)


def copy(x: View, out: View) -> Loop:
    return elementwise(COPY, [x], out)


def argmax(op: ArgReduce, x: View, out: View) -> Loop:
    length = x.shape[op.axis]
    x = x.along(op.axis, length, length - 1, -1) if op.last else x
    numbers = {"length": length, "stride": x.strides[op.axis], "is_backwards": op.last}
    beats = {"BEATS": "<" if op.smallest else ">"}
    return Loop("argmax", out, {"x": x.along(op.axis, 1, step=0)}, numbers=numbers, defines=beats, reads=length)


def matmul(left: View, right: View, out: View) -> Loop:
    numbers = {"depth": left.shape[-1], "a_stride": left.strides[-1], "b_stride": right.strides[-2]}
    operands = {"a": left.along(-1, 1).broadcast(out.shape), "b": right.along(-2, 1).broadcast(out.shape)}
    return Loop("matmul", out, operands, numbers=numbers, reads=left.shape[-1])


def window(mode: str, taps: Sequence[WindowTaps], x: View, fill: View, out: View) -> Loop:
    """Along one axis or two."""
    lone = WindowTaps(-1, np.zeros((1, 1), np.int32), np.ones((1, 1), REAL))
    tables, numbers = {}, dict[str, int]()
    for name, count, (axis, indices, weights) in zip(
        ("first", "second"), ("height", "width"), (*taps, lone), strict=False
    ):
        tables[name] = table(indices, axis, out.shape)
        if mode == "sum" and weights is not None:
            tables[f"{name}_weights"] = table(weights, axis, out.shape)
        numbers |= {count: indices.shape[1], f"{name}_stride": x.strides[axis]}
        x = x if axis < 0 else x.along(axis, 1)
    operands = {"x": x.broadcast(out.shape), "fill": View(fill.memory, fill.dtype, out.shape, (0,) * len(out.shape))}
    combine = {} if mode == "sum" else {"COMBINE": "SMALLER" if mode == "min" else "LARGER"}
    return Loop("window", out, operands, tables, numbers, defines=combine, reads=numbers["height"] * numbers["width"])


def window_passes(taps: Sequence[WindowTaps]) -> Iterator[list[WindowTaps]]:
    left = [step for each in taps for step in _in_steps(each)]
    while left:
        is_pair = len({each.axis for each in left[:2]}) == 2
        count = 2 if is_pair and math.prod(each.indices.shape[1] for each in left[:2]) <= _MOST_TAPS_OF_A_PAIR else 1
        yield left[:count]
        left = left[count:]


def _in_steps(taps: WindowTaps) -> list[WindowTaps]:
    axis, indices, weights = taps
    (count, width), part = indices.shape, _MOST_TAPS // 4
    if width <= _MOST_TAPS:
        return [taps]
    spare = ((0, 0), (0, -width % part))
    if weights is None:
        first = WindowTaps(axis, np.pad(indices, spare, "edge").reshape(-1, part))
    else:
        first = WindowTaps(
            axis, np.pad(indices, spare, constant_values=-1).reshape(-1, part), np.pad(weights, spare).reshape(-1, part)
        )
    parts = np.arange(len(first.indices), dtype=np.int32).reshape(count, -1)
    return [first, *_in_steps(WindowTaps(axis, parts, None if weights is None else np.ones(parts.shape, REAL)))]
