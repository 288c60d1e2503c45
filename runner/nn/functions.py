"""The elementwise functions, in NumPy and in OpenCL C."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from runner.frames.spec import Array


class Function(NamedTuple):
    """An elementwise function, as a NumPy reference and as an OpenCL C expression."""

    reference: Callable[..., Array]
    code: str  # An expression of {0}, {1} and {2}, whose type is `value`: a float, a vector of them, or a long.
    supports_integers: bool = False
    returns_bool: bool = False


def _divide(a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind == "f":
        return base**exponent
    return np.where((exponent < 0) & (abs(base) != 1), 0, base ** abs(exponent))


def _flat_index(outer: Array, index: Array, length: Array) -> Array:
    """Extends a position in a flattened array by an index along one more axis. Either being out of range gives -1."""
    is_outside = (outer < 0) | (index < -length) | (index >= length)
    return np.where(is_outside, -1, outer * length + np.where(index < 0, index + length, index))


def _comparison(reference: Callable[..., Array], condition: str) -> Function:
    return Function(reference, f"{condition} ? ONE : ZERO", supports_integers=True, returns_bool=True)


def _rounding(dtype: str) -> Function:
    """Returns the last step of quantising: it rounds, adds the zero point, and saturates. A NaN gives the lowest."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    code = f"rounded_within({{0}}, {{1}}, {low}, {high})"
    return Function(lambda x, zero: np.fmin(np.fmax(np.rint(x) + zero, low), high), code, supports_integers=True)


BYTE_TYPES = ("uint8", "int8")
ROUNDINGS = {dtype: f"round_to_{dtype}" for dtype in (*BYTE_TYPES, "uint16", "int16")}

# Where OpenCL's own function would drop a NaN, a comparison keeps it, so that a diverged network cannot look valid.
FUNCTIONS = {
    "copy": Function(np.asarray, "{0}", True),
    "add": Function(np.add, "{0} + {1}", True),
    "sub": Function(np.subtract, "{0} - {1}", True),
    "mul": Function(np.multiply, "{0} * {1}", True),
    "div": Function(_divide, "DIVIDE({0}, {1})", True),
    "pow": Function(_power, "POWER({0}, {1})", True),
    "min": Function(np.minimum, "smaller_of({0}, {1})", True),
    "max": Function(np.maximum, "larger_of({0}, {1})", True),
    "neg": Function(np.negative, "-{0}", True),
    "abs": Function(np.abs, "{0} < ZERO ? -{0} : {0}", True),
    "sign": Function(np.sign, "{0} < ZERO ? -ONE : {0} > ZERO ? ONE : {0}", True),
    "relu": Function(lambda x: np.maximum(x, 0), "RELU({0})", True),
    "prelu": Function(lambda x, slope: np.where(x < 0, x * slope, x), "{0} < ZERO ? {0} * {1} : {0}", True),
    "sigmoid": Function(lambda x: 1 / (1 + np.exp(-x)), "RECIPROCAL(ONE + exp_of(-{0}))"),
    "tanh": Function(np.tanh, "tanh_of({0})"),
    "erf": Function(np.vectorize(math.erf, "d"), "erf_of({0})"),
    "exp": Function(np.exp, "exp_of({0})"),
    **{name: Function(getattr(np, name), f"EACH({name}, {{0}})") for name in ("log", "log1p", "sqrt", "sin", "cos")},
    **{name: Function(getattr(np, name), f"EACH({name}, {{0}})") for name in ("floor", "ceil", "rint", "tan")},
    "atan": Function(np.arctan, "EACH(atan, {0})"),
    "less": _comparison(np.less, "{0} < {1}"),
    "less_equal": _comparison(np.less_equal, "{0} <= {1}"),
    "equal": _comparison(np.equal, "{0} == {1}"),
    "not_equal": _comparison(np.not_equal, "{0} != {1}"),
    "select": Function(np.where, "{0} != ZERO ? {1} : {2}", True),
    "nan_to_zero": Function(lambda x: np.where(np.isnan(x), 0, x), "{0} == {0} ? {0} : ZERO"),
    "fmod": Function(np.fmod, "EACH_PAIR(fmod, {0}, {1})"),
    "integer_remainder": Function(lambda a, b: a - _divide(a, b) * b, "{0} - DIVIDE({0}, {1}) * {1}", True),
    "remainder_like_divisor": Function(
        lambda left, divisor: np.where((left != 0) & ((left < 0) != (divisor < 0)), left + divisor, left),
        "({0} != ZERO) & (({0} < ZERO) != ({1} < ZERO)) ? {0} + {1} : {0}",
        True,
    ),
    "flat_index": Function(
        _flat_index,
        "({0} < ZERO) | ({1} < -{2}) | ({1} >= {2}) ? -ONE : {0} * {2} + ({1} < ZERO ? {1} + {2} : {1})",
        True,
    ),
    "dequantize": Function(lambda x, scale, zero: (x - zero) * scale, "({0} - {2}) * {1}"),
    **{name: _rounding(dtype) for dtype, name in ROUNDINGS.items()},
}
