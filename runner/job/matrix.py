"""Reads a `matrix:`, of a job or of its sweep, and lists the combinations of its values."""

import itertools
import json
import math
import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from runner import limits
from runner.errors import choose_from
from runner.job.variables import VariableNames, Variables, declared, parse_setting
from runner.keys.tree import ConfigNode, described

Values: TypeAlias = Mapping[str, ConfigNode]
_Axes: TypeAlias = dict[str, list[ConfigNode]]


@dataclass(frozen=True)
class Matrix:
    """One mapping from variables to their lists of values, or several, whose combinations follow each other."""

    node: ConfigNode
    parts: list[_Axes]

    @classmethod
    def parse(cls, node: ConfigNode, variables: Variables) -> Self:
        """Parses a `matrix:`. An empty one has a single combination, of no values."""
        parts = []
        for each in node.value if isinstance(node.value, list) and node.value else [node]:
            parts.append(axes := _Axes())
            for name, written in declared(each).items():
                axis = written if isinstance(written.value, list) else variables.substitute(written)
                axes[name] = axis.value if isinstance(axis.value, list) else [axis]
                if axis.value is None or not axes[name]:
                    raise axis.error(f"expected a list of values, such as [1, 4, 16], not {described(axis.plain())}")
        return cls(node, parts)

    def combinations(self, settings: Values) -> list[Values]:
        """Returns each distinct combination, in which the last axis varies fastest. `settings` pin their axes."""
        parts = self._pinned(settings)
        if (count := sum(math.prod(map(len, axes.values())) for axes in parts)) > limits.COMBINATIONS:
            raise self.node.error(f"has {count} combinations, and the limit is {limits.COMBINATIONS}")
        every = (dict(zip(axes, row, strict=True)) for axes in parts for row in itertools.product(*axes.values()))
        return list({values_key(plain_values(each)): each for each in every}.values())

    def require_used(self, names: VariableNames, combinations: Iterable[Values]) -> None:
        """Raises JobError for an axis of those combinations that was not used while they were loaded."""
        for name in dict.fromkeys(name for chosen in combinations for name in chosen if name not in names.used):
            advice = choose_from(name, names.used)
            if name in names.declared or not advice.startswith("did"):
                advice = f"write ${name} where it applies, as in '{name}: ${name}'"
            if name in ("include", "exclude"):  # As in GitHub Actions.
                advice = "to run only some combinations, make 'matrix' a list of matrices"
            first = next(axes[name][0] for axes in self.parts if name in axes)
            raise first.error(f"nothing in the job uses the variable '{name}'; {advice}")

    def _pinned(self, settings: Values) -> list[_Axes]:
        """Fixes each axis that `settings` name at that value.

        If some of the parts list the value, those that list only other values are dropped, since the values in one
        part belong together.
        """
        parts = self.parts
        for name, value in settings.items():
            listed = [next((each for each in axes.get(name, ()) if _is_same(value, each)), None) for axes in parts]
            parts = [
                axes | {name: [same or value]} if name in axes else axes
                for axes, same in zip(parts, listed, strict=True)
                if same or name not in axes or not any(listed)
            ]
        return parts


def plain_values(values: Values) -> dict[str, Any]:
    """Returns the values as they are written, in types that JSON can hold."""
    plain: dict[str, Any] = json.loads(json.dumps({name: value.plain() for name, value in values.items()}))
    return plain


def values_key(values: Mapping[str, Any]) -> str:
    return json.dumps(values, sort_keys=True)


def set_flag(name: str, node: ConfigNode) -> str:
    """Returns the `--set` flag that gives a variable this value, quoted for a shell."""
    value = _as_flag_value(node)
    is_bare = isinstance(value, str) and value[:1] not in "[{'\"" and parse_setting(f"{name}={value}")[1].value == value
    return f"--set {shlex.quote(f'{name}={value if is_bare else json.dumps(value)}')}"


def _is_same(setting: ConfigNode, written: ConfigNode) -> bool:
    """Whether a setting names a listed value: by its path from the working folder, or else as a case's name has it."""
    if setting.folder != written.folder and setting.plain() == _as_flag_value(written):
        return True
    return bool(setting.plain() == written.plain())


def _as_flag_value(node: ConfigNode) -> Any:
    """Returns a job's value as `--set` would give it, with paths relative to the working folder, not the job file."""
    if isinstance(node.value, dict):
        return {name: _as_flag_value(each) for name, each in node.value.items()}
    if isinstance(node.value, list):
        return list(map(_as_flag_value, node.value))
    if isinstance(node.value, str) and node.value and not node.value.startswith(("/", "~")):
        path = os.path.join(node.folder, node.value)
        if node.folder != os.getcwd() and (os.path.exists(path) or ("*" in path and "/" in node.value)):
            return os.path.relpath(path)
    return node.value
