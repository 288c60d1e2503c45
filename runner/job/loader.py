"""Reads the jobs of one command."""

import itertools
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, TypeAlias, TypeVar

from runner import limits
from runner.accuracy.keys import AccuracyKeys
from runner.errors import JobError, Place, choose_from, shown
from runner.frames import containers
from runner.frames.frames import stem_of
from runner.frames.sinks.keys import OutputKeys
from runner.frames.sources.keys import InputKeys
from runner.frames.sources.listing import names_many, natural_order, with_subfolders
from runner.golden.keys import GoldenKeys
from runner.job.matrix import Matrix, Values, plain_values
from runner.job.model import Case, ExecutorConfig, ExecutorKeys, Job, in_case
from runner.job.selection import selected
from runner.job.variables import VariableNames, Variables, declared
from runner.job.yaml_file import read_yaml
from runner.keys.kinds import PATH, TEXT, Kind
from runner.keys.model import Keys
from runner.keys.tree import ConfigNode, described, from_python
from runner.stages.core.pipeline import Stages
from runner.storage.template import Template

JobSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]
_SomeKeys = TypeVar("_SomeKeys", bound=Keys)

JOB_KEYS = ["name", "vars", "matrix", "defaults", "executors", "sweep"]
PIPELINE_FILE_KEYS = ["vars", "pipeline"]
_NESTED_KEYS = ["input", "pipeline", "output", "golden", "accuracy"]  # An executor's keys that ExecutorKeys lacks.


def load_jobs(
    sources: Iterable[JobSource],
    settings: Mapping[str, ConfigNode],
    only: Collection[str] = (),
    needs_input: bool = True,
) -> list[Job]:
    """Returns a job for each file or mapping, or for each of its cases if it has a `matrix`. Raises JobError."""
    jobs, known = list[Job](), set[str]()
    for document, file in documents(sources):
        job_file = JobFile(document, file, settings, needs_input)
        jobs += job_file.load_cases()
        known |= job_file.names.known
    require_known(settings, known)
    return selected(jobs, only) if only else jobs


def require_known(settings: Mapping[str, ConfigNode], known: set[str]) -> None:
    """Raises JobError for a `--set` of a variable that no job has."""
    for name, value in settings.items():
        if name not in known:
            advice = choose_from(name, sorted(known))
            raise JobError(f"no job has the variable '{name}'; {advice}", replace(value.place, key=""))


def load_pipeline(node: ConfigNode, variables: Variables, wanted: Sequence[tuple[str | None, Place]] = ()) -> Stages:
    """Loads a pipeline from a list of stages or the path of a file, and fills in the job's variables.

    `wanted` has the name of each value that an output takes, or None for the last, and where that name is written.
    """
    if not isinstance(node.value, str):
        return Stages.parse(node, wanted)
    document = read_yaml(os.fspath(_read(PATH, node)), node.place)
    if not isinstance(document.value, dict) or "pipeline" not in document.mapping(PIPELINE_FILE_KEYS):
        raise document.error("a pipeline file has its list of stages under 'pipeline:'")
    entries = document.mapping()
    return Stages.parse(variables.with_defaults(declared(entries.get("vars"))).substitute(entries["pipeline"]), wanted)


def documents(sources: Iterable[JobSource]) -> Iterable[tuple[ConfigNode, str | None]]:
    """Yields each job as it is written, with the name of its file if it has one."""
    for source in sources:
        if isinstance(source, Mapping):
            yield from_python(source, Place("job")), None
            continue
        for path in job_files(source):
            yield read_yaml(path), shown(path)


def job_files(source: str | os.PathLike[str]) -> list[str]:
    """Returns the job files in a folder, in order, or else the path itself."""
    if not os.path.isdir(path := os.path.expanduser(source)):
        return [path]
    names = [name for name in os.listdir(path) if name.lower().endswith((".yaml", ".yml")) and name[0] != "."]
    if not names:
        raise JobError(f"{path} has no *.yaml or *.yml files")
    return [os.path.join(path, name) for name in sorted(names, key=natural_order)]


