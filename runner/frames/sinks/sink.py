"""The interface through which the engine hands on what a pipeline makes."""

from abc import ABC, abstractmethod

from runner.frames.frames import FramesOrRecord


class Sink(ABC):
    """Takes a pipeline's frames or records, in input order. `stream` calls it, always on the caller's thread."""

    def start(self) -> None:  # noqa: B027 (most sinks have nothing to start)
        """Is called once, when the kernels are built and before the first frame is read."""

    @abstractmethod
    def write(self, item: FramesOrRecord) -> None:
        """Takes consecutive frames of one input file, or one record. The pixels are valid only during the call."""
