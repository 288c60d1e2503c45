"""The messages that the submitting process and a cluster's nodes exchange. Frames are never among them."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from runner.report.spans import Span
from runner.result import ExecutorResult


class Unusable(NamedTuple):
    """A worker cannot serve as a node. One that can answers its inspection with a Machine instead."""

    problem: str


class CallRequest(NamedTuple):
    """The submitter asks a node to run `function(context, argument)`, where `context` is a CallContext."""

    function: Callable[[Any, Any], Any]
    argument: Any


class ExecutorStarted(NamedTuple):
    """An executor's process has started on the node."""

    name: str
    devices: list[str]


class ExecutorProgressed(NamedTuple):
    """The progress in an executor's latest heartbeat."""

    name: str
    frames: int
    total: int | None
    fps: float


class ExecutorBuilding(NamedTuple):
    """An executor's latest heartbeat says that it is building kernels."""

    name: str


class ExecutorPrinted(NamedTuple):
    """A line that an executor's process has printed."""

    name: str
    line: str


class ExecutorNoted(NamedTuple):
    """A note about an executor, which the user sees at once."""

    name: str
    note: str


class ExecutorFinished(NamedTuple):
    """An executor's result, without its pictures. The scheduler keeps messages for a while, so they must be small."""

    name: str
    result: ExecutorResult


class JobWaiting(NamedTuple):
    """A job is waiting for something that another process on the node holds."""

    awaited: str


class SweepNotice(NamedTuple):
    """A line for the user from a sweep's run, such as what the run is waiting for."""

    text: str


class JobAnswer(NamedTuple):
    """What a node returns once all the executors that it was sent have ended. A sweep's run returns an Outcome."""

    results: list[ExecutorResult]  # In the order of the tasks, and with their pictures.
    spans: dict[str, list[Span]]  # Timed by the time of day, which is the only clock that nodes share.


ExecutorMessage: TypeAlias = (
    ExecutorStarted | ExecutorProgressed | ExecutorBuilding | ExecutorPrinted | ExecutorNoted | ExecutorFinished
)
NodeMessage: TypeAlias = ExecutorMessage | JobWaiting | SweepNotice  # What a node sends while a call is running.
