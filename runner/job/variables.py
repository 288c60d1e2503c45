"""Puts the values of variables in place of `$name` and `${name}`."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from runner import limits
from runner.errors import JobError, Place, choose_from
from runner.job.yaml_file import parse_yaml
from runner.keys.tree import ConfigNode, described

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_REFERENCE = re.compile(rf"\$(?:(\$)|({_NAME})|\{{({_NAME})\}}|(\{{))")


def parse_setting(text: str) -> tuple[str, ConfigNode]:
    """Parses one `--set NAME=VALUE`. The value is YAML if it is a number, a flag, a list, a mapping or quoted."""
    name, equals, value = text.partition("=")
    place = Place(f"--set {text}")
    if not equals or not re.fullmatch(_NAME, name.strip()):
        raise JobError("expected NAME=VALUE", place)
    if re.fullmatch(r"""\[.*\]|\{.*\}|".*"|'.*'|[-+.]?[\w.][\w.+-]*""", value.strip(), re.DOTALL | re.ASCII):
        return name.strip(), parse_yaml(value, place, os.getcwd(), with_lines=False)
    return name.strip(), ConfigNode(value, place, os.getcwd())


def literal(node: ConfigNode) -> ConfigNode:
    """Returns the tree with each `$` doubled, so that none of its text is taken for a variable."""
    if isinstance(node.value, dict):
        return node.holding({key: literal(child) for key, child in node.value.items()})
    if isinstance(node.value, list):
        return node.holding([literal(child) for child in node.value])
    return node.holding(node.value.replace("$", "$$")) if isinstance(node.value, str) else node


def declared(node: ConfigNode | None) -> dict[str, ConfigNode]:
    """Returns the entries of a `vars:` mapping, after checking their names."""
    entries = node.mapping() if node else {}
    for name, value in entries.items():
        if not re.fullmatch(_NAME, name):
            raise value.error("a variable's name has only letters, digits and _, and no $")
    return entries


@dataclass(frozen=True)
class VariableNames:
    """The names of the variables that were declared or used while loading, to catch a `--set` of an unknown one."""

    declared: set[str] = field(default_factory=set)
    used: set[str] = field(default_factory=set)

    @property
    def known(self) -> set[str]:
        return self.declared | self.used


class Variables:
    """The variables that one part of a job can use. Each is expanded once, within the limits on size and depth."""

    def __init__(self, values: Mapping[str, ConfigNode], names: VariableNames) -> None:
        self._values, self._names = values, names
        self._resolved: dict[str, tuple[ConfigNode, int]] = {}  # Each expanded value, and how many nodes it has.
        self._resolving: list[str] = []
        self._size = 0

    def with_defaults(self, defaults: Mapping[str, ConfigNode]) -> "Variables":
        self._names.declared.update(defaults)
        return Variables({**defaults, **self._values}, self._names)

    def followed(self, node: ConfigNode) -> ConfigNode:
        """Returns the list or mapping that a node is, or that it names as a variable, with nothing in it filled in."""
        value, seen = node, set[str]()
        while isinstance(value.value, str) and (reference := _REFERENCE.fullmatch(value.value)):
            if (name := reference[2] or reference[3]) in seen or name not in self._values:
                break
            seen.add(name)
            value = self._values[name]
        self._names.used.update(seen)
        return value if isinstance(value.value, list | dict) else self.substitute(node)

    def substitute(self, node: ConfigNode, depth: int = 0) -> ConfigNode:
        self._grow(1, node)
        if depth > limits.JOB_NESTING:
            raise node.error(f"nested more than {limits.JOB_NESTING} deep")
        if isinstance(node.value, dict):
            return node.holding({key: self.substitute(child, depth + 1) for key, child in node.value.items()})
        if isinstance(node.value, list):
            return node.holding([self.substitute(child, depth + 1) for child in node.value])
        if not isinstance(node.value, str) or "$" not in node.value:
            return node
        # A path that begins with a variable is relative to the folder where that variable was written.
        opening = _REFERENCE.match(node.value)
        name = opening and (opening[2] or opening[3])
        first = self._resolve(name, node, depth) if name else node
        if name and opening and opening.end() == len(node.value):
            return replace(first, place=replace(node.place, key=f"{node.place.key} (${name}, from {_origin(first)})"))
        length = len(node.value)

        def text_for(reference: re.Match[str]) -> str:
            nonlocal length
            text = self._text(reference, node, depth)
            if (length := length + len(text)) > limits.TEXT_LENGTH:
                raise node.error(f"variables make this longer than {limits.TEXT_LENGTH} characters")
            return text

        return ConfigNode(_REFERENCE.sub(text_for, node.value), node.place, first.folder)

    def _text(self, reference: re.Match[str], node: ConfigNode, depth: int) -> str:
        if reference[1]:
            return "$"
        if reference[4]:
            raise node.error("expected ${name}; write $$ for a dollar")
        name = reference[2] or reference[3]
        value = self._resolve(name, node, depth).value
        if value is None or isinstance(value, list | dict):
            raise node.error(f"${name} is {described(value)}, which cannot be part of a text")
        return str(value).lower() if isinstance(value, bool) else str(value)

    def _resolve(self, name: str, used_at: ConfigNode, depth: int) -> ConfigNode:
        self._names.used.add(name)
        if name not in self._values:
            shorter = [known for known in self._values if name.startswith(known)]
            advice = (
                choose_from(name, self._values) if self._values else "declare it under 'vars', or write $$ for a dollar"
            )
            advice = f"write ${{{max(shorter, key=len)}}} where letters follow a name" if shorter else advice
            raise used_at.error(f"unknown variable ${name}; {advice}")
        if name in self._resolving:
            raise used_at.error(f"${name} is defined in terms of itself")
        if name in self._resolved:
            self._grow(self._resolved[name][1], used_at)
        else:
            before = self._size
            self._resolving.append(name)
            expanded = self.substitute(self._values[name], depth + 1)
            self._resolved[name] = expanded, self._size - before
            self._resolving.pop()
        return self._resolved[name][0]

    def _grow(self, values: int, node: ConfigNode) -> None:
        self._size += values
        if self._size > limits.JOB_VALUES:
            raise node.error(f"variables expand to more than {limits.JOB_VALUES} values")


def _origin(node: ConfigNode) -> str:
    return str(replace(node.place, key=""))
