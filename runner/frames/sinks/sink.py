"""The interface through which the engine hands on what a pipeline makes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TypeAlias

from runner.frames.results import FrameResults
from runner.storage.state import StaleCheckpoint

# What each stage that remembers earlier frames holds between batches, or why that cannot be saved.
PipelineState: TypeAlias = Mapping[str, bytes | StaleCheckpoint]


class Sink(ABC):
    """Takes a pipeline's results, in input order. `stream` calls all but `wants_state` on the caller's thread."""

    def start(self) -> None:  # noqa: B027 (most sinks have nothing to start)
        """Is called once, when the kernels are built and before the first frame is read."""

    @abstractmethod
    def write(self, results: FrameResults) -> None:
        """Takes every input frame once, dropped or not. The pixels are valid only during the call."""

    def wants_state(self) -> bool:
        """Whether `take_state` is to be called after the batch that is about to begin, if the pipeline keeps state.

        Stages run ahead of the sink, so their state must be asked for before they go on to the next batch.
        """
        return False

    def take_state(self, state: PipelineState) -> None:  # noqa: B027
        """Takes the pipeline's state as it was after the last frame that has been written."""
