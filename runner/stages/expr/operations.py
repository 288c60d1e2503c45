"""The arithmetic of expressions, as generated OpenCL C and as its NumPy reference."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from runner.compute import source
from runner.frames.formats import PixelFormat
from runner.frames.samples import quantize
from runner.frames.spec import Array
from runner.stages.fusion.code import CodeEmitter

FUNCTIONS = source.text("operations.cl", __file__)


class Formula(NamedTuple):
    name: str  # A key of _OPERATORS.
    operands: "tuple[Term, ...]"


Term: TypeAlias = Formula | str | float  # A string is the name of a value.


class _Operator(NamedTuple):
    template: str  # OpenCL C, with a field for each operand, and `n` for the number of lanes.
    function: Callable[..., Any]


def _comparison(sign: str, function: Callable[..., Array]) -> _Operator:
    return _Operator(f"{{0}} {sign} {{1}} ? (float_{{n}})1.0f : (float_{{n}})0.0f", function)


_OPERATORS = {
    "+": _Operator("{0} + {1}", np.add),
    "-": _Operator("{0} - {1}", np.subtract),
    "*": _Operator("{0} * {1}", np.multiply),
    "/": _Operator("quotient_{n}({0}, {1})", np.divide),
    "negative": _Operator("-{0}", np.negative),
    "<": _comparison("<", np.less),
    "<=": _comparison("<=", np.less_equal),
    ">": _comparison(">", np.greater),
    ">=": _comparison(">=", np.greater_equal),
    "==": _comparison("==", np.equal),
    "!=": _comparison("!=", np.not_equal),
    "abs": _Operator("magnitude_{n}({0})", np.abs),
    # Which of 0 and -0 np.minimum returns depends on the processor.
    "min": _Operator("lesser_{n}({0}, {1})", lambda a, b: np.where((a < b) | np.isnan(a), a, b)),
    "max": _Operator("greater_{n}({0}, {1})", lambda a, b: np.where((a > b) | np.isnan(a), a, b)),
    "where": _Operator("{0} != 0.0f ? {1} : {2}", np.where),
    "floor": _Operator("whole_below_{n}({0})", np.floor),
    "round": _Operator("nearest_whole_{n}({0})", np.rint),
}


def emit(code: CodeEmitter, term: Term, variables: Mapping[str, str], fmt: PixelFormat) -> str:
    """Emits the code for a sample of `fmt`. `variables` has the float variable that holds each named value."""

    def variable(term: Term) -> str:
        if isinstance(term, str):
            return variables[term]
        if not isinstance(term, Formula):
            return code.let("float", source.float_literal(term))
        template = _OPERATORS[term.name].template
        return code.let("float", template.format(*map(variable, term.operands), n=code.lanes))

    value = variable(term)
    if fmt.dtype == "int32":
        return code.let("int", f"{code.wide('to_int32')}({value})")
    return code.quantize(f"{code.wide('with_plain_nan')}({value})" if fmt.is_float else value, fmt)


def evaluate(term: Term, arrays: Mapping[str, Array], fmt: PixelFormat) -> Array:
    """Computes in NumPy what the code of `emit` does."""

    def array(term: Term) -> Array:
        if not isinstance(term, Formula):
            return np.asarray(arrays[term] if isinstance(term, str) else term, np.float32)
        return np.asarray(_OPERATORS[term.name].function(*map(array, term.operands)), np.float32)

    with np.errstate(all="ignore"):
        values = array(term)
    if fmt.is_float:
        return quantize(np.where(np.isnan(values), np.float32(np.nan), values), fmt)
    return quantize(values.astype(float), fmt)
