"""A task, with what was learnt from looking at its input."""

from collections.abc import Sequence
from dataclasses import dataclass

from runner.errors import RunnerError
from runner.frames.sources.listing import InputFile
from runner.frames.spec import FrameSpec
from runner.task.planner import Planner
from runner.task.task import Task


@dataclass(frozen=True)
class CheckedTask:
    """A task, and what could be learnt of it without running anything."""

    task: Task
    spec: FrameSpec | None = None  # The spec of its first frame.
    total: int | None = None  # The number of frames, where that is known.
    may_vary: bool = False  # Whether its frames may differ in size.
    files: Sequence[InputFile] = ()
    problem: RunnerError | None = None  # A fault in its input, which the executor will find again and report.
    jpeg_decoding: str = ""  # See `Source.jpeg_decoding`.

    def planners(self) -> list[Planner]:
        executor, total = self.task.executor, None if self.task.options.is_sweep else self.total
        stages = executor.stages_for(self.spec)
        return [Planner(stages, executor.keys, each, total, self.may_vary) for each in self.task.assignment.devices]
