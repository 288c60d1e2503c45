"""Reads the jobs of one command."""

import itertools
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from runner import limits
from runner.accuracy.keys import AccuracyKeys
from runner.errors import JobError, Place, choose_from, shown
from runner.frames import containers
from runner.frames.sinks.keys import OutputKeys
from runner.frames.sources.keys import InputKeys
from runner.frames.sources.listing import natural_order
from runner.golden.keys import GoldenKeys
from runner.job.model import ExecutorConfig, ExecutorKeys, Job
from runner.job.variables import VariableNames, Variables, declared
from runner.job.yaml_file import read_yaml
from runner.keys.kinds import PATH, TEXT, Kind
from runner.keys.model import Keys
from runner.keys.tree import ConfigNode, described, from_python
from runner.stages.core.pipeline import Stages
from runner.storage.template import Template

JobSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]
_SomeKeys = TypeVar("_SomeKeys", bound=Keys)

JOB_KEYS = ["name", "vars", "defaults", "executors", "sweep"]
PIPELINE_FILE_KEYS = ["vars", "pipeline"]
_PARTS = ["input", "pipeline", "output", "golden", "accuracy"]


def load_jobs(
    sources: Iterable[JobSource],
    settings: Mapping[str, ConfigNode],
    only: Collection[str] = (),
    needs_input: bool = True,
) -> list[Job]:
    variables = VariableNames()
    jobs = [load_job(document, file, settings, variables, needs_input) for document, file in documents(sources)]
    require_known(settings, variables.declared | variables.used)
    names = [executor.name for job in jobs for executor in job.executors]
    for name in only:
        if name not in names:
            raise JobError(f"no job has an executor of that name; {choose_from(name, names)}", Place(f"--only {name}"))
    if only:
        jobs = [replace(job, executors=tuple(each for each in job.executors if each.name in only)) for job in jobs]
    return [job for job in jobs if job.executors]


def require_known(settings: Mapping[str, ConfigNode], known: set[str]) -> None:
    for name, value in settings.items():
        if name not in known:
            advice = choose_from(name, sorted(known))
            raise JobError(f"no job has the variable '{name}'; {advice}", replace(value.place, key=""))


def load_pipeline(node: ConfigNode, variables: Variables, wanted: Sequence[tuple[str | None, Place]] = ()) -> Stages:
    """Loads a pipeline from a list of stages or the path of a file, and fills in the job's variables."""
    if not isinstance(node.value, str):
        return Stages.parse(node, wanted)
    document = read_yaml(os.fspath(_read(PATH, node)), node.place)
    if not isinstance(document.value, dict) or "pipeline" not in document.mapping(PIPELINE_FILE_KEYS):
        raise document.error("a pipeline file has its list of stages under 'pipeline:'")
    entries = document.mapping()
    return Stages.parse(variables.with_defaults(declared(entries.get("vars"))).substitute(entries["pipeline"]), wanted)


def documents(sources: Iterable[JobSource]) -> Iterable[tuple[ConfigNode, str | None]]:
    for source in sources:
        if isinstance(source, Mapping):
            yield from_python(source, Place("job")), None
            continue
        paths = [os.path.expanduser(source)]
        if os.path.isdir(folder := paths[0]):
            names = (name for name in os.listdir(folder) if name.lower().endswith((".yaml", ".yml")) and name[0] != ".")
            paths = [os.path.join(folder, name) for name in sorted(names, key=natural_order)]
            if not paths:
                raise JobError(f"{folder} has no *.yaml or *.yml files")
        for path in paths:
            yield read_yaml(path), shown(path)


def load_job(
    document: ConfigNode,
    file: str | None,
    settings: Mapping[str, ConfigNode],
    names: VariableNames,
    needs_input: bool = True,
) -> Job:
    if isinstance(document.value, dict) and "pipeline" in document.value and "executors" not in document.value:
        raise document.value["pipeline"].error("belongs to an executor; a job lists those under 'executors:'")
    entries = document.mapping(JOB_KEYS)
    if "executors" not in entries:
        raise document.error("a job needs the key 'executors'")
    variables = Variables(settings, names).with_defaults(declared(entries.get("vars")))
    name = os.path.splitext(os.path.basename(file))[0] if file else "job"
    if "name" in entries:
        name = _read(TEXT, variables.substitute(entries["name"]))
    executor_keys = [*ExecutorKeys.model_fields, *_PARTS]
    defaults = variables.substitute(entries["defaults"]).mapping(executor_keys) if "defaults" in entries else {}
    listed = variables.substitute(entries["executors"])
    if not isinstance(listed.value, list) or not listed.value:
        raise listed.error(f"expected a list of executors, each starting with '- ', not {described(listed.plain())}")
    executors: dict[str, ExecutorConfig] = {}
    for number, item in enumerate(listed.value):
        given = defaults | item.mapping(executor_keys)
        if not needs_input:
            given["input"] = _server_input(given.get("input", item.holding(None)))
            # A server answers with the last stage's value, whichever values the job's files would take.
            given = {key: node for key, node in given.items() if key not in ("output", "golden", "accuracy")}
        executor = _load_executor(item, given, f"executor-{number}", variables)
        if executor.name in executors:
            raise executor.keys.error(f"another executor is named '{executor.name}'; names are unique in a job", "name")
        executors[executor.name] = executor
    return Job(name, file, tuple(executors.values()))


