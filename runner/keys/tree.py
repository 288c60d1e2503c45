"""A job or pipeline as a tree of values, each with the file and line where it was written."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from runner import limits
from runner.errors import JobError, Place, choose_from

Value: TypeAlias = "bool | int | float | str | list[ConfigNode] | dict[str, ConfigNode] | None"


class Text(str):
    """A string that carries the folder that it is relative to, in case it turns out to be a path."""

    folder: str


@dataclass(frozen=True)
class ConfigNode:
    """One value of a job, with the place where it was written and the folder that its paths are relative to."""

    value: Value
    place: Place
    folder: str

    def error(self, message: str) -> JobError:
        return JobError(message, self.place)

    def holding(self, value: Value) -> "ConfigNode":
        """Returns a node with another value, and the same place and folder."""
        return replace(self, value=value)

    def mapping(self, known: list[str] | None = None) -> "dict[str, ConfigNode]":
        """Returns the entries of a mapping, or none for a null. Raises JobError for a key that is not `known`."""
        if self.value is None:
            return {}
        if not isinstance(self.value, dict):
            raise self.error(f"expected a mapping of 'key: value' entries, not {described(self.plain())}")
        for key, child in self.value.items():
            if known is not None and key not in known:
                raise child.error(f"unknown key '{key}'; {_key_advice(key, child, known)}")
        return self.value

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        if isinstance(self.value, list):
            return [child.plain() for child in self.value]
        if isinstance(self.value, str):
            text = Text(self.value)
            text.folder = self.folder
            return text
        return self.value


def _key_advice(key: str, child: ConfigNode, known: list[str]) -> str:
    if child.value is None and ":" in key:
        return "put a space after the colon"
    if child.value is None and key.count(")") > key.count("("):
        return "a comma ends a value inside { }: put the expression in quotes"
    if child.value is None and key[:1].isdigit():
        return "a comma ends a value inside { }: write decimals with a point, and lists in [ ]"
    return choose_from(key, known)


def described(value: object) -> str:
    if value is None:
        return "nothing"
    if isinstance(value, dict):
        return "a mapping"
    if isinstance(value, list):
        return f"a list of {len(value)}"
    if isinstance(value, bool):
        return str(value).lower()
    return f"'{value[:60]}'" if isinstance(value, str) else str(value)


def from_python(value: object, place: Place, depth: int = 0) -> ConfigNode:
    """Returns the tree of a job or pipeline from the Python API. Its paths are relative to the working folder."""
    if depth > limits.JOB_NESTING:
        raise JobError(f"nested more than {limits.JOB_NESTING} deep", place)
    if isinstance(value, ConfigNode):
        return value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    elif isinstance(value, os.PathLike):
        value = os.fspath(value)
    held: Value
    if isinstance(value, Mapping):
        held = {str(k): from_python(v, replace(place, key=str(k)), depth + 1) for k, v in value.items()}
    elif isinstance(value, list | tuple | range):
        held = [from_python(item, place, depth + 1) for item in value]
    elif value is None or isinstance(value, bool | int | float | str):
        held = value
    else:
        raise JobError(f"a job holds text, numbers, lists and mappings, not {type(value).__name__}", place)
    return ConfigNode(held, place, os.getcwd())


def from_flag(key: str, value: str | bool) -> ConfigNode:
    """Returns the value of a flag that stands for a key, as `--max-mismatch` does for `max_mismatch`."""
    place = Place(f"--{key.replace('_', '-')}")
    if isinstance(value, bool):
        return from_python(value, place)
    parts = re.findall(r"[^\s,x\[\]()]+", value) if key in ("shape", "stride") else [value]
    read = [json.loads(part) if re.fullmatch(r"(0|[1-9][0-9]{0,17})(\.[0-9]+)?", part) else part for part in parts]
    return from_python(read[0] if len(read) == 1 else read, place)
