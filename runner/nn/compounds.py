"""Operators that both formats have, built from the graph's own."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from runner.nn.builder import GraphBuilder, Operand, checked_shape
from runner.nn.graph import REAL, ModelError, Tensor
from runner.nn.ops import WindowTaps
from runner.nn.windows import Slide, pool_taps, within


def pool(b: GraphBuilder, mode: str, x: Tensor, slides: Mapping[int, Slide], border: str) -> Tensor:
    """`mode` is max, mean or sum."""
    taps = [pool_taps(axis, slide, border, mode) for axis, slide in slides.items()]
    if mode != "max":
        return b.window("sum", x, taps)
    lowest = -math.inf if x.dtype == REAL else np.iinfo(x.dtype).min
    return b.window("max", x, taps, lowest if border == "ignore" else 0)


def reduce(b: GraphBuilder, mode: str, x: Tensor, axes: Iterable[int]) -> Tensor:
    """`mode` is max, min, mean or sum. The axes stay, with length 1."""
    taps = []
    for axis in normalize_axis_tuple(tuple(axes), x.rank):
        indices = np.arange(x.shape[axis])[None]
        weights = {"sum": 1.0, "mean": 1 / max(indices.size, 1)}.get(mode)
        taps.append(WindowTaps(axis, indices, None if weights is None else np.full(indices.shape, weights)))
    return b.window("sum" if mode == "mean" else mode, x, taps)


def squeeze(b: GraphBuilder, x: Tensor, axes: Iterable[int]) -> Tensor:
    gone = normalize_axis_tuple(tuple(axes), x.rank)
    return b.reshape(x, (side for axis, side in enumerate(x.shape) if axis not in gone))


def unsqueeze(b: GraphBuilder, x: Tensor, axes: Sequence[int]) -> Tensor:
    rank, sides = x.rank + len(axes), iter(x.shape)
    new = normalize_axis_tuple(tuple(axes), rank)
    return b.reshape(x, [1 if axis in new else next(sides) for axis in range(rank)])


def turned(b: GraphBuilder, x: Tensor, is_turned: int) -> Tensor:
    """With its last two axes swapped, if it has two."""
    return b.transpose(x, (*range(x.rank - 2), -1, -2)) if is_turned and x.rank > 1 else x


def cut(b: GraphBuilder, x: Tensor, axis: int, start: int | None, end: int | None, step: int = 1) -> Tensor:
    axis = normalize_axis_index(axis, x.rank)
    return b.take(x, axis, np.array(range(x.shape[axis])[start:end:step], int))


def split(b: GraphBuilder, x: Tensor, axis: int, lengths: Sequence[int]) -> list[Tensor]:
    if sum(lengths) != x.shape[axis] or min(lengths) < 0:
        raise ModelError(f"cannot split axis {axis} of {list(x.shape)} into {list(lengths)}")
    return [cut(b, x, axis, int(end - n), int(end)) for n, end in zip(lengths, np.cumsum(lengths), strict=True)]


def gather(b: GraphBuilder, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis = normalize_axis_index(axis, x.rank)
    return b.take(x, axis, np.arange(x.shape[axis])[indices.array])


def tile(b: GraphBuilder, x: Tensor, repeats: Iterable[int]) -> Tensor:
    shape = checked_shape(side * times for side, times in zip(x.shape, repeats, strict=True))
    return b.window(
        "take", x, (WindowTaps(at, np.arange(side)[:, None] % x.shape[at]) for at, side in enumerate(shape))
    )


def pad(b: GraphBuilder, x: Tensor, padding: Mapping[int, tuple[int, int]], border: str, fill: float = 0) -> Tensor:
    slides = {axis: Slide(x.shape[axis], 1, before=before, after=after) for axis, (before, after) in padding.items()}
    taps = (WindowTaps(axis, within(slide.positions(), slide.length, border)) for axis, slide in slides.items())
    return b.window("take", x, taps, fill)


def clip(b: GraphBuilder, x: Tensor, least: Operand | None, most: Operand | None) -> Tensor:
    x = x if least is None else b.map("max", x, least)
    return x if most is None else b.map("min", x, most)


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
    powers = b.map("exp", shifted)
    total = reduce(b, "sum", powers, axes)
    return b.map("sub", shifted, b.map("log", total)) if log else b.map("div", powers, total)


def sum_of_squares(b: GraphBuilder, x: Tensor, axes: Iterable[int], mode: str = "sum") -> Tensor:
    return reduce(b, mode, b.map("mul", x, x), axes)


def moments(b: GraphBuilder, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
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
    slides = {axis: Slide(x.shape[axis], size).same() for axis, size in sizes.items()}
    energy = pool(b, "mean", b.map("mul", x, x), slides, "constant")
    return b.map("div", x, b.map("pow", affine(b, energy, alpha, bias), beta))
