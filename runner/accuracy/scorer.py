"""The base class of the scorers, of which there is one for each kind of truth."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from runner.accuracy.keys import AccuracyKeys
from runner.errors import InputError, RunnerError, counted
from runner.frames.frames import FramesOrRecord, Origin
from runner.frames.sources.listing import InputFile
from runner.frames.spec import Array
from runner.golden.worst_files import WorstFiles
from runner.result import AccuracyResult, WrongFile
from runner.stages.core.base import Stage
from runner.stages.core.boxes import frame_error

Finding: TypeAlias = Any  # What a scorer keeps of one frame, as JSON values. Checkpoints store it.


class ScoredFrame(NamedTuple):
    source: str
    frame: int | None  # None for a file that could not be read.
    source_frame: int
    finding: Finding


class Scores(NamedTuple):
    result: AccuracyResult
    notes: Sequence[str] = ()
    problem: str = ""  # Why the scores mean nothing, if so. The executor then fails, whatever its bounds.


class Scorer(ABC):
    """Holds the truth of an input's files, and scores frames against it. An AccuracySink calls it.

    It keeps nothing between frames: the scores are computed at the end, from each frame's finding. The constructor
    raises InputError if the truth is missing or broken, or does not go with the files.
    """

    def __init__(self, keys: AccuracyKeys, files: Sequence[InputFile], maker: Stage | None) -> None:
        """`maker` is the stage that makes the value to score."""
        self.keys = keys
        self.notes: list[str] = []
        self.worst_files = WorstFiles(one_per_file=True)

    @abstractmethod
    def has_truth(self, source: str) -> bool: ...

    @abstractmethod
    def finding(self, source: str, item: FramesOrRecord | None) -> Finding:
        """Compares one frame's output with the truth. None stands for a frame that was dropped or not read."""

    @abstractmethod
    def scores(self, frames: Sequence[ScoredFrame]) -> Scores:
        """Returns the scores, and passes each wrong frame to `add_wrong`."""

    def marked(self, picture: Array, source: str, finding: Finding) -> Array:
        """Returns a small RGB picture of an input frame, with the truth and the output drawn on it."""
        return picture

    def add_wrong(self, frame: ScoredFrame, severity: float, reason: str, count: int = 1) -> None:
        self.worst_files.add(WrongFile(*frame[:3], reason), severity, frame.finding, count)

    def broken(self, problem: str) -> InputError:
        """Returns the error for a problem with the truth."""
        return InputError(problem, self.keys.place("truth"))

    def wrong_output(self, origin: Origin, problem: str) -> RunnerError:
        return frame_error(origin, problem, self.keys.place())

    def check_pairing(self, paired: int, without_truth: Sequence[str], without_file: Sequence[str]) -> None:
        """Raises InputError unless every file has truth and all truth has a file, or `partial` allows otherwise."""
        title, problems = self.keys.title, []
        if without_truth:
            problems.append(
                f"{title} has nothing for {counted(len(without_truth), 'input file')} ({examples(without_truth)})"
            )
        if without_file:
            problems.append(
                f"the input lacks {counted(len(without_file), 'file')} of {title} ({examples(without_file)})"
            )
        if not paired:
            raise self.broken(", and ".join(problems))
        if problems and not self.keys.partial:
            raise self.broken(f"{', and '.join(problems)}; 'partial: true' scores only the other {paired}")
        self.notes += [f"not scored: {problem}" for problem in problems]


def examples(names: Iterable[str]) -> str:
    """Returns the first few names, for a message."""
    first = [name[:100] for name in itertools.islice(names, 4)]
    return ", ".join(first[:3]) + (", ..." if first[3:] else "")