def _load_executor(
    item: ConfigNode, entries: dict[str, ConfigNode], default_name: str, variables: Variables
) -> ExecutorConfig:
    keys = ExecutorKeys.parse(item.holding({key: node for key, node in entries.items() if key not in _PARTS}))
    # An empty value turns a default off.
    parts = {key: node for key, node in entries.items() if key in _PARTS and node.value is not None}
    for required, example in (("input", "a path"), ("pipeline", "a list of stages, or [] to copy")):
        if required not in parts:
            raise entries.get(required, item).error(f"an executor needs '{required}': {example}")
    input_keys = _with_path(InputKeys, parts["input"])
    outputs = tuple(_with_path(OutputKeys, each) for each in _entries(parts.get("output")))
    goldens = tuple(_with_path(GoldenKeys, each) for each in _entries(parts.get("golden"), _are_files_of_one_golden))
    accuracy = _accuracy(parts["accuracy"], input_keys) if "accuracy" in parts else None
    wanted: dict[str | None, Place] = {}
    for entry in itertools.chain[OutputKeys | GoldenKeys | AccuracyKeys](outputs, goldens, filter(None, [accuracy])):
        wanted.setdefault(entry.from_, entry.place("from"))
    stages = load_pipeline(parts["pipeline"], variables, list(wanted.items()))
    return ExecutorConfig(keys.name or default_name, keys, input_keys, stages, outputs, goldens, accuracy)


def _accuracy(node: ConfigNode, input_keys: InputKeys) -> AccuracyKeys:
    keys = AccuracyKeys.parse(node if isinstance(node.value, dict) else node.holding({"truth": node}))
    if input_keys.pattern or any(path.is_standard_stream for path in input_keys.path):
        raise keys.error("needs an input of files, since the truth goes by their names")
    if input_keys.loop:
        raise input_keys.error("would have 'accuracy' score some frames twice; a sweep loops without it", "loop")
    return keys


def _entries(
    node: ConfigNode | None, is_one_entry: Callable[[list[ConfigNode]], bool] = lambda _: False
) -> list[ConfigNode]:
    """Returns the entries of `output` or `golden`, each of which takes one entry or a list of them."""
    if node is None:
        return []
    if not isinstance(node.value, list) or not node.value or _is_bare_dash(node) or is_one_entry(node.value):
        return [node]
    if len(node.value) > limits.OUTPUTS:
        raise node.error(f"has {len(node.value)} entries, and the most is {limits.OUTPUTS}")
    return node.value


def _are_files_of_one_golden(items: list[ConfigNode]) -> bool:
    """Whether a list has only paths of frames, which are read one after another as a single golden."""
    if any(isinstance(item.value, dict | list) for item in items):
        return False
    return not any(
        Template(path).by_stem or containers.by_extension(path.text) in (*containers.CHECKSUMS, *containers.RECORDS)
        for path in (_read(PATH, item) for item in items)
    )


def _is_bare_dash(node: ConfigNode) -> bool:
    """Whether the user wrote `-` without quotes, which YAML reads as a list of nothing."""
    return node.value == [ConfigNode(None, node.place, node.folder)]


def _server_input(node: ConfigNode) -> ConfigNode:
    """Returns the input for a server. Clients send the frames, so only the key `format` is kept."""
    kept = {"format": node.value["format"]} if isinstance(node.value, dict) and "format" in node.value else {}
    return node.holding({"path": node.holding("-"), **kept})


def _with_path(model: type[_SomeKeys], node: ConfigNode) -> _SomeKeys:
    if _is_bare_dash(node):
        raise node.error("quote this: write '-' for standard input or output")
    return model.parse(node if isinstance(node.value, dict) else node.holding({"path": node}))


def _read(kind: Kind, node: ConfigNode) -> Any:
    try:
        return kind.read(node.plain())
    except ValueError as problem:
        raise node.error(str(problem)) from None
