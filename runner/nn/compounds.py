"""Operators that ONNX and NNEF share, composed from the primitive ops in `ops.py`."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from runner.nn.builder import GraphBuilder, Operand, checked_shape
from runner.nn.graph import REAL, ModelError, Tensor
from runner.nn.ops import WindowTaps
from runner.nn.windows import SlidingWindow, border_indices, pool_taps
from runner.rounding import ceil_div


def pool(b: GraphBuilder, mode: str, x: Tensor, windows: Mapping[int, SlidingWindow], border: str) -> Tensor:
    """Pools `x` with a window for each axis in `windows`. `mode` is "max", "mean" or "sum"."""
    taps = [pool_taps(axis, window, border, mode) for axis, window in windows.items()]
    if mode != "max":
        return b.window("sum", x, taps)
    lowest = -math.inf if x.dtype == REAL else np.iinfo(x.dtype).min
    return b.window("max", x, taps, lowest if border == "ignore" else 0)


def reduce(b: GraphBuilder, mode: str, x: Tensor, axes: Iterable[int]) -> Tensor:
    """Reduces `axes` to length 1, and keeps them. `mode` is "max", "min", "mean" or "sum"."""
    taps, axes = [], normalize_axis_tuple(tuple(axes), x.rank)
    if mode == "mean" and x.dtype != REAL:
        total = reduce(b, "sum", b.cast(x, "int64"), axes)
        return b.map("div", total, math.prod(x.shape[axis] for axis in axes), dtype=x.dtype)
    for axis in axes:
        indices = np.arange(x.shape[axis])[None]
        weights = {"sum": 1.0, "mean": 1 / max(indices.size, 1)}.get(mode)
        taps.append(WindowTaps(axis, indices, None if weights is None else np.full(indices.shape, weights)))
    return b.window("sum" if mode == "mean" else mode, x, taps)


def product(b: GraphBuilder, x: Tensor, axes: Iterable[int]) -> Tensor:
    """Multiplies the values along `axes`, and keeps those axes with length 1."""
    for axis in normalize_axis_tuple(tuple(axes), x.rank):
        while (length := x.shape[axis]) != 1:
            half = max(ceil_div(length, 2), 1)
            x = b.map("mul", *split(b, pad(b, x, {axis: (0, 2 * half - length)}, "constant", 1), axis, [half, half]))
    return x


def remainder(b: GraphBuilder, x: Tensor, divisor: Operand) -> Tensor:
    """Returns the remainder of a division that rounds towards zero, which has the sign of `x`."""
    return b.map("fmod" if x.dtype == REAL else "integer_remainder", x, divisor)


def squeeze(b: GraphBuilder, x: Tensor, axes: Iterable[int]) -> Tensor:
    removed = normalize_axis_tuple(tuple(axes), x.rank)
    return b.reshape(x, (dim for axis, dim in enumerate(x.shape) if axis not in removed))


def unsqueeze(b: GraphBuilder, x: Tensor, axes: Sequence[int]) -> Tensor:
    rank, dims = x.rank + len(axes), iter(x.shape)
    new = normalize_axis_tuple(tuple(axes), rank)
    return b.reshape(x, [1 if axis in new else next(dims) for axis in range(rank)])


def swap_last_axes(b: GraphBuilder, x: Tensor, should_swap: int) -> Tensor:
    """Swaps the last two axes of `x` if `should_swap` is set and it has at least two."""
    return b.transpose(x, (*range(x.rank - 2), -1, -2)) if should_swap and x.rank > 1 else x


def to_channels_first(b: GraphBuilder, x: Tensor) -> Tensor:
    return b.transpose(x, (0, -1, *range(1, x.rank - 1)))


def to_channels_last(b: GraphBuilder, x: Tensor) -> Tensor:
    return b.transpose(x, (0, *range(2, x.rank), 1))


def slice_axis(b: GraphBuilder, x: Tensor, axis: int, start: int | None, end: int | None, step: int = 1) -> Tensor:
    axis = normalize_axis_index(axis, x.rank)
    return b.take(x, axis, np.array(range(x.shape[axis])[start:end:step], int))


def split(b: GraphBuilder, x: Tensor, axis: int, lengths: Sequence[int]) -> list[Tensor]:
    if sum(lengths) != x.shape[axis] or min(lengths) < 0:
        raise ModelError(f"cannot split axis {axis} of {list(x.shape)} into {list(lengths)}")
    return [slice_axis(b, x, axis, int(end - n), int(end)) for n, end in zip(lengths, np.cumsum(lengths), strict=True)]


def tile(b: GraphBuilder, x: Tensor, repeats: Iterable[int]) -> Tensor:
    shape = checked_shape(dim * times for dim, times in zip(x.shape, repeats, strict=True))
    return b.window("take", x, (WindowTaps(at, np.arange(dim)[:, None] % x.shape[at]) for at, dim in enumerate(shape)))


def pad(b: GraphBuilder, x: Tensor, padding: Mapping[int, tuple[int, int]], border: str, fill: float = 0) -> Tensor:
    windows = {
        axis: SlidingWindow(x.shape[axis], 1, before=before, after=after) for axis, (before, after) in padding.items()
    }
    taps = (
        WindowTaps(axis, border_indices(window.positions(), window.length, border)) for axis, window in windows.items()
    )
    return b.window("take", x, taps, fill)


def clip(b: GraphBuilder, x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    x = x if low is None else b.map("max", x, low)
    return x if high is None else b.map("min", x, high)


def affine(b: GraphBuilder, x: Tensor, scale: Operand, shift: Operand) -> Tensor:
    return b.map("add", b.map("mul", x, scale), shift)


def elu(b: GraphBuilder, x: Tensor, alpha: float) -> Tensor:
    return b.map("select", b.map("less", x, 0), affine(b, b.map("exp", x), alpha, -alpha), x)


def gelu(b: GraphBuilder, x: Tensor) -> Tensor:
    return b.map("mul", x, affine(b, b.map("erf", b.map("mul", x, math.sqrt(0.5))), 0.5, 0.5))


def softplus(b: GraphBuilder, x: Tensor) -> Tensor:
    return b.map("add", b.map("relu", x), b.map("log1p", b.map("exp", b.map("neg", b.map("abs", x)))))


def softmax(b: GraphBuilder, x: Tensor, axes: Sequence[int], log: bool = False) -> Tensor:
    shifted = b.map("sub", x, reduce(b, "max", x, axes))
    exponentials = b.map("exp", shifted)
    total = reduce(b, "sum", exponentials, axes)
    return b.map("sub", shifted, b.map("log", total)) if log else b.map("div", exponentials, total)


def sum_of_squares(b: GraphBuilder, x: Tensor, axes: Iterable[int], mode: str = "sum") -> Tensor:
    return reduce(b, mode, b.map("mul", x, x), axes)


def moments(b: GraphBuilder, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Returns the mean and the variance over `axes`."""
    mean = reduce(b, "mean", x, axes)
    return mean, sum_of_squares(b, b.map("sub", x, mean), axes, "mean")


def standardised(b: GraphBuilder, x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    mean, variance = moments(b, x, axes)
    return b.map("div", b.map("sub", x, mean), b.map("sqrt", b.map("add", variance, epsilon)))


def batch_norm(
    b: GraphBuilder, x: Tensor, mean: Tensor, variance: Tensor, scale: Tensor, offset: Tensor, epsilon: float
) -> Tensor:
    factor = b.map("div", scale, b.map("sqrt", b.map("add", variance, epsilon)))
    return affine(b, x, factor, b.map("sub", offset, b.map("mul", mean, factor)))


def local_response_norm(
    b: GraphBuilder, x: Tensor, sizes: Mapping[int, int], alpha: float, beta: float, bias: float
) -> Tensor:
    windows = {axis: SlidingWindow(x.shape[axis], size).with_same_padding() for axis, size in sizes.items()}
    energy = pool(b, "mean", b.map("mul", x, x), windows, "constant")
    return b.map("div", x, b.map("pow", affine(b, energy, alpha, bias), beta))
