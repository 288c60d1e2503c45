"""Refuses a command in which an output or a report would replace a file that something else in it uses."""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from runner.errors import JobError, Place, shown
from runner.frames.frames import stem_of
from runner.frames.sources.listing import InputFile, may_hold_frames, names_many
from runner.job.model import Case, ExecutorConfig, Job
from runner.keys.kinds import UserPath
from runner.storage import streams
from runner.storage.spill import SpillMap, SpillSet
from runner.supervisor.executor_files import INPUT, ExecutorFiles, cached_realpath, reads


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
                # Each case would take the other's goldens for those of missing inputs, and fail.
                if other != case.name and any(a != b for a, b in zip_longest(_stems(files), _stems(used.files))):
                    clash = f"{golden.title} also has the goldens of {other}, whose inputs have other names"
                    raise golden.error(f"{clash}; {_advice(case, other)}", "path")


def _exclusive_paths(used: ExecutorFiles) -> Iterable[str]:
    """Returns the paths that no other case may write. For numbered files, that is their pattern."""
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
    """Says how to tell the case's paths from those of the case that is named `other`."""
    labels = zip(case.values, case.labels, strict=True)
    differing = (name for name, label in labels if not re.search(rf"[\[,]{re.escape(label)}[,\]]", other))
    name = next(differing, None)
    return f"put ${name} in the path" if name else "give each case a path of its own"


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
                is_passed_over = role == INPUT and _passes_over(reader.executor, path, name)
                if not is_passed_over and writer.writes_to(path):
                    clash = f"{writer.template} is also {role} of '{reader.executor.name}' ({path})"
                    raise JobError(f"{clash}; write it elsewhere", writer.output_place)
            inputs = map(cached_realpath(), (file.path for file in reader.files or ()))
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
        outputs = (config.output.path for config in executor.output_configs if config.output)
        used |= {os.path.realpath(path): "an output" for path in outputs if not path.is_standard_stream}
    for flag, path in reports:
        if role := used.get(os.path.realpath(path)):
            raise JobError(f"{path} is also {role}; write it elsewhere", Place(flag))
        used[os.path.realpath(path)] = f"the file of {flag}"


def _passes_over(reader: ExecutorConfig, path: UserPath, output: str) -> bool:
    return names_many(path) and not may_hold_frames(output, reader.input, path)