class JobFile:
    """A job as it is written, from which a Job is loaded for each of its cases."""

    def __init__(self, document: ConfigNode, file: str | None, settings: Values, needs_input: bool = True) -> None:
        if isinstance(document.value, dict) and "pipeline" in document.value and "executors" not in document.value:
            raise document.value["pipeline"].error("belongs to an executor; a job lists those under 'executors:'")
        self._entries = document.mapping(JOB_KEYS)
        if "executors" not in self._entries:
            raise document.error("a job needs the key 'executors'")
        self._document, self._file, self._settings, self._needs_input = document, file, settings, needs_input
        self._vars, self._matrix_id = declared(self._entries.get("vars")), object()
        self.names = VariableNames()
        self.variables = Variables(settings, self.names).with_defaults(self._vars)  # Without a case's values.
        self.matrix = Matrix.parse(self.entry("matrix"), self.variables)

    def entry(self, key: str) -> ConfigNode:
        """Returns the value of one of the job's keys, which is empty if the job lacks it."""
        return self._entries.get(key, self._document.holding(None))

    def cases(self, swept: Values) -> list[Values]:
        """Returns the values of each case, leaving out the variables to which a sweep gives the values `swept`."""
        cases = self.matrix.combinations({**self._settings, **swept})
        return [{name: value for name, value in case.items() if name not in swept} for case in cases]

    def load_cases(self) -> list[Job]:
        cases, jobs = self.cases({}), dict[str, Job]()
        for job in (self.load(case, {}) for case in cases):
            if len(cases) * len(job.executors) > limits.EXECUTORS:
                count = f"{len(cases)} cases of {len(job.executors)} executors"
                raise self.matrix.node.error(f"makes {count}, and the limit is {limits.EXECUTORS} executors in all")
            if jobs.setdefault(job.name, job) is not job:
                raise self.matrix.node.error(f"two cases would both be named {job.name}")
        self.matrix.require_used(self.names, cases)
        return list(jobs.values())

    def load(self, values: Values, swept: Values) -> Job:
        """Returns the job with the values of one of its cases, and with those of one of its sweep's combinations."""
        overrides = Variables({**self._settings, **values, **swept}, self.names)
        name = os.path.splitext(os.path.basename(self._file))[0] if self._file else "job"
        if "name" in self._entries:
            name = _read(TEXT, overrides.with_defaults(self._vars).substitute(self._entries["name"]))
        is_case = values or (any(self.matrix.parts) and not swept)  # A list of matrices may have an empty one.
        case = Case(name, plain_values(values), self._matrix_id) if is_case else None
        with in_case(case):
            return Job(case.name if case else name, self._file, self._load_executors(overrides, values), case)

    def _load_executors(self, overrides: Variables, axes: Collection[str]) -> tuple[ExecutorConfig, ...]:
        of_job, known = overrides.with_defaults(self._vars), [*ExecutorKeys.model_fields, *_NESTED_KEYS, "vars"]
        defaults = of_job.followed(self.entry("defaults")).mapping(known)
        listed = of_job.followed(self.entry("executors"))
        if not isinstance(listed.value, list) or not listed.value:
            raise listed.error(
                f"expected a list of executors, each starting with '- ', not {described(listed.plain())}"
            )
        executors: dict[str, ExecutorConfig] = {}
        unused_defaults = set(defaults) - {"vars"}

        @cache  # A large default then counts once toward the limit on values, however many executors take it.
        def default(key: str, variables: Variables) -> ConfigNode:
            unused_defaults.discard(key)
            return variables.substitute(defaults[key])

        for number, item in enumerate(map(of_job.followed, listed.value)):
            if misplaced := item.mapping().get("matrix"):
                raise misplaced.error("belongs to the job; write it at the top, beside 'executors:'")
            own = item.mapping(known)
            own_vars = declared(of_job.followed((defaults | own).get("vars", item.holding(None))))
            for name, value in own_vars.items():
                if name in axes:
                    raise value.error("is an axis of the job's matrix, which would replace this; rename one of them")
            variables = overrides.with_defaults(self._vars | own_vars) if own_vars else of_job
            given = {
                key: variables.substitute(own[key]) if key in own else default(key, variables)
                for key in defaults | own
                if key != "vars"
            }
            if not self._needs_input:
                given["input"] = _server_input(given.get("input", item.holding(None)))
                # A server answers with the last stage's value, whichever values the job's files would take.
                given = {key: node for key, node in given.items() if key not in ("output", "golden", "accuracy")}
            executor = _load_executor(item, given, f"executor-{number}", variables)
            executor = _with_own_goldens(executor) if any(self.matrix.parts) else executor
            if executors.setdefault(executor.name, executor) is not executor:
                raise executor.keys.error(
                    f"another executor is named '{executor.name}'; names are unique in a job", "name"
                )
        for key in sorted(unused_defaults):  # Its variables still count as used, and must exist.
            default(key, of_job)
        return tuple(executors.values())


