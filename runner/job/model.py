"""A job, with its variables filled in and every key checked."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, TypeVar

from runner import limits
from runner.accuracy.keys import AccuracyKeys
from runner.errors import JobError, value_text
from runner.frames.sinks.keys import OutputKeys
from runner.frames.sources.keys import InputKeys
from runner.frames.spec import FrameSpec
from runner.golden.keys import GoldenKeys
from runner.job.device_names import DEVICES, DeviceName
from runner.job.output_config import OutputConfig
from runner.keys.kinds import TEXT, UserPath, choice, number, whole
from runner.keys.model import Keys, key
from runner.stages.core.pipeline import AddedStage, Stages
from runner.storage import streams
from runner.storage.template import file_name, has_name, with_name

_Entry = TypeVar("_Entry", OutputKeys, GoldenKeys)


class ExecutorKeys(Keys):
    """An executor's keys, other than `input`, `pipeline`, `output`, `golden` and `accuracy`."""

    name: Annotated[str | None, TEXT] = key(
        "The executor's name, which is unique in the job. By default `executor-N`, counting from 0.", None
    )
    devices: Annotated[tuple[DeviceName, ...], DEVICES] = key(
        "The devices that the executor runs on, and has exclusive use of. By default `auto`.", ()
    )
    batch: Annotated[int | None, whole(1, limits.BATCH)] = key(
        "The number of frames in one kernel launch. By default it is chosen for the device.", None
    )
    depth: Annotated[int | None, whole(1, limits.DEPTH)] = key(
        "The number of batches in flight on each device. By default it is chosen for the device.", None
    )
    timeout: Annotated[float, number(0.001)] = key(
        "The seconds that the executor may go without finishing a frame or a kernel build before it is killed. "
        "Waiting on a pipe or a lock does not count.",
        300,
    )
    retries: Annotated[int, whole(0, 1000)] = key(
        "The number of times to restart the executor from its last checkpoint, after a crash or a time-out.", 0
    )
    on_bad_input: Annotated[str, choice(("fail", "skip"))] = key(
        "What to do if one of several input files is unreadable. `skip` leaves it out, and lists it in the result.",
        "fail",
    )
    shards: Annotated[int, whole(1, limits.SHARDS)] = key(
        "The number of ranges to split the input into, which a cluster can run on different nodes.", 1
    )


class SweepKeys(Keys):
    """A sweep's keys, other than `matrix`."""

    repeats: Annotated[int, whole(1, 1000)] = key("The number of timed runs of each point.", 5)
    min_seconds: Annotated[float, number(0.001, 3600)] = key(
        "The minimum length of each timed run, in seconds. The input loops to fill that time.", 2
    )


@dataclass(frozen=True, eq=False)
class ExecutorConfig:
    """One entry of a job's `executors`: its keys, input, pipeline, outputs and goldens, all validated.

    The loader builds it. The supervisor checks it and passes it, in a Task, to the executor process that runs it.
    """

    name: str
    keys: ExecutorKeys
    input: InputKeys
    stages: Stages
    outputs: tuple[OutputKeys, ...] = ()
    goldens: tuple[GoldenKeys, ...] = ()
    accuracy: AccuracyKeys | None = None

    @cached_property
    def output_configs(self) -> list[OutputConfig]:
        """The outputs and goldens, with `%name` filled in. Those of the same value are paired, in order.

        An executor with neither has one OutputConfig, for its last value.
        """
        outputs, goldens = self._for_each_name(self.outputs), self._for_each_name(self.goldens)
        readers = Counter(value for value, *_ in (*outputs, *goldens))
        readers.update([self.stages.requested[self.accuracy.from_]] if self.accuracy else [])
        is_held, configs = bool(goldens or self.accuracy), list[OutputConfig]()
        for value, name, output in outputs:
            paired = next((at for at, each in enumerate(goldens) if each[:2] == (value, name)), None)
            golden = None if paired is None else goldens.pop(paired)[2]
            options = output.write_options(self.input)
            own_key = -1 - len(configs)  # Negative, so that no value of the pipeline has it.
            configs.append(OutputConfig(value, name, output, golden, is_held, options, own_key, readers[value] == 1))
        configs += [OutputConfig(value, name, None, golden, is_held) for value, name, golden in goldens]
        return configs or [OutputConfig(self.stages.last, None, None, None)]

    def stages_for(self, first: FrameSpec | None) -> Stages:
        """Returns the pipeline, with a conversion for each output that cannot hold what it makes of that frame."""
        added = []
        for config in (each for each in self.output_configs if first and each.output):
            assert first is not None and config.output is not None
            kind = self.stages.kind(config.value)
            # What a python stage returns is known beforehand only if a later stage or a video needs it to be.
            is_known = kind == "frames" or (kind == "any" and config.output.kind == "video")
            if is_known and config.conversion(self.stages.values(first)[config.value].spec):
                key = config.value if config.is_only_reader else config.own_key
                added.append(AddedStage(config.converter(on_device=True), config.value, key))
        return self.stages.with_added(added)

    @property
    def skips_bad_input(self) -> bool:
        return self.keys.on_bad_input == "skip"

    @property
    def is_resumable(self) -> bool:
        """Whether no path is a pipe or a device, since a resumed run cannot seek in those."""
        return not any(map(streams.is_stream, self._paths()))

    @property
    def is_piped(self) -> bool:
        return any(map(streams.is_pipe, self._paths()))

    def _paths(self) -> Iterator[str]:
        entries: tuple[OutputKeys | GoldenKeys, ...] = (*self.outputs, *self.goldens)
        paths = (*self.input.path, *(path for keys in entries for path in _paths_of(keys)))
        return ("-" if path.is_standard_stream else os.fspath(path) for path in paths)

    def _for_each_name(self, entries: Sequence[_Entry]) -> list[tuple[int, str | None, _Entry]]:
        """Returns each entry with its value and output name. It is repeated for each of a network's outputs."""
        found: list[tuple[int, str | None, _Entry]] = []
        for keys in entries:
            value = self.stages.requested[keys.from_] if keys.from_ else self.stages.last
            names = self.stages.output_names(value)
            _check_names(keys, names)
            found += [(value, name, _named(keys, name)) for name in names] or [(value, None, keys)]
        _refuse_repeated_paths(keys for *_, keys in found)
        return found


