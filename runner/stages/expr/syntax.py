"""Parses the text of an expression into operations. Python's parser reads the text, and nothing ever runs it."""

import ast
import warnings
from functools import lru_cache
from typing import Any, NamedTuple

from runner import limits
from runner.errors import choose_from, counted
from runner.keys.kinds import Kind
from runner.keys.tree import described
from runner.stages.expr.operations import Formula, Term

INPUT = "x"
_LARGEST = 3.4028235e38
_SIGNS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
}
_FUNCTIONS = {
    "abs": "abs(a)",
    "min": "min(a, b, ...)",
    "max": "max(a, b, ...)",
    "clip": "clip(a, low, high)",
    "where": "where(condition, a, b)",
    "floor": "floor(a)",
    "round": "round(a)",
}
_POWER = "write x * x for a square, or use 'lut' for a curve"
_BOTH, _EITHER = "multiply the conditions, as in (a < b) * (c < d)", "write max(a < b, c < d)"
_UNSUPPORTED: dict[type, tuple[str, str]] = {
    ast.Pow: ("**", _POWER),
    ast.BitXor: ("^", _POWER),
    ast.FloorDiv: ("//", "write floor(a / b)"),
    ast.Mod: ("%", "write a - b * floor(a / b)"),
    ast.And: ("and", _BOTH),
    ast.BitAnd: ("&", _BOTH),
    ast.Or: ("or", _EITHER),
    ast.BitOr: ("|", _EITHER),
    ast.Not: ("not", "write a == 0"),
    ast.Invert: ("~", "write a == 0"),
    ast.LShift: ("<<", "multiply by a power of two"),
    ast.RShift: (">>", "write floor(a / 2), with any power of two"),
    ast.IfExp: ("if", "write where(condition, a, b)"),
    ast.Subscript: ("[]", "an expression sees one sample at a time, and a 'kernel' can read others"),
    ast.Tuple: (",", "one expression serves every channel, and decimals are written with a point"),
}


class Expression(NamedTuple):
    term: Term
    names: tuple[str, ...]  # Of the values that it reads, in the order of their first use.
    size: int  # The number of its operations.


@lru_cache(256)
def parse_expression(text: str) -> Expression:
    """Raises ValueError with a message for the user if the text is no valid expression."""
    if len(text) > limits.EXPRESSION_LENGTH:
        raise ValueError(f"an expression has at most {limits.EXPRESSION_LENGTH} characters, not {len(text)}")
    line = " ".join(word for each in text.splitlines() for word in each.partition("#")[0].split())
    if not line:
        raise ValueError("expected an expression, such as '255 - x'")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(line, mode="eval")
    except (RecursionError, MemoryError):
        raise _too_deep() from None
    except SyntaxError as error:
        if "too many nested" in error.msg:
            raise _too_deep() from None
        rest = line[error.offset - 1 :] if error.offset else ""
        where = f"at {described(rest)}" if rest else "at its end"
        raise ValueError(f"the expression is not in Python's syntax {where}: {error.msg.partition('. ')[0]}") from None
    reader = _TreeReader()
    term = reader.term(tree.body, 1)
    if len(reader.names.keys() - {INPUT}) > limits.SIDE_INPUTS:
        raise ValueError(f"an expression reads at most {limits.SIDE_INPUTS} named values; divide it between stages")
    return Expression(term, tuple(reader.names), reader.size)


class _TreeReader:
    """Turns Python's syntax tree into a Term, and refuses whatever else that syntax allows."""

    def __init__(self) -> None:
        self.names: dict[str, None] = {}
        self.size = 0

    def term(self, node: ast.expr, depth: int) -> Term:
        if depth > limits.EXPRESSION_DEPTH:
            raise _too_deep()

        def operation(name: str, *operands: ast.expr) -> Term:
            return self._operation(name, *(self.term(each, depth + 1) for each in operands))

        match node:
            case ast.Constant(int() | float() as number):
                if number > _LARGEST:
                    raise ValueError("the expression has a number that float32 cannot hold")
                return float(number)
            case ast.Name() | ast.Attribute(ast.Name()):
                self.names[name := ast.unparse(node)] = None
                return name
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.term(operand, depth + 1)
            case ast.UnaryOp(ast.USub(), operand):
                return operation("negative", operand)
            case ast.BinOp(left, sign, right) if type(sign) in _SIGNS:
                return operation(_SIGNS[type(sign)], left, right)
            case ast.Compare(first, signs, rest) if all(type(sign) in _SIGNS for sign in signs):
                pairs = zip(signs, [first, *rest], rest, strict=False)
                return self._combined("*", [operation(_SIGNS[type(sign)], a, b) for sign, a, b in pairs])
            case ast.Call(ast.Name() | ast.Attribute(ast.Name()) as function, arguments, keywords):
                name = _checked_function(ast.unparse(function), len(arguments), bool(keywords))
                return self._call(name, [self.term(each, depth + 1) for each in arguments])
        if found := _UNSUPPORTED.get(type(getattr(node, "op", node))):
            raise ValueError(f"an expression cannot have '{found[0]}'; {found[1]}")
        raise ValueError(f"an expression has only numbers, names, + - * /, comparisons and {', '.join(_FUNCTIONS)}")

    def _call(self, name: str, operands: list[Term]) -> Term:
        if name == "clip":
            return self._operation("min", self._operation("max", *operands[:2]), operands[2])
        return self._combined(name, operands) if name in ("min", "max") else self._operation(name, *operands)

    def _combined(self, name: str, operands: list[Term]) -> Term:
        """Joins any number of operands in a balanced tree, so that a long list does not make a deep one."""
        if not (half := len(operands) // 2):
            return operands[0]
        return self._operation(name, self._combined(name, operands[:half]), self._combined(name, operands[half:]))

    def _operation(self, name: str, *operands: Term) -> Term:
        self.size += 1
        # The middle of a chained comparison is computed twice, so nested chains can outgrow the text.
        if self.size > limits.EXPRESSION_LENGTH:
            raise ValueError(f"an expression has at most {limits.EXPRESSION_LENGTH} operations")
        return Formula(name, operands)


def _checked_function(name: str, count: int, has_keywords: bool) -> str:
    if name not in _FUNCTIONS:
        raise ValueError(f"there is no function '{name}'; {choose_from(name.rpartition('.')[2], _FUNCTIONS)}")
    usage = _FUNCTIONS[name]
    if has_keywords:
        raise ValueError(f"{name} takes its arguments without names; write {usage}")
    is_count_right = count >= 2 if "..." in usage else count == usage.count(",") + 1
    if not is_count_right:
        raise ValueError(f"{name} cannot take {counted(count, 'argument')}; write {usage}")
    return name


def _too_deep() -> ValueError:
    return ValueError(f"the expression is more than {limits.EXPRESSION_DEPTH} levels deep; divide it between stages")


def _read(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"expected an expression in quotes, such as '255 - x', not {described(value)}")
    if isinstance(value, float) and not abs(value) <= _LARGEST:
        raise ValueError("expected a finite number that float32 can hold")
    if "\0" in (text := str(value)):
        raise ValueError("expected text that has no NUL character")
    parse_expression(text)
    return text


EXPRESSION = Kind(_read, "expression", {"type": ["string", "number"]})
