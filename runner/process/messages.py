"""Every message that a child process and its parent exchange. Frames are never among them."""

from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

from runner.errors import RunnerError
from runner.report.sample import Sample
from runner.report.spans import Span
from runner.result import ExecutorResult


class Call(NamedTuple):
    """The parent's first message, which names the function that the child is to run."""

    entry_point: str  # As in "runner.executor.main:run_executor".
    args: tuple[Any, ...]


class ExecutorCommand(Enum):
    """What a parent may ask of an executor that is running."""

    DRAIN = auto()  # Finish the batches in flight, save a checkpoint and stop.
    START_TIMING = auto()  # Begin to measure, since every executor of a timed run has warmed up.


class Heartbeat(NamedTuple):
    """An executor's progress, which it sends ten times a second."""

    frames: int = 0  # Includes the frames from before a resume.
    total: int | None = None
    seconds: float = 0.0
    fps: float = 0.0
    resumed_from: int = 0
    work: int = 0  # Changes with every finished build, launch and frame.
    is_waiting: bool = False  # Whether it is blocked on a pipe, which does not count towards its time-out.
    setup_seconds: float = 0.0
    is_building: bool = False  # Whether its start is held up by kernels that are not in the cache.

    def copy_to(self, result: ExecutorResult) -> None:
        result.frames, result.resumed_from, result.fps = self.frames, self.resumed_from, self.fps
        result.setup_seconds, result.seconds = self.setup_seconds, self.seconds


class Note(NamedTuple):
    """Text that the user sees at once, and again in the result."""

    text: str


class Traced(NamedTuple):
    """The steps that an executor has timed for `--trace` since its last such message."""

    spans: list[Span]


class WarmedUp(NamedTuple):
    """An executor in a timed run has built its kernels, and has `depth` batches in flight."""


class Measured(NamedTuple):
    """The measurement of a timed run. The executor keeps running, as a load for the others, until it is killed."""

    sample: Sample


class Finished(NamedTuple):
    """An executor's last message."""

    result: ExecutorResult
    is_crash: bool = False  # Whether `retries` applies.


class Answered(NamedTuple):
    """The last message of a child that was started to find something out, such as the list of devices."""

    value: Any


class Failed(NamedTuple):
    """The last message of a child whose entry point raised a RunnerError."""

    error: RunnerError


Update: TypeAlias = Heartbeat | Note | Traced | WarmedUp | Measured
LastMessage: TypeAlias = Finished | Answered | Failed
