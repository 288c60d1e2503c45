"""A job, with its variables filled in and every key checked."""

from dataclasses import dataclass
from typing import Annotated

from runner import limits
from runner.frames.sinks.keys import OutputKeys
from runner.frames.sources.keys import InputKeys
from runner.golden.keys import GoldenKeys
from runner.job.device_names import DEVICES, DeviceName
from runner.keys.kinds import TEXT, choice, number, whole
from runner.keys.model import Keys, key
from runner.stages.pipeline import Stages


class ExecutorKeys(Keys):
    """An executor's keys, other than `input`, `pipeline`, `output` and `golden`."""

    name: Annotated[str | None, TEXT] = key("Unique in the job. By default `executor-N`, counting from 0.", None)
    devices: Annotated[tuple[DeviceName, ...], DEVICES] = key("Those that it has to itself. `auto` by default.", ())
    batch: Annotated[int | None, whole(1, limits.BATCH)] = key(
        "Frames in a launch. Chosen for the device by default.", None
    )
    depth: Annotated[int | None, whole(1, limits.DEPTH)] = key("Batches in flight on each device. Likewise.", None)
    timeout: Annotated[float, number(0.001)] = key(
        "Seconds without a finished frame or build before it is killed. Waiting on a pipe does not count.", 300
    )
    on_bad_input: Annotated[str, choice(("fail", "skip"))] = key(
        "`skip` leaves out an unreadable file of several, and lists it in the result.", "fail"
    )


@dataclass(frozen=True, eq=False)
class Executor:
    name: str
    keys: ExecutorKeys
    input: InputKeys
    stages: Stages
    output: OutputKeys | None
    golden: GoldenKeys | None


@dataclass(frozen=True, eq=False)
class Job:
    name: str
    file: str | None
    executors: tuple[Executor, ...]
