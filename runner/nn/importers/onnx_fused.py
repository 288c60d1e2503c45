"""The operators that onnxruntime's optimisers write in place of several standard ones. See also onnx_attention.py."""

from collections.abc import Callable
from typing import Any

import numpy as np

from runner.nn import compounds, convolution
from runner.nn.graph import ModelError, Tensor
from runner.nn.importers.onnx_operators import OPERATORS, Context, applied, chosen_option, operator
from runner.nn.indexing import compounds as indexing

# The activations that may be fused, with the attributes that `activation_params` gives in order.
_ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "Selu": ("alpha", "gamma"),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}


def _sum(c: Context, *terms: Tensor | None) -> Tensor:
    """Returns the sum of the terms that are present."""
    return applied("Sum", c, *filter(None, terms))


@operator("com.microsoft.FusedConv")
def _fused_conv(
    c: Context,
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: list[float] | None = None,
    **attributes: Any,
) -> Tensor:
    result = _sum(c, applied("Conv", c, x, filters, bias, **attributes), residual)
    if not activation:
        return result
    names = chosen_option("activation", activation, _ACTIVATIONS)
    return applied(activation, c, result, **dict(zip(names, activation_params or (), strict=False)))


@operator("com.microsoft.NhwcConv")
def _channels_last_conv(
    c: Context, x: Tensor, filters: Tensor, bias: Tensor | None = None, **attributes: Any
) -> Tensor:
    x, filters = (compounds.to_channels_first(c.b, each) for each in (x, filters))
    return compounds.to_channels_last(c.b, applied("Conv", c, x, filters, bias, **attributes))


@operator("com.microsoft.FusedGemm")
def _fused_gemm(c: Context, *inputs: Tensor, activation: str, **attributes: Any) -> Tensor:
    names = chosen_option("activation", activation, _ACTIVATIONS)
    own = {name: attributes.pop(f"activation_{name}") for name in names if f"activation_{name}" in attributes}
    return applied(activation, c, applied("Gemm", c, *inputs, **attributes), **own)


@operator("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def _fused_matmul(
    c: Context,
    left: Tensor,
    right: Tensor,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, rows_are_first: int, is_transposed: int) -> Tensor:
        x = c.b.transpose(x, (*range(1, x.rank - 1), 0, -1)) if rows_are_first else x
        return compounds.swap_last_axes(c.b, x, is_transposed)

    result = convolution.matmul(c.b, arranged(left, transBatchA, transA), arranged(right, transBatchB, transB))
    return result if alpha == 1 else c.b.map("mul", result, alpha)


def _fast_gelu(c: Context, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return applied("Gelu", c, _sum(c, x, bias), approximate="tanh")


@operator("com.microsoft.BiasSplitGelu")
def _bias_split_gelu(c: Context, x: Tensor, bias: Tensor) -> Tensor:
    values, gates = compounds.split(c.b, _sum(c, x, bias), -1, [x.shape[-1] // 2] * 2)
    return c.b.map("mul", values, compounds.gelu(c.b, gates))


_SIMPLE: dict[str, Callable[..., Tensor]] = {
    "Gelu": lambda c, x: compounds.gelu(c.b, x),
    "BiasGelu": lambda c, x, bias: compounds.gelu(c.b, _sum(c, x, bias)),
    "FastGelu": _fast_gelu,
    "GemmFastGelu": lambda c, x, weights, bias=None: _fast_gelu(c, convolution.matmul(c.b, x, weights), bias),
    "QuickGelu": lambda c, x, *, alpha=1.702: applied("Swish", c, x, alpha=alpha),
    "BiasAdd": lambda c, x, bias, skip: _sum(c, x, bias, skip),
}
OPERATORS |= {f"com.microsoft.{name}": function for name, function in _SIMPLE.items()}


@operator("com.microsoft.SkipLayerNormalization")
def _skip_layer_normalization(
    c: Context,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    offset: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total = _sum(c, x, bias, skip)
    return [*OPERATORS["LayerNormalization"](c, total, scale, offset, epsilon=epsilon), total]


@operator("com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_rms_normalization(
    c: Context, x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> list[Tensor]:
    total = _sum(c, x, bias, skip)
    result, inverse = OPERATORS["RMSNormalization"](c, total, scale, epsilon=epsilon)
    return [result, Tensor.constant(np.zeros(inverse.shape)), inverse, total]


@operator("com.microsoft.EmbedLayerNormalization")
def _embed_layer_normalization(
    c: Context,
    tokens: Tensor,
    segments: Tensor | None,
    token_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    scale: Tensor,
    offset: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor]:
    positions = positions or Tensor.constant(np.arange(tokens.shape[1]))
    pairs = (token_table, tokens), (position_table, positions), (segment_table, segments)
    total = _sum(c, *(indexing.gather(c.b, table, indices, 0) for table, indices in pairs if table and indices))
    is_token = c.b.cast(c.b.map("equal", mask or Tensor.constant(np.zeros(tokens.shape, int)), 1), "int32")
    lengths = compounds.squeeze(c.b, compounds.reduce(c.b, "sum", is_token, [1]), [1])
    return [applied("LayerNormalization", c, total, scale, offset, epsilon=epsilon), lengths, total]


@operator("com.microsoft.GroupNorm", "com.microsoft.SkipGroupNorm")
def _group_norm(
    c: Context,
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    skip: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> list[Tensor]:
    if (skip or bias) and not channels_last:
        raise ModelError("has its channels first, and is supported only with channels last")
    total = _sum(c, x, compounds.unsqueeze(c.b, skip, [1, 2]) if skip and skip.rank == 2 else skip, bias)
    planes = compounds.to_channels_first(c.b, total) if channels_last else total
    result = applied("GroupNormalization", c, planes, scale, offset, num_groups=groups, epsilon=epsilon)
    result = applied("Swish", c, result) if activation else result
    return [compounds.to_channels_last(c.b, result) if channels_last else result, total]