def _paths_of(keys: OutputKeys | GoldenKeys) -> tuple[UserPath, ...]:
    return keys.path if isinstance(keys, GoldenKeys) else (keys.path,)


def _check_names(keys: OutputKeys | GoldenKeys, names: list[str]) -> None:
    """Raises JobError unless the paths have `%name` where a network's outputs need it, and only for a network."""
    for path in _paths_of(keys) or (UserPath("", ""),):
        if has_name(path) and not names:
            which = f"'{keys.from_}' is not a whole network's value" if keys.from_ else "the pipeline ends in none"
            raise keys.error(f"%name stands for each output of a network, and {which}", "path")
        if names[1:] and not has_name(path):
            advice = "put %name in the path, or pick one with the network's 'outputs'"
            advice += f" or with 'from: {keys.from_}.{names[0]}'" if keys.from_ else ""
            raise keys.error(f"holds one tensor a frame, and the network makes {', '.join(names)}; {advice}", "path")
    by_file: dict[str, str] = {}
    for name in names:
        if (other := by_file.setdefault(file_name(name), name)) != name:
            raise keys.error(f"the outputs '{other}' and '{name}' would share one file's name", "path")


def _named(keys: _Entry, name: str) -> _Entry:
    paths = tuple(with_name(path, file_name(name)) for path in _paths_of(keys))
    return keys.model_copy(update={"path": paths if isinstance(keys, GoldenKeys) else paths[0]})


def _refuse_repeated_paths(entries: Iterable[OutputKeys | GoldenKeys]) -> None:
    first_with: dict[str, Keys] = {}
    for keys in entries:
        for path in _paths_of(keys):
            first = first_with.setdefault("-" if path.is_standard_stream else os.path.realpath(path), keys)
            if first is not keys:
                name, line = "standard output" if path.is_standard_stream else path, first.place("path").line
                where = f"; the first is on line {line}" if line else ""
                raise keys.error(f"{name} is the path of two entries{where}", "path")


@dataclass(frozen=True, eq=False)
class Case:
    """The combination of a job's `matrix` that a Job was loaded with."""

    job_name: str  # Without the values.
    values: dict[str, Any]  # As they are written.
    matrix_id: object  # The same object for all the cases of one job.

    @property
    def labels(self) -> list[str]:
        return [f"{name}={value_text(value)}" for name, value in self.values.items()]

    @property
    def name(self) -> str:
        return f"{self.job_name}[{','.join(self.labels)}]" if self.values else self.job_name


@contextmanager
def in_case(case: Case | None) -> Iterator[None]:
    """Adds the name of the case, if there is one, to any JobError."""
    try:
        yield
    except JobError as error:
        if case is None:
            raise
        raise JobError(f"{error.message} (in {case.name})", error.place) from None


@dataclass(frozen=True, eq=False)
class Job:
    """A job file, a mapping from the Python API, or a case of either: a name, and the executors that run together.

    `load_jobs` builds it for the commands and the API, which hand it to a supervisor.
    """

    name: str
    file: str | None
    executors: tuple[ExecutorConfig, ...]
    case: Case | None = None

    @property
    def is_piped(self) -> bool:
        return any(executor.is_piped for executor in self.executors)

    @property
    def group(self) -> object:
        """A key that only the cases of one job share. Jobs with the same key may run side by side."""
        return self.case.matrix_id if self.case else self