def _load_executor(
    item: ConfigNode, entries: dict[str, ConfigNode], default_name: str, variables: Variables
) -> ExecutorConfig:
    keys = ExecutorKeys.parse(item.holding({key: node for key, node in entries.items() if key not in _NESTED_KEYS}))
    # An empty value turns a default off.
    parts = {key: node for key, node in entries.items() if key in _NESTED_KEYS and node.value is not None}
    for required, example in (("input", "a path"), ("pipeline", "a list of stages, or [] to copy")):
        if required not in parts:
            raise entries.get(required, item).error(f"an executor needs '{required}': {example}")
    input_keys = _with_path(InputKeys, parts["input"])
    outputs = tuple(_with_path(OutputKeys, each) for each in _entries(parts.get("output")))
    goldens = tuple(_with_path(GoldenKeys, each) for each in _entries(parts.get("golden"), _are_files_of_one_golden))
    accuracy = _accuracy(parts["accuracy"], input_keys) if "accuracy" in parts else None
    input_keys = with_subfolders(input_keys) if accuracy and not accuracy.truth else input_keys
    wanted: dict[str | None, Place] = {}
    for entry in itertools.chain[OutputKeys | GoldenKeys | AccuracyKeys](outputs, goldens, filter(None, [accuracy])):
        wanted.setdefault(entry.from_, entry.place("from"))
    stages = load_pipeline(parts["pipeline"], variables, list(wanted.items()))
    return ExecutorConfig(keys.name or default_name, keys, input_keys, stages, outputs, goldens, accuracy)


def _with_own_goldens(executor: ExecutorConfig) -> ExecutorConfig:
    """Fills in `%stem` in the goldens of a case that reads one file, so other cases' goldens do not count as extra."""
    paths = executor.input.path
    if len(paths) != 1 or names_many(paths[0]) or not (paths[0].extension or os.path.isfile(paths[0])):
        return executor
    stem = stem_of(os.path.basename(paths[0]))
    goldens = tuple(each.for_stem(stem) if each.is_by_stem else each for each in executor.goldens)
    return replace(executor, goldens=goldens)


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
    """Returns the input for a server. Clients send the frames, so only `format` and `decode` are kept."""
    given = node.value if isinstance(node.value, dict) else {}
    kept = {key: value for key, value in given.items() if key in ("format", "decode")}
    return node.holding({"path": node.holding("-"), **kept})


def _with_path(model: type[_SomeKeys], node: ConfigNode) -> _SomeKeys:
    """Parses a mapping of keys, or a bare value as their `path`."""
    if _is_bare_dash(node):
        raise node.error("quote this: write '-' for standard input or output")
    return model.parse(node if isinstance(node.value, dict) else node.holding({"path": node}))


def _read(kind: Kind, node: ConfigNode) -> Any:
    try:
        return kind.read(node.plain())
    except ValueError as problem:
        raise node.error(str(problem)) from None
