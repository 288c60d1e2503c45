"""NNEF's operations, as functions that add layers to a GraphBuilder.

Each takes the builder, then the operation's tensors in order, then the standard's attributes as keywords.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runner.nn import compounds, convolution
from runner.nn.builder import GraphBuilder, checked_shape
from runner.nn.graph import REAL, ModelError, Tensor
from runner.nn.indexing import compounds as indexing
from runner.nn.ops import ArgReduce, WindowTaps
from runner.nn.windows import SlidingWindow, interpolating_taps, source_positions

TYPES = {"scalar": REAL, "integer": "int32", "logical": "bool"}
_Padding = list[tuple[int, int]]


def _aligned(b: GraphBuilder, *tensors: Tensor) -> list[Tensor]:
    """Pads the shapes with trailing 1s to one rank: NNEF broadcasts from the first axis, and NumPy from the last."""
    rank = max(each.rank for each in tensors)
    return [b.reshape(each, each.shape + (1,) * (rank - each.rank)) for each in tensors]


def _elementwise(function: str, swapped: bool = False) -> Callable[..., Tensor]:
    return lambda b, *inputs: b.map(function, *_aligned(b, *(inputs[::-1] if swapped else inputs)))


def _sliding_windows(
    lengths: Sequence[int], sizes: Sequence[int], padding: _Padding, stride: Any, dilation: Any
) -> list[SlidingWindow]:
    ones = [1] * len(lengths)
    windows = [SlidingWindow(*row) for row in zip(lengths, sizes, stride or ones, dilation or ones, strict=True)]
    if not padding:
        return [window.with_same_padding() for window in windows]
    return [window._replace(before=ends[0], after=ends[1]) for window, ends in zip(windows, padding, strict=True)]


def _conv(
    b: GraphBuilder, x: Tensor, filters: Tensor, bias: Tensor | None, *, border: str, groups: int, **geometry: Any
) -> Tensor:
    windows = _sliding_windows(x.shape[2:], filters.shape[2:], **geometry)
    if border not in ("constant", "ignore"):
        x = compounds.pad(b, x, {axis: (s.before, s.after) for axis, s in enumerate(windows, 2)}, border)
        windows = [s._replace(length=length, before=0, after=0) for length, s in zip(x.shape[2:], windows, strict=True)]
    return convolution.with_bias(b, convolution.conv(b, x, filters, windows, groups or x.shape[1]), bias)


def _deconv(
    b: GraphBuilder,
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    *,
    border: str,
    groups: int,
    output_shape: Any,
    **geometry: Any,
) -> Tensor:
    if border not in ("constant", "ignore"):
        raise ModelError(f"is supported with the border 'constant', not '{border}'")
    lengths = output_shape[2:] or [
        (s.length - 1) * s.stride + s.span - s.before - s.after if geometry["padding"] else s.length * s.stride
        for s in _sliding_windows(x.shape[2:], filters.shape[2:], **geometry)
    ]
    windows = _sliding_windows(lengths, filters.shape[2:], **geometry)
    return convolution.with_bias(
        b, convolution.deconv(b, x, filters, windows, groups or (output_shape or x.shape)[1]), bias
    )


def _pointwise_attributes(groups: int) -> dict[str, Any]:
    return {"border": "constant", "groups": groups, "padding": [], "stride": [], "dilation": []}


def _separable_conv(
    b: GraphBuilder, x: Tensor, planes: Tensor, points: Tensor, bias: Tensor, *, groups: int, **rest: Any
) -> Tensor:
    return _conv(b, _conv(b, x, planes, None, groups=0, **rest), points, bias, **_pointwise_attributes(groups))


def _separable_deconv(
    b: GraphBuilder, x: Tensor, planes: Tensor, points: Tensor, bias: Tensor, *, groups: int, **rest: Any
) -> Tensor:
    return _deconv(
        b, _deconv(b, x, points, None, output_shape=[], **_pointwise_attributes(groups)), planes, bias, groups=0, **rest
    )


def _pool(mode: str, b: GraphBuilder, x: Tensor, *, size: list[int], border: str, **geometry: Any) -> Tensor:
    return compounds.pool(b, mode, x, dict(enumerate(_sliding_windows(x.shape, size, **geometry))), border)


def _downsample(b: GraphBuilder, x: Tensor, sizes: list[int], factor: list[int]) -> Tensor:
    rows = enumerate(zip(x.shape[2:], sizes, factor, strict=True), 2)
    return compounds.pool(b, "mean", x, {axis: SlidingWindow(*row) for axis, row in rows}, "constant")


def _nearest_upsample(b: GraphBuilder, x: Tensor, *, factor: list[int]) -> Tensor:
    counts = checked_shape(np.multiply(x.shape[2:], factor))
    return b.window("take", x, (WindowTaps(at + 2, np.arange(n)[:, None] // factor[at]) for at, n in enumerate(counts)))


def _multilinear_upsample(b: GraphBuilder, x: Tensor, *, factor: list[int], method: str, border: str) -> Tensor:
    mapping = {"symmetric": "half_pixel", "asymmetric": "asymmetric", "aligned": "align_corners"}[method]
    taps = (
        interpolating_taps(axis, source_positions(length, length * n, n, mapping), length, border)
        for axis, (length, n) in enumerate(zip(x.shape[2:], factor, strict=True), 2)
    )
    return b.window("sum", x, taps)


def _arg_reduce(smallest: bool, b: GraphBuilder, x: Tensor, *, axes: list[int]) -> Tensor:
    """Applies argmax or argmin. Over several axes, the result is an index into those axes flattened."""
    kept = [axis for axis in range(x.rank) if axis not in axes]
    flat = b.reshape(b.transpose(x, kept + sorted(axes)), (*(x.shape[axis] for axis in kept), -1))
    found = b.argmax(flat, ArgReduce(len(kept), smallest), TYPES["integer"])
    return b.reshape(found, (1 if axis in axes else dim for axis, dim in enumerate(x.shape)))


def _matmul(b: GraphBuilder, left: Tensor, right: Tensor, *, transposeA: bool, transposeB: bool) -> Tensor:
    return convolution.matmul(
        b, compounds.swap_last_axes(b, left, transposeA), compounds.swap_last_axes(b, right, transposeB)
    )


def _linear(b: GraphBuilder, x: Tensor, filters: Tensor, bias: Tensor) -> Tensor:
    return _elementwise("add")(b, _matmul(b, x, filters, transposeA=False, transposeB=True), bias)


def _reshape(b: GraphBuilder, x: Tensor, *, shape: list[int], axis_start: int, axis_count: int) -> Tensor:
    end = x.rank if axis_count == -1 else axis_start + axis_count
    dims = (dim or x.shape[axis] for axis, dim in enumerate(shape, axis_start))
    return b.reshape(x, (*x.shape[:axis_start], *dims, *x.shape[end:]))


def _slice(
    b: GraphBuilder, x: Tensor, *, axes: list[int], begin: list[int], end: list[int], stride: list[int]
) -> Tensor:
    zero_is_the_end = set(stride) <= {1}
    for axis, first, last, step in zip(axes, begin, end, stride or [1] * len(axes), strict=True):
        x = compounds.slice_axis(b, x, axis, first, None if zero_is_the_end and not last else last, step)
    return x


def _split(b: GraphBuilder, x: Tensor, *, axis: int, ratios: list[int]) -> list[Tensor]:
    return compounds.split(b, x, axis, [x.shape[axis] // sum(ratios) * ratio for ratio in ratios])


def _constant(b: GraphBuilder, *, shape: list[int], value: list[Any], dtype: str) -> Tensor:
    values = np.array(value, dtype)
    return Tensor.constant(values.reshape(shape) if values.size > 1 else np.full(checked_shape(shape), values[0]))


def _normalised(b: GraphBuilder, x: Tensor, norm: Tensor, bias: float, epsilon: float) -> Tensor:
    return b.map("div", x, b.map("max", b.map("add", norm, bias), epsilon))


def _batch_normalization(b: GraphBuilder, *inputs: Tensor, epsilon: float) -> Tensor:
    x, mean, variance, offset, scale = _aligned(b, *inputs)
    return compounds.batch_norm(b, x, mean, variance, scale, offset, epsilon)


_SAME_NAMED = (
    "copy add sub mul div pow min max neg abs sign relu prelu sigmoid tanh exp log sqrt sin cos floor ceil select"
)
_RENAMED = {"lt": "less", "le": "less_equal", "eq": "equal", "ne": "not_equal", "and": "min", "or": "max"}
OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(name) for name in _SAME_NAMED.split()},
    **{name: _elementwise(function) for name, function in _RENAMED.items()},
    "gt": _elementwise("less", swapped=True),
    "ge": _elementwise("less_equal", swapped=True),
    "not": lambda b, x: b.map("equal", x, 0),
    "rcp": lambda b, x: b.map("div", 1, x),
    "sqr": lambda b, x: b.map("mul", x, x),
    "rsqr": lambda b, x: b.map("div", 1, b.map("mul", x, x)),
    "rsqrt": lambda b, x: b.map("div", 1, b.map("sqrt", x)),
    "log2": lambda b, x: b.map("div", b.map("log", x), math.log(2)),
    "round": lambda b, x: b.map("floor", b.map("add", x, 0.5)),
    "clamp": lambda b, x, low, high: _elementwise("max")(b, _elementwise("min")(b, x, high), low),
    "leaky_relu": lambda b, x, *, alpha: b.map("prelu", x, alpha),
    "elu": compounds.elu,
    "selu": lambda b, x, **constants: b.map("mul", compounds.elu(b, x, constants["alpha"]), constants["lambda"]),
    "silu": lambda b, x: b.map("mul", x, b.map("sigmoid", x)),
    "gelu": compounds.gelu,
    "softplus": compounds.softplus,
    "softmax": compounds.softmax,
    "add_n": lambda b, terms: functools.reduce(functools.partial(_elementwise("add"), b), terms),
    "copy_n": lambda b, x, *, times: [x] * times,
    "cast": lambda b, x, *, dtype: b.cast(x, dtype),
    "constant": _constant,
    "conv": _conv,
    "deconv": _deconv,
    "separable_conv": _separable_conv,
    "separable_deconv": _separable_deconv,
    "linear": _linear,
    "matmul": _matmul,
    "max_pool": functools.partial(_pool, "max"),
    "avg_pool": functools.partial(_pool, "mean"),
    "rms_pool": lambda b, x, **geometry: b.map("sqrt", _pool("mean", b, b.map("mul", x, x), **geometry)),
    "box": lambda b, x, *, normalize, **geometry: _pool("mean" if normalize else "sum", b, x, **geometry),
    "nearest_downsample": lambda b, x, *, factor: _downsample(b, x, [1] * len(factor), factor),
    "area_downsample": lambda b, x, *, factor: _downsample(b, x, factor, factor),
    "nearest_upsample": _nearest_upsample,
    "multilinear_upsample": _multilinear_upsample,
    "sum_reduce": lambda b, x, *, axes, normalize: compounds.reduce(b, "mean" if normalize else "sum", x, axes),
    "mean_reduce": lambda b, x, *, axes: compounds.reduce(b, "mean", x, axes),
    "max_reduce": lambda b, x, *, axes: compounds.reduce(b, "max", x, axes),
    "min_reduce": lambda b, x, *, axes: compounds.reduce(b, "min", x, axes),
    "argmax_reduce": functools.partial(_arg_reduce, False),
    "argmin_reduce": functools.partial(_arg_reduce, True),
    "moments": compounds.moments,
    "batch_normalization": _batch_normalization,
    "local_response_normalization": lambda b, x, *, size, **constants: compounds.local_response_norm(
        b, x, dict(enumerate(size)), **constants
    ),
    "l1_normalization": lambda b, x, *, axes, **constants: _normalised(
        b, x, compounds.reduce(b, "sum", b.map("abs", x), axes), **constants
    ),
    "l2_normalization": lambda b, x, *, axes, **constants: _normalised(
        b, x, b.map("sqrt", compounds.sum_of_squares(b, x, axes)), **constants
    ),
    "reshape": _reshape,
    "squeeze": compounds.squeeze,
    "unsqueeze": compounds.unsqueeze,
    "transpose": lambda b, x, *, axes: b.transpose(x, (*axes, *range(len(axes), x.rank))),
    "concat": lambda b, parts, *, axis: b.concat(parts, axis),
    "stack": lambda b, parts, *, axis: b.concat([compounds.unsqueeze(b, part, [axis]) for part in parts], axis),
    "unstack": lambda b, x, *, axis: [b.take(x, axis, np.array(at)) for at in range(x.shape[axis])],
    "split": _split,
    "slice": _slice,
    "pad": lambda b, x, *, padding, border, value: compounds.pad(b, x, dict(enumerate(padding)), border, value),
    "tile": compounds.tile,
    "gather": indexing.gather,
}
