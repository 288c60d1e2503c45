"""Adds the layers that quantise and dequantise a tensor, which a later pass folds into convolutions."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from runner.nn import compounds
from runner.nn.builder import GraphBuilder
from runner.nn.functions import ROUNDINGS
from runner.nn.graph import REAL, ModelError, Tensor

# Both factors of an integer product are scaled down by this, so that float16 can hold the sums.
PRODUCT_SCALE = 2.0**-8
_INTERPOLATION_ERROR = 2.0**-13  # A bound on float32's error in a weighted mean of a few bytes.


def dequantize(
    b: GraphBuilder, x: Tensor, scale: Tensor, zero: Tensor | None, axis: int = 1, block_size: int = 0
) -> Tensor:
    """Returns `(x - zero) * scale`. The two are for the whole tensor, for each index of `axis`, or for each block."""
    scale, zero = (_spread(b, each, x, axis, block_size) for each in (scale, zero))
    if x.value is None or scale.value is None or zero.value is None:
        return b.map("dequantize", x, scale, zero)
    values = x.value.astype(REAL)
    values -= zero.value
    values *= scale.value
    return Tensor(x.name, x.shape, REAL, values, np.broadcast_to(scale.value, x.shape))


def quantize(
    b: GraphBuilder,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    axis: int = 1,
    block_size: int = 0,
    dtype: str = "uint8",
) -> Tensor:
    """Returns `x / scale + zero`, rounded and saturated to the type of `zero`, or to `dtype` if there is none."""
    dtype = zero.dtype if zero else dtype
    if dtype not in ROUNDINGS:
        raise ModelError(f"quantises to {dtype}, and only integers of 4, 8 and 16 bits are supported")
    scaled = b.map("div", b.cast(x, REAL), _spread(b, scale, x, axis, block_size))
    result = b.map(ROUNDINGS[dtype], scaled, _spread(b, zero, x, axis, block_size), dtype=dtype)
    return compounds.clip(b, result, *((-8, 7) if dtype == "int8" else (0, 15))) if zero and zero.is_4_bit else result


def quantize_dynamically(b: GraphBuilder, x: Tensor) -> list[Tensor]:
    """Returns `x` as uint8 over its own range, with the scale and the zero point."""
    low, high = (b.map(mode, compounds.reduce(b, mode, x, range(x.rank)), 0) for mode in ("min", "max"))
    scale = b.map("select", b.map("equal", low, high), 1.0, b.map("div", b.map("sub", high, low), 255))
    zero = quantize(b, b.map("neg", low), scale, None)
    return [quantize(b, x, scale, zero), b.reshape(scale, ()), b.reshape(zero, ())]


def round_interpolated(b: GraphBuilder, x: Tensor, dtype: str, toward_zero: bool) -> Tensor:
    """Returns floats that were interpolated between bytes as bytes again, saturated."""
    if toward_zero:
        # The margin keeps a flat area's value, which float32 may leave just short of the whole number.
        x = b.map("sub", x, b.map("mul", b.map("sign", x), 0.5 - _INTERPOLATION_ERROR))
    return b.map(ROUNDINGS[dtype], x, 0, dtype=dtype)


def _spread(b: GraphBuilder, values: Tensor | None, x: Tensor, axis: int, block_size: int) -> Tensor:
    """Returns a scale or a zero point as floats that broadcast to the shape of `x`."""
    if values is None or not values.size:
        return Tensor.constant(0.0)
    values = b.cast(values, REAL)
    if values.size == 1:
        return b.reshape(values, (1,) * x.rank)
    axis = normalize_axis_index(axis, x.rank)
    if block_size:
        values = b.take(values, axis, np.arange(x.shape[axis]) // block_size)
    elif values.rank == 1:
        values = b.reshape(values, (-1, *[1] * (x.rank - 1 - axis)))
    if np.broadcast_shapes(values.shape, x.shape) != x.shape:
        raise ModelError(f"has scales or zero points of {list(values.shape)} for a tensor of {list(x.shape)}")
    return values
