"""Curves that the host tabulates and devices interpolate, since `pow` and `exp` differ from device to device."""

from collections.abc import Callable

import numpy as np

from runner.compute.source import float_literal
from runner.frames.spec import Array
from runner.stages.fusion.code import CodeEmitter
from runner.stages.fusion.index import look_up_each

# A table has an entry for each float32 whose lowest 17 bits are zero, which makes 64 entries for each power of two.
# So a value's upper bits give its entry, and the rest give the fraction of the way to the next.
_REST_BITS = 17
_LEAST, _MOST = np.float32(2.0**-48), np.float32(2.0**10)
_FIRST, _LAST = (int(bound.view(np.int32)) >> _REST_BITS for bound in (_LEAST, _MOST))


def interpolate(table: Array, point: Array, rest: Array) -> Array:
    """Computes in NumPy what the code of `emit_interpolation` does."""
    between: Array = table[point] + rest * (table[point + 1] - table[point])
    return between


def emit_interpolation(code: CodeEmitter, table: str, point: str, rest: str) -> str:
    """Emits the value that lies the fraction `rest` of the way from a table's entry `point` to the next."""
    here, following = (look_up_each(code, "float", start, point) for start in (table, f"({table} + 1)"))
    return code.let("float", f"{here} + {rest} * ({following} - {here})")


def tabulated(function: Callable[[Array], Array]) -> Array:
    """Returns the table of a smooth function of light, from nearly 0 to 1024. Other values are clamped to those."""
    points = (np.arange(_FIRST, _LAST + 2, dtype=np.int32) << _REST_BITS).view(np.float32)
    return function(points.astype(float)).astype(np.float32)


def on_curve(table: Array, light: Array) -> Array:
    """Computes in NumPy what the code of `emit_on_curve` does."""
    bits = light.clip(_LEAST, _MOST).view(np.int32)
    rest = (bits & (1 << _REST_BITS) - 1).astype(np.float32) * np.float32(2.0**-_REST_BITS)
    return interpolate(table, (bits >> _REST_BITS) - _FIRST, rest)


def emit_on_curve(code: CodeEmitter, table: str, light: str) -> str:
    """Emits the value at `light` of a function that `tabulated` has made a table of."""
    light = code.let("float", light)
    for bound, limit in (("MAX", _LEAST), ("MIN", _MOST)):
        light = code.let("float", f"{bound}({light}, {code.splat('float', float_literal(float(limit)))})")
    bits = code.let("int", f"{code.wide('bits_of')}({light})")
    rest = f"{code.wide('to_float')}({bits} & {(1 << _REST_BITS) - 1}) * {float_literal(2.0**-_REST_BITS)}"
    return emit_interpolation(
        code, table, code.let("int", f"({bits} >> {_REST_BITS}) - {_FIRST}"), code.let("float", rest)
    )
