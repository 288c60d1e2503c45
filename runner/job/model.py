"""A job, with its variables filled in and every key checked."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple

from runner import limits
from runner.frames.sinks.keys import OutputKeys
from runner.frames.sources.keys import InputKeys
from runner.golden.keys import GoldenKeys
from runner.job.device_names import DEVICES, DeviceName
from runner.keys.kinds import TEXT, UserPath, choice, number, whole
from runner.keys.model import Keys, key
from runner.stages.core.pipeline import Stages
from runner.storage import streams
from runner.storage.template import file_name, has_name, with_name


class ExecutorKeys(Keys):
    """An executor's keys, other than `input`, `pipeline`, `output` and `golden`."""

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


class OutputConfig(NamedTuple):
    """The output and the golden for one of a pipeline's results. `name` is that of a network's output, if any."""

    value: int  # The number of the pipeline's value.
    name: str | None
    output: OutputKeys | None
    golden: GoldenKeys | None

    def written(self, updates_golden: bool) -> Iterator[tuple[Keys, UserPath, str]]:
        """Yields the keys, path and kind of each output or golden that a run writes."""
        if self.output:
            yield self.output, self.output.path, self.output.kind
        if self.golden and updates_golden:
            yield self.golden, self.golden.path[0], self.golden.written_kind


@dataclass(frozen=True, eq=False)
class ExecutorConfig:
    """One entry of a job's `executors`: its keys, input, pipeline, output and golden, all validated.

    The loader builds it. The supervisor checks it and passes it, in a Task, to the executor process that runs it.
    """

    name: str
    keys: ExecutorKeys
    input: InputKeys
    stages: Stages
    output: OutputKeys | None
    golden: GoldenKeys | None

    @cached_property
    def output_configs(self) -> list[OutputConfig]:
        """One OutputConfig for each output of a final network, with `%name` filled in, or else a single one."""
        paths: list[tuple[Keys, UserPath]] = [(self.output, self.output.path)] if self.output else []
        paths += [(self.golden, path) for path in self.golden.path or (UserPath("", ""),)] if self.golden else []
        names = self.stages.output_names(self.stages.last) if paths else []
        for keys, path in paths:
            if has_name(path) and not names:
                raise keys.error("%name stands for each output of a network, and the pipeline ends in none", "path")
            if names[1:] and not has_name(path):
                advice = "put %name in the path, or pick one with the network's 'outputs'"
                raise keys.error(
                    f"holds one tensor a frame, and the network makes {', '.join(names)}; {advice}", "path"
                )
        by_file: dict[str, str] = {}
        for name in names:
            if (other := by_file.setdefault(file_name(name), name)) != name:
                raise paths[0][0].error(f"the outputs '{other}' and '{name}' would share one file's name", "path")
        return [self._named_output(name, file) for file, name in by_file.items()] or [
            OutputConfig(self.stages.last, None, self.output, self.golden)
        ]

    @property
    def is_resumable(self) -> bool:
        """Whether no path is a pipe or a device, since a resumed run cannot seek in those."""
        return not any(map(streams.is_stream, self._paths()))

    @property
    def is_piped(self) -> bool:
        return any(map(streams.is_pipe, self._paths()))

    def _paths(self) -> Iterator[str]:
        paths = (
            *self.input.path,
            *([self.output.path] if self.output else []),
            *(self.golden.path if self.golden else ()),
        )
        return ("-" if path.is_standard_stream else os.fspath(path) for path in paths)

    def _named_output(self, name: str, file: str) -> OutputConfig:
        output = self.output and self.output.model_copy(update={"path": with_name(self.output.path, file)})
        paths = tuple(with_name(path, file) for path in self.golden.path) if self.golden else ()
        return OutputConfig(
            self.stages.last, name, output, self.golden and self.golden.model_copy(update={"path": paths})
        )


@dataclass(frozen=True, eq=False)
class Job:
    """One job file, or one mapping from the Python API: a name, and the executors that run together.

    `load_jobs` builds it for the commands and the API, which hand it to a supervisor.
    """

    name: str
    file: str | None
    executors: tuple[ExecutorConfig, ...]
