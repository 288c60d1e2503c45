"""ONNX's operators, as functions that add layers to a GraphBuilder.

Each takes a Context, then the node's inputs in order, then the standard's attributes as keywords. Several attributes
became inputs in later opsets. Such a parameter takes either a Tensor or the attribute's value.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from onnx import TensorProto

from runner.nn import compounds, convolution
from runner.nn.builder import GraphBuilder, checked_shape
from runner.nn.functions import BYTE_TYPES
from runner.nn.graph import REAL, ModelError, Tensor
from runner.nn.importers.model import call_operator
from runner.nn.importers.onnx_nodes import Subgraph
from runner.nn.indexing.padding import PaddingBuilder
from runner.nn.ops import ArgReduce, WindowTaps
from runner.nn.quantization import round_interpolated
from runner.nn.windows import SlidingWindow, interpolating_taps, nearest_taps, source_positions
from runner.rounding import ceil_div

OPERATORS: dict[str, Callable[..., Any]] = {}

_TYPES = {
    **dict.fromkeys(("FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE"), REAL),
    **{name: name.lower() for name in ("BOOL", "UINT8", "INT8", "UINT16", "INT16", "UINT32", "INT32", "INT64")},
}
_Ints = list[int] | None
_Option = TypeVar("_Option")


class Context(NamedTuple):
    """What an operator's function needs besides the node's inputs and attributes."""

    b: PaddingBuilder
    opset: int
    outputs: int  # The number of outputs that the node has.
    outputs_of: Callable[[Subgraph], list[Tensor]]  # Adds the layers of a branch, and returns its outputs.


def element_type(code: int) -> str:
    name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else str(code)
    if name not in _TYPES:
        raise ModelError(f"has a tensor of type {name.lower()}, which is not supported")
    return _TYPES[name]


def operator(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Returns a decorator that registers a function in OPERATORS under `names`."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register


def applied(kind: str, c: Context, *inputs: Tensor | None, **attributes: Any) -> Tensor:
    """Applies another operator, and returns its first output."""
    return call_operator(OPERATORS[kind], c, *inputs, **attributes)[0]


def chosen_option(attribute: str, name: str, options: Mapping[str, _Option]) -> _Option:
    """Returns what the value `name` of an attribute stands for. Raises a ModelError that lists the known values."""
    if name not in options:
        raise ModelError(f"has the {attribute} '{name}', and these are supported: {', '.join(options)}")
    return options[name]


def as_list(value: Any) -> list[Any]:
    """Returns the values of a constant input or of a list attribute, or an empty list if it is absent."""
    return value.array.reshape(-1).tolist() if isinstance(value, Tensor) else list(value or ())


def _elementwise(function: str, swapped: bool = False) -> Callable[..., Tensor]:
    return lambda c, *inputs: c.b.map(function, *(inputs[::-1] if swapped else inputs))


def _variadic(function: str) -> Callable[..., Tensor]:
    return lambda c, *inputs: functools.reduce(functools.partial(c.b.map, function), inputs)


def _reduce_operator(reduction: Callable[[GraphBuilder, Tensor, list[int]], Tensor]) -> Callable[..., Tensor]:
    def apply(c: Context, x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        chosen = as_list(axes) or ([] if noop_with_empty_axes else list(range(x.rank)))
        return compounds.squeeze(c.b, reduction(c.b, x, chosen), [] if keepdims else chosen)

    return apply


def _reduction(mode: str) -> Callable[[GraphBuilder, Tensor, list[int]], Tensor]:
    return lambda b, x, axes: compounds.reduce(b, mode, x, axes)


def _arg_reduce(smallest: bool) -> Callable[..., Tensor]:
    def apply(c: Context, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        found = c.b.argmax(x, ArgReduce(normalize_axis_index(axis, x.rank), smallest, bool(select_last_index)))
        return compounds.squeeze(c.b, found, [] if keepdims else [axis])

    return apply


def _softmax(log: bool) -> Callable[..., Tensor]:
    def apply(c: Context, x: Tensor, *, axis: int | None = None) -> Tensor:
        if c.opset >= 13:
            return compounds.softmax(c.b, x, [-1 if axis is None else axis], log)
        return compounds.softmax(c.b, x, range(normalize_axis_index(1 if axis is None else axis, x.rank), x.rank), log)

    return apply


def _hard_sigmoid(c: Context, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return compounds.clip(c.b, compounds.affine(c.b, x, alpha, beta), 0, 1)


_SAME_NAMED = "Add Sub Mul Div Neg Abs Sign Relu PRelu Sigmoid Tanh Erf Exp Log Sqrt Floor Ceil Less Equal"
_SAME_NAMED += " Sin Cos Tan Atan"
_RENAMED = {
    "Round": "rint",
    "LessOrEqual": "less_equal",
    "Where": "select",
    "And": "min",
    "Or": "max",
    "Xor": "not_equal",
}
OPERATORS |= {
    **{name: _elementwise(name.lower()) for name in _SAME_NAMED.split()},
    **{name: _elementwise(function) for name, function in _RENAMED.items()},
    "Greater": _elementwise("less", swapped=True),
    "GreaterOrEqual": _elementwise("less_equal", swapped=True),
    "Not": lambda c, x: c.b.map("equal", x, 0),
    "IsNaN": lambda c, x: c.b.map("not_equal", x, x),
    "Affine": lambda c, x, *, alpha=1.0, beta=0.0: compounds.affine(c.b, x, alpha, beta),
    "Sum": _variadic("add"),
    "Min": _variadic("min"),
    "Max": _variadic("max"),
    "Mean": lambda c, *inputs: c.b.map("div", _variadic("add")(c, *inputs), len(inputs)),
    "Reciprocal": lambda c, x: c.b.map("div", 1, x),
    "LeakyRelu": lambda c, x, *, alpha=0.01: c.b.map("prelu", x, alpha),
    "Clip": lambda c, x, min=None, max=None: compounds.clip(c.b, x, min, max),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda c, x: c.b.map("mul", x, _hard_sigmoid(c, x, alpha=1 / 6)),
    "Elu": lambda c, x, *, alpha=1.0: compounds.elu(c.b, x, alpha),
    "Selu": lambda c, x, *, alpha=1.6732632, gamma=1.050701: c.b.map("mul", compounds.elu(c.b, x, alpha), gamma),
    "Softsign": lambda c, x: c.b.map("div", x, c.b.map("add", c.b.map("abs", x), 1)),
    "ThresholdedRelu": lambda c, x, *, alpha=1.0: c.b.map("select", c.b.map("less_equal", x, alpha), 0, x),
    "Softplus": lambda c, x: compounds.softplus(c.b, x),
    "Mish": lambda c, x: c.b.map("mul", x, c.b.map("tanh", compounds.softplus(c.b, x))),
    "Swish": lambda c, x, *, alpha=1.0: c.b.map("mul", x, c.b.map("sigmoid", c.b.map("mul", x, alpha))),
    "Softmax": _softmax(log=False),
    "LogSoftmax": _softmax(log=True),
    "ArgMax": _arg_reduce(smallest=False),
    "ArgMin": _arg_reduce(smallest=True),
    **{f"Reduce{mode.title()}": _reduce_operator(_reduction(mode)) for mode in ("sum", "mean", "max", "min")},
    "ReduceProd": _reduce_operator(compounds.product),
    "ReduceSumSquare": _reduce_operator(compounds.sum_of_squares),
    "ReduceL1": _reduce_operator(lambda b, x, axes: compounds.reduce(b, "sum", b.map("abs", x), axes)),
    "ReduceL2": _reduce_operator(lambda b, x, axes: b.map("sqrt", compounds.sum_of_squares(b, x, axes))),
    "GlobalAveragePool": lambda c, x: compounds.reduce(c.b, "mean", x, range(2, x.rank)),
    "GlobalMaxPool": lambda c, x: compounds.reduce(c.b, "max", x, range(2, x.rank)),
    "MatMul": lambda c, left, right: convolution.matmul(c.b, left, right),
    "Identity": lambda c, x: x,
    "Cast": lambda c, x, *, to, saturate=1, round_mode="": c.b.cast(x, element_type(to)),
    "Shape": lambda c, x, *, start=0, end=None: Tensor.constant(np.array(x.shape[start:end], np.int64)),
    "Size": lambda c, x: Tensor.constant(np.int64(x.size)),
    "Concat": lambda c, *parts, axis: c.b.concat(parts, axis),
    "Transpose": lambda c, x, *, perm=None: c.b.transpose(x, perm or range(x.rank)[::-1]),
    "Flatten": lambda c, x, *, axis=1: c.b.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))),
    "Unsqueeze": lambda c, x, axes: compounds.unsqueeze(c.b, x, as_list(axes)),
    "Tile": lambda c, x, repeats: compounds.tile(c.b, x, as_list(repeats)),
}


@operator("Constant")
def _constant(c: Context, **attributes: Any) -> Tensor:
    (value,) = attributes.values()
    return value if isinstance(value, Tensor) else Tensor.constant(value)


@operator("CastLike")
def _cast_like(c: Context, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "") -> Tensor:
    if like.is_4_bit:
        raise ModelError("has a tensor of type int4 or uint4 as its result, which is not supported")
    return c.b.cast(x, like.dtype)


@operator("ConstantOfShape")
def _constant_of_shape(c: Context, shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    return Tensor.constant(np.full(checked_shape(as_list(shape)), value.array.reshape(()) if value else np.float32(0)))


@operator("Range")
def _range(c: Context, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, end, step = (each.array.item() for each in (start, limit, delta))
    (count,) = checked_shape([max(math.ceil((end - first) / step), 0)])
    return Tensor.constant((first + np.arange(count) * step).astype(start.dtype))


@operator("Mod")
def _mod(c: Context, x: Tensor, y: Tensor, *, fmod: int = 0) -> Tensor:
    left = compounds.remainder(c.b, x, y)
    return left if fmod else c.b.map("remainder_like_divisor", left, y)


@operator("IsInf")
def _is_infinite(c: Context, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    # Nothing equals NaN.
    low, high = -math.inf if detect_negative else math.nan, math.inf if detect_positive else math.nan
    return c.b.map("max", c.b.map("equal", x, low), c.b.map("equal", x, high))


@operator("Pow")
def _pow(c: Context, base: Tensor, exponent: Tensor) -> Tensor:
    b, power = c.b, c.b.map("pow", base, exponent)
    if power.dtype == base.dtype:
        return power
    # float32 may give slightly less than an exact integer power, which the cast would truncate to the integer below.
    whole = b.map("rint", power)
    is_whole = b.map("less_equal", b.map("abs", b.map("sub", power, whole)), b.map("mul", b.map("abs", power), 2**-21))
    return b.cast(b.map("select", is_whole, whole, power), base.dtype)


@operator("Gelu")
def _gelu(c: Context, x: Tensor, *, approximate: str = "none") -> Tensor:
    uses_tanh = chosen_option("approximation", approximate, {"none": False, "tanh": True})
    if not uses_tanh:
        return compounds.gelu(c.b, x)
    gain = math.sqrt(2 / math.pi)
    inner = c.b.map("mul", x, compounds.affine(c.b, c.b.map("mul", x, x), 0.044715 * gain, gain))
    return c.b.map("mul", x, compounds.affine(c.b, c.b.map("tanh", inner), 0.5, 0.5))


@operator("Dropout")
def _dropout(
    c: Context, x: Tensor, ratio: Any = None, training: Tensor | None = None, *, seed: int = 0
) -> list[Tensor]:
    if training and training.array.any() and (ratio is None or ratio.array.any()):
        raise ModelError("is in training mode")
    return [x, Tensor.constant(np.broadcast_to(True, x.shape))]


def _checked_auto_pad(auto_pad: str) -> str:
    """Returns the value of `auto_pad`. An empty one means NOTSET, as it does to onnxruntime."""
    known = ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
    return chosen_option("auto_pad", auto_pad or "NOTSET", {name: name for name in known})


def sliding_windows(
    lengths: Any, sizes: Any, auto_pad: str, strides: _Ints, dilations: _Ints, pads: _Ints, ceil: bool = False
) -> list[SlidingWindow]:
    spatial_rank = len(lengths)
    auto_pad = _checked_auto_pad(auto_pad)
    pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * spatial_rank
    ones = [1] * spatial_rank
    columns = lengths, sizes, strides or ones, dilations or ones, pads[:spatial_rank], pads[spatial_rank:]
    windows = [SlidingWindow(*row)._replace(ceil=ceil) for row in zip(*columns, strict=True)]
    if auto_pad.startswith("SAME"):
        return [window.with_same_padding(auto_pad == "SAME_LOWER") for window in windows]
    return windows


@operator("Conv")
def _conv(
    c: Context,
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: _Ints = None,
    group: int = 1,
    kernel_shape: _Ints = None,
    pads: _Ints = None,
    strides: _Ints = None,
) -> Tensor:
    windows = sliding_windows(x.shape[2:], filters.shape[2:], auto_pad, strides, dilations, pads)
    return convolution.with_bias(c.b, convolution.conv(c.b, x, filters, windows, group), bias)


@operator("ConvTranspose")
def _conv_transpose(
    c: Context,
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: _Ints = None,
    group: int = 1,
    kernel_shape: _Ints = None,
    output_padding: _Ints = None,
    output_shape: _Ints = None,
    pads: _Ints = None,
    strides: _Ints = None,
) -> Tensor:
    windows, spatial_rank, auto_pad = [], x.rank - 2, _checked_auto_pad(auto_pad)
    declared = sliding_windows(x.shape[2:], filters.shape[2:], "NOTSET", strides, dilations, pads)
    for at, window in enumerate(declared):
        full_length = (window.length - 1) * window.stride + window.span + (output_padding[at] if output_padding else 0)
        length, before = full_length - window.before - window.after, window.before
        if output_shape or auto_pad.startswith("SAME"):
            length = (
                output_shape[at - spatial_rank] if output_shape else min(window.length * window.stride, full_length)
            )
            before = (max(full_length - length, 0) + (auto_pad != "SAME_UPPER")) // 2
        windows.append(window._replace(length=length, before=before))
    return convolution.with_bias(c.b, convolution.deconv(c.b, x, filters, windows, group), bias)


def _pool_operator(mode: str) -> Callable[..., Tensor]:
    def apply(
        c: Context,
        x: Tensor,
        *,
        kernel_shape: list[int],
        auto_pad: str = "NOTSET",
        ceil_mode: int = 0,
        count_include_pad: int = 0,
        dilations: _Ints = None,
        pads: _Ints = None,
        storage_order: int = 0,
        strides: _Ints = None,
    ) -> Tensor:
        windows = sliding_windows(x.shape[2:], kernel_shape, auto_pad, strides, dilations, pads, bool(ceil_mode))
        return compounds.pool(c.b, mode, x, dict(enumerate(windows, 2)), "constant" if count_include_pad else "ignore")

    return apply


OPERATORS |= {"MaxPool": _pool_operator("max"), "AveragePool": _pool_operator("mean")}


@operator("Gemm")
def _gemm(
    c: Context,
    left: Tensor,
    right: Tensor,
    bias: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    result = convolution.matmul(
        c.b, compounds.swap_last_axes(c.b, left, transA), compounds.swap_last_axes(c.b, right, transB)
    )
    result = result if alpha == 1 else c.b.map("mul", result, alpha)
    return c.b.map("add", result, c.b.map("mul", bias, beta)) if bias and beta else result


def _per_channel(c: Context, x: Tensor, *values: Tensor) -> list[Tensor]:
    """Reshapes each of `values` to broadcast along the channel axis of `x`."""
    return [c.b.reshape(each, each.shape + (1,) * (x.rank - 1 - each.rank)) for each in values]


@operator("BatchNormalization")
def _batch_normalization(
    c: Context,
    x: Tensor,
    *values: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0,
    spatial: int = 1,
    training_mode: int = 0,
) -> Tensor:
    if training_mode or c.outputs > 1:
        raise ModelError("is in training mode")
    scale, offset, mean, variance = _per_channel(c, x, *values)
    return compounds.batch_norm(c.b, x, mean, variance, scale, offset, epsilon)


@operator("InstanceNormalization")
def _instance_normalization(c: Context, x: Tensor, scale: Tensor, offset: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return compounds.affine(
        c.b, compounds.standardised(c.b, x, range(2, x.rank), epsilon), *_per_channel(c, x, scale, offset)
    )


@operator("GroupNormalization")
def _group_normalization(
    c: Context, x: Tensor, scale: Tensor, offset: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    grouped = c.b.reshape(x, (x.shape[0], num_groups, -1, *x.shape[2:]))
    grouped = compounds.standardised(c.b, grouped, range(2, grouped.rank), epsilon)
    factors = (c.b.reshape(each, (num_groups, -1, *[1] * (x.rank - 2))) for each in (scale, offset))
    return c.b.reshape(compounds.affine(c.b, grouped, *factors), x.shape)


@operator("LayerNormalization")
def _layer_normalization(
    c: Context,
    x: Tensor,
    scale: Tensor,
    offset: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    axes = range(normalize_axis_index(axis, x.rank), x.rank)
    mean, variance = compounds.moments(c.b, x, axes)
    inverse = c.b.map("div", 1, c.b.map("sqrt", c.b.map("add", variance, epsilon)))
    standard = c.b.map("mul", c.b.map("sub", x, mean), inverse)
    return [compounds.affine(c.b, standard, scale, offset or 0), mean, inverse]


@operator("RMSNormalization", "SimplifiedLayerNormalization")
def _rms_normalization(
    c: Context, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    energy = compounds.sum_of_squares(c.b, x, range(normalize_axis_index(axis, x.rank), x.rank), "mean")
    inverse = c.b.map("div", 1, c.b.map("sqrt", c.b.map("add", energy, epsilon)))
    return [c.b.map("mul", c.b.map("mul", x, inverse), scale), inverse]


@operator("LpNormalization")
def _lp_normalization(c: Context, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    norm = OPERATORS[chosen_option("p", str(p), {"1": "ReduceL1", "2": "ReduceL2"})](c, x, [axis])
    return c.b.map("select", c.b.map("equal", norm, 0), 0, c.b.map("div", x, norm))


@operator("ImageScaler")
def _image_scaler(c: Context, x: Tensor, *, scale: float = 1, bias: list[float] | None = None) -> Tensor:
    return compounds.affine(c.b, x, scale, *_per_channel(c, x, Tensor.constant(bias or [0.0])))


@operator("LRN")
def _lrn(c: Context, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> Tensor:
    return compounds.local_response_norm(c.b, x, {1: size}, alpha, beta, bias)


@operator("Reshape")
def _reshape(c: Context, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    return c.b.reshape(x, (dim if dim or allowzero else x.shape[at] for at, dim in enumerate(as_list(shape))))


@operator("Squeeze")
def _squeeze(c: Context, x: Tensor, axes: Any = None) -> Tensor:
    return compounds.squeeze(c.b, x, as_list(axes) or [at for at, dim in enumerate(x.shape) if dim == 1])


@operator("Expand")
def _expand(c: Context, x: Tensor, shape: Tensor) -> Tensor:
    dims = np.broadcast_shapes(x.shape, checked_shape(as_list(shape)))
    x = c.b.with_rank(x, len(dims))
    return compounds.tile(c.b, x, (dim if length == 1 else 1 for dim, length in zip(dims, x.shape, strict=True)))


@operator("Split")
def _split(c: Context, x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int = 0) -> list[Tensor]:
    length = x.shape[axis]
    part = ceil_div(length, c.outputs)
    return compounds.split(c.b, x, axis, as_list(split) or [part] * (c.outputs - 1) + [length - part * (c.outputs - 1)])


@operator("Slice")
def _slice(c: Context, x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    count = len(as_list(starts))
    for axis, start, end, step in zip(
        as_list(axes) or range(count), as_list(starts), as_list(ends), as_list(steps) or [1] * count, strict=True
    ):
        # Going backwards, a start before the beginning is the first sample, where Python would give nothing.
        x = compounds.slice_axis(c.b, x, axis, max(start, -x.shape[axis]), end, step)
    return x


@operator("Crop")
def _crop(c: Context, x: Tensor, *, border: list[int], scale: _Ints = None) -> Tensor:
    (left, top, right, bottom), (_, _, height, width) = border, x.shape
    ends = (top + scale[0], left + scale[1]) if scale else (height - bottom, width - right)
    for axis, start, end in zip((2, 3), (top, left), ends, strict=True):
        if not 0 <= start < end <= x.shape[axis]:
            raise ModelError(f"cannot keep the samples from {start} to {end} of {x.shape[axis]}")
        x = compounds.slice_axis(c.b, x, axis, start, end)
    return x


@operator("Pad")
def _pad(c: Context, x: Tensor, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant") -> Tensor:
    amounts, chosen = as_list(pads), [normalize_axis_index(at, x.rank) for at in as_list(axes) or range(x.rank)]
    padding = dict(zip(chosen, zip(amounts[: len(chosen)], amounts[len(chosen) :], strict=True), strict=True))
    if mode != "constant":  # Negative padding crops first, so that the cropped samples are not reflected or wrapped.
        for axis, (before, after) in padding.items():
            x = compounds.slice_axis(c.b, x, axis, max(-before, 0), after if after < 0 else None)
            padding[axis] = max(before, 0), max(after, 0)
    return compounds.pad(c.b, x, padding, mode, (as_list(value) or [0])[0] if isinstance(value, Tensor) else value or 0)


@operator("DepthToSpace")
def _depth_to_space(c: Context, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    n, _, height, width = x.shape
    layouts = {
        "DCR": ((blocksize, blocksize, -1), (0, 3, 4, 1, 5, 2)),
        "CRD": ((-1, blocksize, blocksize), (0, 1, 4, 2, 5, 3)),
    }
    channels, order = chosen_option("mode", mode, layouts)
    blocks = c.b.transpose(c.b.reshape(x, (n, *channels, height, width)), order)
    return c.b.reshape(blocks, (n, -1, height * blocksize, width * blocksize))


@operator("SpaceToDepth")
def _space_to_depth(c: Context, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    n, channels, height, width = x.shape[:2] + tuple(dim // blocksize for dim in x.shape[2:])
    blocks = c.b.reshape(x, (n, channels, height, blocksize, width, blocksize))
    order = chosen_option("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    return c.b.reshape(c.b.transpose(blocks, order), (n, -1, height, width))


@operator("Upsample")
def _upsample(c: Context, x: Tensor, scales: Any, *, mode: str = "nearest") -> Tensor:
    rounding = "floor" if min(as_list(scales)) >= 1 else "ceil"
    mode = mode.removeprefix("bi")
    return _resize(c, x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=rounding)


@operator("Resize")
def _resize_of_any_opset(c: Context, *inputs: Any, **attributes: Any) -> Tensor:
    return (_resize if c.opset >= 11 else _upsample)(c, *inputs, **attributes)


def _resize(
    c: Context,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Any = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: _Ints = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    chosen = [normalize_axis_index(axis, x.rank) for axis in axes or range(x.rank)]
    lengths = np.array([x.shape[axis] for axis in chosen])
    if counts := as_list(sizes):
        ratios = counts / lengths
        policies = {"stretch": None, "not_larger": min, "not_smaller": max}
        if common_ratio := chosen_option("keep_aspect_ratio_policy", keep_aspect_ratio_policy, policies):
            ratios[:] = common_ratio(ratios)
            counts = np.floor(ratios * lengths + 0.5).astype(int).tolist()
    else:
        ratios = np.array(as_list(scales), np.float32)
        counts = np.floor(ratios * lengths.astype(np.float32)).astype(int).tolist()
    is_cropping = coordinate_transformation_mode == "tf_crop_and_resize"
    bounds = np.reshape(as_list(roi) if is_cropping else [0] * len(chosen) + [1] * len(chosen), (2, -1)).T
    taps = []
    for axis, length, count, ratio, bound in zip(chosen, lengths, counts, ratios, bounds, strict=True):
        if ratio == 1 and tuple(bound) == (0, 1):
            continue
        positions = source_positions(length, count, ratio, coordinate_transformation_mode, tuple(bound))
        if mode == "nearest":
            found = nearest_taps(axis, positions, length, nearest_mode)
        else:
            cubic = chosen_option("mode", mode, {"nearest": None, "linear": None, "cubic": cubic_coeff_a})
            filter_scale = max(1 / ratio, 1) if antialias else 1
            border = "ignore" if exclude_outside else "edge"
            found = interpolating_taps(axis, positions, length, border, cubic, filter_scale)
        is_outside = ((positions < 0) | (positions > length - 1))[:, None] & is_cropping
        taps.append(WindowTaps(axis, np.where(is_outside, -1, found.indices), found.weights))
    fill = extrapolation_value if is_cropping else 0
    if mode == "nearest" or x.dtype not in BYTE_TYPES:
        return c.b.window("take" if mode == "nearest" else "sum", x, taps, fill)
    resized = c.b.window("sum", c.b.cast(x, REAL), taps, fill)
    # onnxruntime truncates in a plain linear resize, where the standard's reference rounds.
    return round_interpolated(c.b, resized, x.dtype, toward_zero=mode == "linear" and not antialias)
