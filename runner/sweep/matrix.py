"""Reads the `sweep:` of each job, and makes a job of each combination of its values."""

import itertools
import json
import math
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from runner import limits
from runner.errors import choose_from
from runner.job.loader import JOB_KEYS, JobSource, documents, load_job, require_known
from runner.job.model import Job, SweepKeys
from runner.job.variables import VariableNames, Variables, declared, parse_setting
from runner.keys.tree import ConfigNode, described

_Matrix = dict[str, list[ConfigNode]]


@dataclass(frozen=True, eq=False)
class Combination:
    """A job, loaded with one value for each variable of its matrix."""

    job: Job
    keys: SweepKeys
    values: dict[str, Any]  # The value of each of the matrix's variables, as written in the job.
    flags: str  # The `--set` flags that make `runner run` run this combination.


def load_combinations(sources: Iterable[JobSource], settings: Mapping[str, ConfigNode]) -> list[Combination]:
    known: set[str] = set()
    combinations: dict[tuple[str, str], Combination] = {}
    for document, file in documents(sources):
        for each in _combinations_of_job(document, file, settings, known):
            if combinations.setdefault((each.job.name, values_key(each.values)), each) is not each:
                raise document.error(
                    f"another job is named '{each.job.name}', and a sweep's points go by that; set 'name'"
                )
    require_known(settings, known)
    return list(combinations.values())


def values_key(values: Mapping[str, Any]) -> str:
    return json.dumps(values, sort_keys=True)


def _combinations_of_job(
    document: ConfigNode, file: str | None, settings: Mapping[str, ConfigNode], known: set[str]
) -> Iterator[Combination]:
    entries, names = document.mapping(JOB_KEYS) if "pipeline" not in document.mapping() else {}, VariableNames()
    variables = Variables(settings, names).with_defaults(declared(entries.get("vars")))
    sweep = entries.get("sweep", document.holding(None))
    written = dict(sweep.mapping([*SweepKeys.model_fields, "matrix"]))
    matrices = _apply_settings(_matrices(written.pop("matrix", sweep.holding(None)), variables), settings)
    keys = SweepKeys.parse(variables.substitute(sweep.holding(written)))
    if (count := sum(math.prod(map(len, matrix.values())) for matrix in matrices)) > limits.SWEEP_POINTS:
        raise sweep.error(f"has {count} combinations, and the limit is {limits.SWEEP_POINTS}")
    every = (dict(zip(matrix, row, strict=True)) for matrix in matrices for row in itertools.product(*matrix.values()))
    for chosen in {values_key(_plain(each)): each for each in every}.values():
        job = load_job(document, file, {**settings, **chosen}, names)
        flags = (_flag(name, value) for name, value in {**chosen, **settings}.items() if name in names.used)
        yield Combination(job, keys, _plain(chosen), " ".join(flags))
    for name, values in (axis for matrix in matrices for axis in matrix.items()):
        if name not in names.used:
            is_typo = name not in names.declared and choose_from(name, names.used).startswith("did")
            advice = (
                choose_from(name, names.used) if is_typo else f"write ${name} where it applies, as in '{name}: ${name}'"
            )
            raise values[0].error(f"nothing in the job uses the variable '{name}'; {advice}")
    known |= names.used | names.declared


def _matrices(node: ConfigNode, variables: Variables) -> list[_Matrix]:
    matrices = []
    for each in node.value if isinstance(node.value, list) and node.value else [node]:
        matrices.append(matrix := _Matrix())
        for name, written in declared(each).items():
            axis = written if isinstance(written.value, list) else variables.substitute(written)
            matrix[name] = axis.value if isinstance(axis.value, list) else [axis]
            if axis.value is None or not matrix[name]:
                raise axis.error(f"expected a list of values, such as [1, 4, 16], not {described(axis.plain())}")
    return matrices


def _apply_settings(matrices: list[_Matrix], settings: Mapping[str, ConfigNode]) -> list[_Matrix]:
    """Fixes each axis that `--set` names at that value.

    If some of the matrices list the value, those that list only other values are dropped, since the values in one
    matrix belong together.
    """
    for name, value in settings.items():
        with_value = [matrix for matrix in matrices if any(_is_same(value, each) for each in matrix.get(name, ()))]
        matrices = [matrix for matrix in matrices if not with_value or name not in matrix or matrix in with_value]
        for matrix in (each for each in matrices if name in each):
            matrix[name] = [next((each for each in matrix[name] if _is_same(value, each)), value)]
    return matrices


def _is_same(setting: ConfigNode, written: ConfigNode) -> bool:
    return bool(setting.plain() == _as_flag_value(written))


def _plain(values: Mapping[str, ConfigNode]) -> dict[str, Any]:
    plain: dict[str, Any] = json.loads(json.dumps({name: value.plain() for name, value in values.items()}))
    return plain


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


def _flag(name: str, node: ConfigNode) -> str:
    value = _as_flag_value(node)
    is_bare = isinstance(value, str) and value[:1] not in "[{'\"" and parse_setting(f"{name}={value}")[1].value == value
    return f"--set {shlex.quote(f'{name}={value if is_bare else json.dumps(value)}')}"
