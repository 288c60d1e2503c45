"""The kinds of value that keys take: how each is read, and how it is described to people and editors."""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from pydantic_core import core_schema

from runner import limits
from runner.errors import choose_from, shown
from runner.keys.tree import described

LARGEST_NUMBER = 3.4e38  # What float32 can hold.


@dataclass(frozen=True, eq=False)
class Kind:
    """A type of value, used as a field annotation. `read` raises ValueError with a message on what is expected."""

    read: Callable[[Any], Any]
    text: str
    schema: dict[str, Any]

    def __get_pydantic_core_schema__(self, _source: Any, _handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(self.read)


def _number(value: Any) -> int | float:
    if isinstance(value, str):
        numerator, slash, denominator = value.partition("/")
        try:
            value = float(numerator) / float(denominator if slash else 1)
        except (ValueError, ZeroDivisionError):
            hint = "; write decimals with a point" if re.fullmatch(r"-?\d+,\d+", value) else ""
            raise ValueError(f"expected a number, not {described(value)}{hint}") from None
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"expected a number, not {described(value)}")
    if not abs(value) < LARGEST_NUMBER:
        raise ValueError("expected a finite number that float32 can hold")
    return value


def number(least: float = -math.inf, most: float = math.inf, whole: bool = False) -> Kind:
    noun = "whole number" if whole else "number"
    text = noun
    if most < math.inf:
        text += f" from {least} to {most}"
    elif least > -math.inf:
        text += f" of {least} or more"

    def read(value: Any) -> int | float:
        found = _number(value)
        if not least <= found <= most or (whole and found != int(found)):
            raise ValueError(f"expected a {text}, not {described(value)}")
        return int(found) if whole else found

    bounds = {key: bound for key, bound in (("minimum", least), ("maximum", most)) if math.isfinite(bound)}
    fraction = {"type": "string", "pattern": r"^[-+0-9.eE ]+(/[0-9.eE ]+)?$"}
    return Kind(read, text, {"anyOf": [{"type": "integer" if whole else "number", **bounds}, fraction]})


def whole(least: int = 0, most: float = math.inf) -> Kind:
    return number(least, most, whole=True)


def choice(names: Iterable[str], aliases: Mapping[str, str] | None = None) -> Kind:
    known = {name: name for name in names}
    text = ", ".join(known)
    known.update(aliases or {})

    def read(value: Any) -> str:
        word = str(value).strip()
        word = word if word in known else word.lower()
        if word not in known:
            raise ValueError(f"{described(value)} is not known here; {choose_from(word, known)}")
        return known[word]

    any_case = "|".join("".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in name) for name in known)
    return Kind(read, text, {"anyOf": [{"enum": list(known)}, {"type": "string", "pattern": f"^({any_case})$"}]})


def several(item: Kind, least: int = 1, most: float = math.inf) -> Kind:
    """Returns a Kind that takes one value or a list of them, and reads either as a tuple."""

    def read(value: Any) -> tuple[Any, ...]:
        items = value if isinstance(value, list) else [value]
        if not least <= len(items) <= most:
            bound = f"at least {least}" if len(items) < least else f"at most {most}"
            raise ValueError(f"expected a list of {bound}, not {described(value)}")
        return tuple(item.read(each) for each in items)

    schema = {"anyOf": [item.schema, {"type": "array", "items": or_variable(item.schema)}]}
    return Kind(read, f"{item.text}, or a list", schema)


def or_variable(schema: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": [schema, {"type": "string", "pattern": r"\$"}]}


def _text(value: Any) -> str:
    if not isinstance(value, str):
        hint = "; quote this if it is meant as text" if isinstance(value, bool | int | float) else ""
        raise ValueError(f"expected text, not {described(value)}{hint}")
    if not value.strip() or "\0" in value:
        raise ValueError("expected text that is not empty and has no NUL character")
    return str(value)


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"expected true or false, not {described(value)}")
    return value


def _name(value: Any, pattern: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(pattern, value):
        raise ValueError(
            f"expected a name of letters, digits, '_' and '-' that starts with a letter, not {described(value)}"
        )
    return str(value)


class Size(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


def _size(value: Any) -> Size:
    sides: Any = value
    if isinstance(value, str) and (match := re.fullmatch(r"\s*(\d{1,9})\s*[xX\u00d7]\s*(\d{1,9})\s*", value)):
        sides = [int(side) for side in match.groups()]
    if not isinstance(sides, list) or [type(side) for side in sides] != [int, int]:
        raise ValueError(f"expected WIDTHxHEIGHT, such as 1920x1080, not {described(value)}")
    if not all(1 <= side <= limits.FRAME_SIDE for side in sides):
        raise ValueError(f"a frame's sides are 1 to {limits.FRAME_SIDE}, not {Size(*sides)}")
    return Size(*sides)


@dataclass(frozen=True)
class UserPath:
    """A path in two parts, because wildcards and placeholders count only in the part that the user wrote."""

    folder: str
    text: str

    def __fspath__(self) -> str:
        return self.joined(self.text)

    def __str__(self) -> str:
        return "-" if self.is_standard_stream else shown(self)

    def joined(self, text: str) -> str:
        return os.path.normpath(os.path.join(self.folder, text))

    @property
    def is_standard_stream(self) -> bool:
        return self.text == "-"

    @property
    def extension(self) -> str:
        return os.path.splitext(self)[1].lower()


def _path(value: Any) -> UserPath:
    text = _text(value)
    if text in ("/dev/stdin", "/dev/stdout"):  # An executor's own standard output is its log.
        return UserPath(value.folder, "-")
    home, slash, rest = text.partition("/")
    if (expanded := os.path.expanduser(home)) != home:
        return UserPath(expanded, rest.lstrip("/") if slash else ".")
    return UserPath(value.folder, text)


NUMBER = number()
TEXT = Kind(_text, "text", {"type": "string"})
NEW_NAME = Kind(lambda value: _name(value, r"[^\W\d][\w-]*"), "name", {"type": "string"})
VALUE_NAME = Kind(lambda value: _name(value, r"[^\W\d][\w-]*(\..+)?"), "name", {"type": "string"})  # Or NAME.OUTPUT.
FLAG = Kind(_flag, "true, false", {"type": "boolean"})
PATH = Kind(_path, "path", {"type": "string"})
SIZE = Kind(
    _size,
    "WIDTHxHEIGHT",
    {"type": ["string", "array"], "pattern": "^ *[0-9]+ *[xX\u00d7] *[0-9]+ *$", "minItems": 2, "maxItems": 2},
)

Flag = Annotated[bool, FLAG]
Numbers = Annotated[tuple[float, ...], several(NUMBER)]
