"""The kinds of key that only the kernel stage has."""

import ast
import math
import operator
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from runner.compute.plan import Untyped
from runner.errors import choose_from
from runner.keys.kinds import NUMBER, PATH, TEXT, Kind, UserPath, several, whole
from runner.keys.tree import described

_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


@dataclass(frozen=True)
class Saved:
    """An argument `{buffer: NAME}`, which passes a named value, or the output that an earlier kernel saved."""

    name: str


def _identifier(value: Any) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", TEXT.read(value), re.ASCII):
        raise ValueError(f"expected a C identifier, not {described(value)}")
    return str(value)


def _argument(value: Any) -> Untyped | UserPath | Saved:
    if isinstance(value, dict):
        if list(value) != ["buffer"]:
            raise ValueError("a mapping among the arguments is {buffer: NAME}")
        return Saved(TEXT.read(value["buffer"]))
    if isinstance(value, str) and value.lower().endswith(".npy"):
        path: UserPath = PATH.read(value)
        return path
    try:
        return Untyped(tuple(map(NUMBER.read, value)) if isinstance(value, list) else NUMBER.read(value))
    except ValueError:
        raise ValueError(f"expected a number, a .npy file or {{buffer: NAME}}, not {described(value)}") from None


def _defines(value: Any) -> dict[str, str]:
    if not isinstance(value, dict):
        raise ValueError(f"expected a mapping such as {{RADIUS: 3}}, not {described(value)}")
    defines = {}
    for name, body in value.items():
        text = "1" if body is None else str(int(body) if isinstance(body, bool) else body)
        if isinstance(body, list | dict) or re.search(r"[\x00-\x1f]|/\*|(\\|\?\?/)\s*$", text):
            raise ValueError(f"{name} must be a number, or one line of C without a comment")
        defines[_identifier(name)] = text
    return defines


def _options(value: Any) -> tuple[str, ...]:
    return tuple(word for each in several(TEXT, 0).read(value) for word in shlex.split(each))


def evaluate(expression: int | str, names: Mapping[str, int]) -> int:
    """Evaluates an integer expression of the frame's sizes, in which `/` rounds down. Raises ValueError."""

    def value_of(node: ast.expr) -> int:
        if isinstance(node, ast.Constant) and type(node.value) is int:
            return node.value
        if isinstance(node, ast.Name):
            if node.id not in names:
                raise ValueError(f"unknown name '{node.id}'; {choose_from('', names)}")
            return names[node.id]
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            return int(_OPERATORS[type(node.op)](value_of(node.left), value_of(node.right)))
        raise SyntaxError

    try:
        return value_of(ast.parse(str(expression).strip(), mode="eval").body)
    except (SyntaxError, ZeroDivisionError, RecursionError, MemoryError):  # The last two are for deep nesting.
        advice = "use whole numbers, size names and + - * / %"
        raise ValueError(f"cannot work out {described(expression)}; {advice}") from None


IDENTIFIER = Kind(_identifier, "name", {"type": "string"})
ARGUMENTS = Kind(several(Kind(_argument, "", {}), 0, math.inf).read, "list", {})
DEFINES = Kind(_defines, "mapping", {"type": "object"})
OPTIONS = Kind(_options, "text or list", {"type": ["string", "array"]})
_EXTENT = Kind(lambda value: str(value) if isinstance(value, str) else whole(1).read(value), "", {})
WORK_SIZE = Kind(several(_EXTENT, most=3).read, "up to 3 sizes", {"type": ["array", "string", "integer"]})
