"""The quantised operators of ONNX and of onnxruntime.

Each is imported as it is defined: it dequantises its inputs, applies the float operator, and quantises the result.
"""

import functools
import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np

from runner.frames.spec import Array
from runner.nn import compounds, convolution
from runner.nn.graph import REAL, ModelError, Tensor
from runner.nn.importers.model import call_operator
from runner.nn.importers.onnx_operators import OPERATORS, Context, applied, element_type, operator, sliding_windows
from runner.nn.importers.onnx_padded import operator_for
from runner.nn.quantization import PRODUCT_SCALE, dequantize, quantize, quantize_dynamically

_ORT = "com.microsoft."


def _with_omitted(inputs: tuple[Any, ...], count: int) -> list[Any]:
    """Returns the inputs, with None for optional ones that the node leaves off the end."""
    return [*inputs, *[None] * (count - len(inputs))]


@operator("QuantizeLinear", _ORT + "QuantizeLinear")
def _quantize_linear(
    c: Context,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = element_type(output_dtype) if output_dtype and not zero else "uint8"
    return quantize(c.b, x, scale, zero, axis, block_size, dtype)


@operator("DequantizeLinear", _ORT + "DequantizeLinear")
def _dequantize_linear(
    c: Context,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    return dequantize(c.b, x, scale, zero, axis, block_size)


@operator("DynamicQuantizeLinear")
def _dynamic_quantize_linear(c: Context, x: Tensor) -> list[Tensor]:
    return quantize_dynamically(c.b, x)


def _in_either_layout(c: Context, x: Tensor, channels_last: int, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies a function that takes channels first."""
    if not channels_last:
        return function(x)
    return compounds.to_channels_last(c.b, function(compounds.to_channels_first(c.b, x)))


@operator(_ORT + "NhwcMaxPool")
def _channels_last_max_pool(c: Context, x: Tensor, **attributes: Any) -> Tensor:
    return _in_either_layout(c, x, True, lambda planes: applied("MaxPool", c, planes, **attributes))


def _sum_bias(c: Context, bias: Tensor | None, x_scale: Tensor, w_scale: Tensor) -> Tensor | None:
    """Returns a bias that is stored in the units of a product's sums, as floats."""
    return bias and c.b.map("mul", bias, c.b.reshape(c.b.map("mul", x_scale, w_scale), (-1,)))


@operator("QLinearConv", _ORT + "QLinearConv")
def _qlinear_conv(c: Context, *inputs: Any, channels_last: int = 0, **attributes: Any) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias = _with_omitted(inputs, 9)
    filters, bias = dequantize(c.b, w, w_scale, w_zero, 0), _sum_bias(c, bias, x_scale, w_scale)

    def convolved(x: Tensor) -> Tensor:
        result = applied("Conv", c, dequantize(c.b, x, x_scale, x_zero), filters, bias, **attributes)
        return quantize(c.b, result, scale, zero)

    return _in_either_layout(c, x, channels_last, convolved)


def _product(c: Context, left: tuple[Any, Any, Any], right: tuple[Any, Any, Any], bias: Tensor | None = None) -> Tensor:
    """Multiplies two matrices, each with its scales and zero points: by row on the left, by column on the right."""
    result = convolution.matmul(c.b, dequantize(c.b, *left, axis=-2), dequantize(c.b, *right, axis=-1))
    return c.b.map("add", result, bias) if bias else result


@operator("QLinearMatMul")
def _qlinear_matmul(c: Context, *inputs: Any) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    return quantize(c.b, _product(c, (a, a_scale, a_zero), (b, b_scale, b_zero)), scale, zero, -2)


@operator(_ORT + "QGemm")
def _qgemm(c: Context, *inputs: Any, alpha: float = 1, transA: int = 0, transB: int = 0) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = _with_omitted(inputs, 9)
    left, right = dequantize(c.b, a, a_scale, a_zero), dequantize(c.b, b, b_scale, b_zero, 0 if transB else 1)
    bias = _sum_bias(c, bias, a_scale, b_scale)
    result = applied("Gemm", c, left, right, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return quantize(c.b, result, scale, zero, dtype=a.dtype) if scale else result


def _as_sums(c: Context, product: Tensor) -> Tensor:
    """Returns the int32 sums of a product whose factors were both scaled by PRODUCT_SCALE."""
    return c.b.cast(c.b.map("rint", c.b.map("mul", product, PRODUCT_SCALE**-2)), "int32")


@operator("ConvInteger")
def _conv_integer(
    c: Context, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **attributes: Any
) -> Tensor:
    scale = Tensor.constant(PRODUCT_SCALE)
    factors = dequantize(c.b, x, scale, x_zero), dequantize(c.b, w, scale, w_zero, 0)
    return _as_sums(c, applied("Conv", c, *factors, **attributes))


@operator("MatMulInteger")
def _matmul_integer(
    c: Context, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    scale = Tensor.constant(PRODUCT_SCALE)
    return _as_sums(c, _product(c, (a, scale, a_zero), (b, scale, b_zero)))


@operator(_ORT + "MatMulIntegerToFloat")
def _matmul_integer_to_float(c: Context, *inputs: Any) -> Tensor:
    a, b, a_scale, b_scale, a_zero, b_zero, bias = _with_omitted(inputs, 7)
    return _product(c, (a, a_scale, a_zero), (b, b_scale, b_zero), bias)


@operator(_ORT + "DynamicQuantizeMatMul")
def _dynamic_quantize_matmul(
    c: Context, a: Tensor, b: Tensor, scale: Tensor, zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    a, a_scale, a_zero = quantize_dynamically(c.b, a)
    return _product(c, (a, a_scale, a_zero), (b, scale, zero), bias)


@operator(_ORT + "QAttention")
def _qattention(c: Context, *inputs: Any, **attributes: Any) -> list[Tensor]:
    x, weights, bias, x_scale, w_scale, mask, x_zero, w_zero, past = _with_omitted(inputs, 9)
    factors = dequantize(c.b, x, x_scale, x_zero), dequantize(c.b, weights, w_scale, w_zero)
    return call_operator(OPERATORS[_ORT + "Attention"], c, *factors, bias, mask, past, **attributes)


@operator(_ORT + "QEmbedLayerNormalization")
def _qembed(c: Context, *inputs: Any, **attributes: Any) -> list[Tensor]:
    given = _with_omitted(inputs, 18)
    # Inputs 2 to 6 are quantised. Their scales are inputs 8 to 12, and their zero points 13 to 17.
    tables = (each and dequantize(c.b, each, given[at + 8], given[at + 13]) for at, each in enumerate(given[2:7]))
    return call_operator(OPERATORS[_ORT + "EmbedLayerNormalization"], c, *given[:2], *tables, given[7], **attributes)


def _average_pool(c: Context, x: Tensor, **attributes: Any) -> Tensor:
    """Pools as QLinearAveragePool does. Unlike AveragePool, it counts the taps that `ceil_mode` adds as padding."""
    if not (attributes.get("ceil_mode") and attributes.get("count_include_pad")):
        return applied("AveragePool", c, x, **attributes)
    sizes = attributes["kernel_shape"]
    strides, dilations, pads = map(attributes.get, ("strides", "dilations", "pads"))
    windows = sliding_windows(x.shape[2:], sizes, attributes.get("auto_pad", ""), strides, dilations, pads, ceil=True)
    return c.b.map("div", compounds.pool(c.b, "sum", x, dict(enumerate(windows, 2)), "constant"), math.prod(sizes))


def _qlinear(kind: str, count: int) -> Callable[..., Tensor]:
    """Returns the form of a float operator in which its `count` inputs and its output have scales and zeros."""
    in_floats = _average_pool if kind == "AveragePool" else functools.partial(applied, kind)

    def apply(c: Context, *inputs: Any, channels_last: int = 0, opset: int = 0, **attributes: Any) -> Tensor:
        *given, scale, zero = _with_omitted(inputs, 3 * count + 2)
        first, *others = (dequantize(c.b, *given[at : at + 3]) for at in range(0, len(given), 3))
        c = c._replace(opset=opset or c.opset)
        result = _in_either_layout(c, first, channels_last, lambda x: in_floats(c, x, *others, **attributes))
        if kind == "Softmax":  # onnxruntime multiplies by a whole number of steps, in place of dividing by the scale.
            scale = c.b.map("div", 1, c.b.map("floor", c.b.map("div", 1, scale)))
        return quantize(c.b, result, scale, zero, dtype=inputs[0].dtype)

    return apply


_QLINEAR_INPUTS = {"Add": 2, "Mul": 2} | dict.fromkeys(
    ("AveragePool", "GlobalAveragePool", "LeakyRelu", "ReduceMean", "Sigmoid", "Softmax"), 1
)
OPERATORS.update({f"{_ORT}QLinear{kind}": _qlinear(kind, count) for kind, count in _QLINEAR_INPUTS.items()})


@operator(_ORT + "QLinearConcat")
def _qlinear_concat(c: Context, scale: Tensor, zero: Tensor, *inputs: Any, axis: int) -> Tensor:
    # The parts are quantised before they are joined, which moves a quarter of the bytes.
    parts = (dequantize(c.b, *inputs[at : at + 3]) for at in range(0, len(inputs), 3))
    stored: list[Tensor | None] = [quantize(c.b, part, scale, zero) for part in parts]
    return operator_for("Concat", c, stored)(c, *stored, axis=axis)


@operator(_ORT + "QLinearWhere")
def _qlinear_where(c: Context, condition: Tensor, *inputs: Any) -> Tensor:
    chosen = c.b.map("select", condition, dequantize(c.b, *inputs[:3]), dequantize(c.b, *inputs[3:6]))
    return quantize(c.b, chosen, *inputs[6:])


def _unpacked(packed: Array, bits: int) -> Array:
    """Splits each byte along the last axis into its fields of `bits`, lowest first."""
    if bits not in (2, 4, 8):
        raise ModelError(f"has weights of {bits} bits, and only 2, 4 and 8 are supported")
    fields: Array = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (2**bits - 1)
    return fields.reshape(*packed.shape[:-1], -1)


@operator(_ORT + "MatMulNBits")
def _matmul_n_bits(
    c: Context,
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    block_numbers: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Tensor:
    weights, scale = _unpacked(packed.array.reshape(N, -1), bits)[:, :K], scales.array.reshape(N, -1)
    zero = zeros.array.reshape(N, -1) if zeros else np.full_like(scale, 2 ** (bits - 1))
    zero = zero if zero.dtype == REAL else _unpacked(zero, bits).astype(REAL)
    blocks = block_numbers.array[:K] if block_numbers else np.arange(K) // block_size
    result = convolution.matmul(c.b, x, Tensor.constant(((weights - zero[:, blocks]) * scale[:, blocks]).T))
    return c.b.map("add", result, bias) if bias else result


@operator(_ORT + "MatMulBnb4")
def _matmul_bnb4(
    c: Context,
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Tensor:
    codes = _unpacked(packed.array.reshape(-1, 1), 4)[:, ::-1].reshape(-1)[: N * K]
    weights = _four_bit_floats(quant_type)[codes] * scales.array.repeat(block_size)[: N * K]
    return convolution.matmul(c.b, x, Tensor.constant(weights.reshape(N, K).T if transB else weights.reshape(N, K)))


def _four_bit_floats(kind: int) -> Array:
    """Returns the sixteen values of FP4, or of NF4, which are quantiles of a normal distribution."""
    if not kind:
        return np.outer((1, -1), (0, 1 / 16, 8, 12, 4, 6, 2, 3)).reshape(-1).astype(REAL) / 12
    last = 1 - (1 / 30 + 1 / 32) / 2
    quantiles = list(map(NormalDist().inv_cdf, (*np.linspace(1 - last, 0.5, 8)[:-1], *np.linspace(0.5, last, 9))))
    return np.array(quantiles, REAL) / quantiles[-1]


@operator(_ORT + "GatherBlockQuantized")
def _gather_block_quantized(
    c: Context,
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    if not table.is_4_bit:
        table = Tensor.constant(_unpacked(table.array, bits))
        zero = _unpacked(zeros.array, bits)[..., : scales.shape[-1]] if zeros else 2 ** (bits - 1)
        zeros = Tensor.constant(zero)
    values = dequantize(c.b, table, scales, zeros, quantize_axis, block_size)
    return applied("Gather", c, values, indices, axis=gather_axis)
