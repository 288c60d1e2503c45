"""Refuses executors whose files conflict, and finds those that must wait for an earlier job's output."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from itertools import chain, zip_longest

from runner.errors import JobError, Place, shown
from runner.frames.frames import stem_of
from runner.frames.sinks.keys import OutputKeys
from runner.frames.sources.listing import InputFile, could_match, may_hold_frames, names_many
from runner.job.model import Case, ExecutorConfig, Job
from runner.keys.kinds import UserPath
from runner.storage import streams
from runner.storage.spill import SpillMap, SpillSet
from runner.storage.template import Template
from runner.supervisor.path_index import PathIndex, common_start, fixed_prefixes

_ANY_STEM = "stem"


@dataclass(frozen=True, eq=False)
class ExecutorFiles:
    """The input files of an executor, and the files that one of its outputs will write."""

    executor: ExecutorConfig
    output: OutputKeys | None
    files: Sequence[InputFile] | None  # The input files, or None if an earlier job has yet to write them.

    @cached_property
    def template(self) -> Template | None:
        return Template(self.output.path) if self.output else None

    @cached_property
    def written(self) -> SpillSet:
        """The real path of each output file, or of the first of each numbered sequence."""
        written = SpillSet()
        for path, source in self._paths():
            if path in written and self.template and not self.template.by_number:
                earlier = next(other for same, other in self._paths() if same == path)
                clash = f"{earlier} and {source} would both be written to {shown(path)}"
                raise JobError(f"{clash}; rename one, or narrow the input", self.output_place)
            written.add(path)
        return written

    def _paths(self) -> Iterator[tuple[str, str]]:
        """Yields each output path, with the source name of the input that it is for."""
        if self.template and not self.template.path.is_standard_stream:
            real = _resolver()
            for source in (file.source for file in self.files) if self.template.by_stem and self.files else [_ANY_STEM]:
                yield real(self.template.render(stem_of(source), self.executor.input.start)), source

    @property
    def output_place(self) -> Place:
        assert self.output is not None
        return self.output.place("path")

    @property
    def common_prefix(self) -> str:
        """The text that the real path of each of its output files begins with."""
        assert self.output is not None
        patterns = fixed_prefixes(self.output.path) if self._has_unknown_names else ()
        return reduce(common_start, chain(self.written, patterns))

    def writes_to(self, path: UserPath) -> bool:
        """Whether its output is, or will be, among the files that `path` names."""
        if self.template is None or not self.written:
            return False
        real = os.path.realpath(path)
        if real in self.written or (self._has_unknown_names and self._real_template.match(real)):
            return True
        if Template(path).by_stem:
            theirs = _real(Template(path))
            return any(theirs.match(each) for each in self.written if not self.template.is_single)
        return any(could_match(path, each) for _, each in self._one_of_each_folder.items())

    @property
    def _has_unknown_names(self) -> bool:
        return self.template is not None and (
            self.template.is_numbered or (self.template.by_stem and self.files is None)
        )

    @cached_property
    def _real_template(self) -> Template:
        assert self.template is not None
        return _real(self.template)

    @cached_property
    def _one_of_each_folder(self) -> SpillMap:
        return SpillMap((os.path.dirname(path), path) for path in self.written)


class Writers:
    """The latest writer of each path, among the jobs so far."""

    def __init__(self) -> None:
        self._by_prefix = PathIndex[dict[str, ExecutorFiles]](dict)

    def add(self, writer: ExecutorFiles) -> None:
        if writer.template and writer.written:
            self._by_prefix.at(writer.common_prefix)[os.path.realpath(writer.template.path)] = writer

    def of(self, path: UserPath) -> list[ExecutorConfig]:
        """Returns the executors that write to `path`."""
        candidates = (writer for found in self._by_prefix.near(*fixed_prefixes(path)) for writer in found.values())
        return [writer.executor for writer in candidates if writer.writes_to(path)]


class CaseFiles:
    """The outputs and `%stem` goldens of the cases of one job so far."""

    def __init__(self) -> None:
        self._writers = SpillMap()  # The name of the case that writes each file.
        self._goldens: dict[str, tuple[str, Sequence[InputFile]]] = {}

    def add(self, case: Case, executor_files: Sequence[ExecutorFiles]) -> None:
        """Raises JobError if the case shares an output with an earlier one, or goldens that are of other inputs."""
        for used in executor_files:
            for path in _exclusive_paths(used):
                if (other := self._writers.get(path)) not in (None, case.name):
                    clash = f"{'standard output' if path == '-' else shown(path)} is also the output of {other}"
                    raise JobError(f"{clash}; {_advice(case, other or '')}", used.output_place)
                self._writers[path] = case.name
            for golden in (each for each in used.executor.goldens if each.is_by_stem and used.files):
                assert used.files is not None
                other, files = self._goldens.setdefault(os.path.realpath(golden.path[0]), (case.name, used.files))
                # Each would fail for the other's goldens, as those of inputs that are gone.
                if other != case.name and any(a != b for a, b in zip_longest(_stems(files), _stems(used.files))):
                    clash = f"{golden.title} also has the goldens of {other}, whose inputs have other names"
                    raise golden.error(f"{clash}; {_advice(case, other)}", "path")


def _exclusive_paths(used: ExecutorFiles) -> Iterable[str]:
    """Returns the paths that no other case may write. Numbered files go by their pattern, whatever their numbers."""
    if used.template is None:
        return ()
    if streams.is_stream(name := used.template.render()):
        return ["-"] if name == "-" else ()
    if used.template.is_numbered and not used.template.by_stem:
        return [os.path.realpath(used.template.path)]
    return used.written


def _stems(files: Sequence[InputFile]) -> SpillSet:
    return SpillSet(stem_of(file.source) for file in files)


def _advice(case: Case, other: str) -> str:
    """Names a variable in which the case differs from the one that is named `other`."""
    labels = zip(case.values, case.labels, strict=True)
    differing = (name for name, label in labels if not re.search(rf"[\[,]{re.escape(label)}[,\]]", other))
    return f"put ${next(differing, next(iter(case.values)))} in the path"


def _resolver() -> Callable[[str], str]:
    """Returns a `realpath` that looks at each folder once."""
    real_folder = lru_cache(os.path.realpath)

    def real(path: str) -> str:
        folder, name = os.path.split(path)
        return os.path.realpath(path) if os.path.islink(path) else os.path.join(real_folder(folder), name)

    return real


def reads(executor: ExecutorConfig) -> Iterator[tuple[str, UserPath]]:
    """Yields each path that the executor reads, after its role as messages name it."""
    yield from (("an input", path) for path in executor.input.path if not path.is_standard_stream)
    yield from (
        ("a golden", path) for config in executor.output_configs if config.golden for path in config.golden.path
    )
    yield from (("read by a stage", path) for path in executor.stages.files())
    if executor.accuracy and executor.accuracy.truth:
        yield "the truth", executor.accuracy.truth


def _real(template: Template) -> Template:
    return Template(
        UserPath("/", os.path.realpath(os.path.join(template.path.folder.replace("%", "%%"), template.path.text)))
    )


def refuse_conflicts(executor_files: Sequence[ExecutorFiles]) -> None:
    """Raises JobError if an executor writes a file that another of the same job reads or writes."""
    for at, writer in enumerate(executor_files):
        if writer.template is None:
            continue
        name = writer.template.render()
        if name != "-" and streams.is_stream(name):
            continue
        if writer.template.is_single and (os.path.isdir(name) or writer.template.path.text.endswith("/")):
            raise JobError(f"{shown(name)} is a folder; name a file in it, such as %stem.png", writer.output_place)
        for other in executor_files[:at]:
            if other.template and (
                any(path in other.written for path in writer.written) or name == "-" == other.template.render()
            ):
                whose = "another" if other.executor is writer.executor else "the"
                clash = f"{writer.template} is also {whose} output of '{other.executor.name}'"
                raise JobError(clash, writer.output_place)
        for reader in executor_files:
            for role, path in reads(reader.executor):
                # An output of a kind that the folder's reader passes over does no harm there.
                is_passed_over = role == "an input" and _passes_over(reader.executor, path, name)
                if not is_passed_over and writer.writes_to(path):
                    clash = f"{writer.template} is also {role} of '{reader.executor.name}' ({path})"
                    raise JobError(f"{clash}; write it elsewhere", writer.output_place)
            inputs = map(_resolver(), (file.path for file in reader.files or ()))
            if clashing := next((path for path in inputs if path in writer.written), None):
                raise JobError(
                    f"{shown(clashing)} is also an input of '{reader.executor.name}'; write it elsewhere",
                    writer.output_place,
                )


def refuse_overwriting(reports: Sequence[tuple[str, str]], jobs: Sequence[Job]) -> None:
    """Raises JobError if a report, given as its flag and path, is a file that something else in the command uses."""
    used = {os.path.realpath(job.file): "a job" for job in jobs if job.file}
    for executor in (executor for job in jobs for executor in job.executors):
        used |= {os.path.realpath(path): role for role, path in reads(executor)}
        used |= {
            os.path.realpath(config.output.path): "an output" for config in executor.output_configs if config.output
        }
    for flag, path in reports:
        if role := used.get(os.path.realpath(path)):
            raise JobError(f"{path} is also {role}; write it elsewhere", Place(flag))
        used[os.path.realpath(path)] = f"the file of {flag}"


def _passes_over(reader: ExecutorConfig, path: UserPath, output: str) -> bool:
    return names_many(path) and not may_hold_frames(output, reader.input, path)
