"""Producer: where an attempt's products come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

from runner.errors import RunnerError
from runner.frames.frame_log import FrameLog
from runner.frames.frames import FramesOrRecord
from runner.frames.sources.listing import Listing
from runner.frames.sources.sequence import FileSequence, InputRange
from runner.process.progress import Progress
from runner.storage.state import StaleCheckpoint, State
from runner.task.task import Task

Fingerprints = Iterable[tuple[str, str]]


class Drained(Exception):
    """The run was asked to stop, and has not reached the end of its input."""


class Producer(ABC):
    """Its methods are called in the order in which they stand here."""

    files: FileSequence

    def __init__(self, task: Task, progress: Progress) -> None:
        self._task, self._progress = task, progress

    @abstractmethod
    def open(self, resumed: tuple[State, FrameLog] | None) -> None: ...

    @abstractmethod
    def fingerprints(self) -> Fingerprints:
        """Of the files that the result depends on, from before they were read."""

    def check(self) -> None:  # noqa: B027 (shards have checked for the join)
        """Finds what it can before any output is opened."""

    def prepare(self, deliver: Callable[[FramesOrRecord], None]) -> None:
        self._deliver = deliver

    @abstractmethod
    def run(self) -> None:
        """Raises Drained after `drain`."""

    @abstractmethod
    def drain(self) -> None:
        """From another thread, at any time."""

    def _sequence(
        self, resumed: tuple[State, FrameLog] | None, listing: Listing | None, part: InputRange | None
    ) -> FileSequence:
        keys, skips = self._task.executor.input, self._task.executor.keys.on_bad_input == "skip"
        return FileSequence(keys, skips, on_progress=self._progress.tick, resumed=resumed, listing=listing, part=part)

    def _saved_split(self) -> State:
        try:
            saved = self._task.split_store.load()
        except StaleCheckpoint as reason:
            raise RunnerError(f"the shards cannot run, as {reason}") from None
        if saved is None or saved["split"] != self._task.split:
            raise RunnerError("the list of shards is gone, or another run has replaced it")
        return saved
