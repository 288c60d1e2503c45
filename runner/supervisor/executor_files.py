"""The files that executors read and write, and which earlier executors write a given path."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from itertools import chain

from runner.errors import JobError, Place, shown
from runner.frames.frames import stem_of
from runner.frames.sinks.keys import OutputKeys
from runner.frames.sources.listing import InputFile, could_match, names_many
from runner.job.model import ExecutorConfig
from runner.keys.kinds import UserPath
from runner.storage.spill import SpillMap, SpillSet
from runner.storage.template import Template
from runner.supervisor.path_index import PathIndex, common_start, fixed_prefixes

_ANY_STEM = "%stem"  # Stands for the input files while their names are unknown.
# The roles in which an executor reads a path, worded for messages.
INPUT, GOLDEN, STAGE_FILE, TRUTH = "an input", "a golden", "read by a stage", "the truth"


@dataclass(frozen=True, eq=False)
class ExecutorFiles:
    """The input files of an executor, and the files that one of its outputs will write."""

    executor: ExecutorConfig
    output: OutputKeys | None
    files: Sequence[InputFile] | None  # The input files, or None if their names are not known yet.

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
            real = cached_realpath()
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
        return [writer.executor for writer in self._writing_to(path)]

    def will_be_one_file(self, path: UserPath) -> bool:
        """Whether `path` is sure to name a single file once the jobs so far have run, and not a folder or a pattern."""
        real = os.path.realpath(path)
        return not names_many(path) and all(real in writer.written for writer in self._writing_to(path))

    def _writing_to(self, path: UserPath) -> Iterator[ExecutorFiles]:
        candidates = (writer for found in self._by_prefix.near(*fixed_prefixes(path)) for writer in found.values())
        return (writer for writer in candidates if writer.writes_to(path))


def reads(executor: ExecutorConfig) -> Iterator[tuple[str, UserPath]]:
    """Yields the role and the path of everything that the executor reads."""
    yield from ((INPUT, path) for path in executor.input.path if not path.is_standard_stream)
    yield from ((GOLDEN, path) for config in executor.output_configs if config.golden for path in config.golden.path)
    yield from ((STAGE_FILE, path) for path in executor.stages.files())
    if executor.accuracy and executor.accuracy.truth:
        yield TRUTH, executor.accuracy.truth


def cached_realpath() -> Callable[[str], str]:
    """Returns a `realpath` that looks at each folder once."""
    real_folder = lru_cache(os.path.realpath)

    def real(path: str) -> str:
        folder, name = os.path.split(path)
        return os.path.realpath(path) if os.path.islink(path) else os.path.join(real_folder(folder), name)

    return real


def _real(template: Template) -> Template:
    """Returns the template with its links followed."""
    return Template(
        UserPath("/", os.path.realpath(os.path.join(template.path.folder.replace("%", "%%"), template.path.text)))
    )
