"""The interface of a sink that takes part in checkpoints and in the verdict."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence

from runner.checkpoint.checkpoints import Phase
from runner.frames.frame_log import FrameLog
from runner.frames.md5 import PendingMd5
from runner.frames.sinks.output_files import IsBad
from runner.frames.sinks.sink import Sink
from runner.frames.sinks.writer import Writer
from runner.frames.sources.sequence import FileSequence
from runner.result import ExecutorResult
from runner.storage.state import State


class ResumableSink(Sink):
    """A sink whose files take their final names only after its verdict has been saved. A SinkGroup calls it."""

    title = ""  # What to call it in a message, if the executor has several sinks.

    def follow_verdict(self, is_bad: IsBad) -> None:
        """Takes the function that says which input files have failed any of the executor's checks."""

    def begin(self, source: FileSequence) -> None:
        """Takes the input, once that is open and before the first frame is written, also after a resume."""

    def is_bad(self, source: str | None) -> bool:
        """After `finish` or `resume`, returns whether that input file, or any for None, has failed its own golden."""
        return False

    def failed_files(self) -> Sequence[str]:
        """Once every sink has finished, returns the paths of the files that will get `.failed` names."""
        return ()

    def require_files(self, phase: Phase) -> None:
        """Once every sink has resumed, raises StaleCheckpoint if a file that it had completed has changed."""

    @abstractmethod
    def open_writers(self) -> Iterable[Writer]:
        """Returns the writers of the output files that may get more frames."""

    @abstractmethod
    def finish(self, source: FileSequence) -> ExecutorResult:
        """Completes and syncs the files, and returns this sink's verdict."""

    @abstractmethod
    def publish(self, again: bool) -> None:
        """Gives the files their final names. With `again`, it completes what a killed run began."""

    @abstractmethod
    def abandon(self, for_good: bool) -> None:
        """Closes the files after a failure. With `for_good`, no checkpoint will resume them."""

    @abstractmethod
    def snapshot(self) -> State:
        """Returns its state for a checkpoint. It is called between frames, and must be quick."""

    @abstractmethod
    def resume(self, state: State, frame_log: FrameLog, phase: Phase) -> None:
        """Takes back the state of a snapshot. Raises StaleCheckpoint if its files have changed since."""

    @abstractmethod
    def pending_md5s(self, frame_log: FrameLog) -> list[PendingMd5]:
        """After `resume`, returns the MD5s that must be given the frames before the checkpoint again."""
