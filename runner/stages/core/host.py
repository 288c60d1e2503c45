"""The base class of stages that run in Python, and what the engine passes to them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from runner.frames.frames import Origin
from runner.frames.results import Item
from runner.frames.spec import Array, FrameSpec
from runner.stages.core.base import Stage
from runner.stages.core.values import StageInputs


@dataclass(eq=False, slots=True)
class HostFrame:
    """One frame's values, as a host stage gets them. Their pixels stay valid until the batch has been written."""

    origin: Origin
    given: Item
    others: Mapping[str, Item]
    # If a device reads the stage's result: the memory for its bytes, which the stage may fill to save a copy.
    out: Array | None = None
    out_spec: FrameSpec | None = None
    restarted_delays: tuple[str, ...] = ()  # The Needs that are delays with no frame before this one.


class HostContext(NamedTuple):
    """What a host stage is told when it starts."""

    inputs_for: Callable[[FrameSpec], StageInputs]  # Takes a frame's `origin.spec`. It is cached.
    is_stored: bool  # Whether a later stage needs the result as frames of exactly `output_spec`.
    is_kept: bool = True  # Whether a frame's result may still be read after the next frame's has been made.
    is_ready: bool = False  # Whether a batch's inputs all exist at once, so that reading ahead delays no result.
    note: Callable[[str, str], object] = lambda kind, text: None  # Adds a note to the result, once for each kind.


class HostStep:
    """The running state of a host stage. The engine calls `run` once for each batch, in order, on one thread."""

    def __init__(self, function: Callable[[HostFrame], Item | None]) -> None:
        self.function = function

    def run(self, frames: Iterator[HostFrame]) -> Iterator[Item | None]:
        """Yields a result for each frame, in order, or None to drop the frame. It may read ahead."""
        return map(self.function, frames)

    def state(self) -> bytes:
        """Returns what a checkpoint must hold, for a stage that `keeps_state`. It is called between batches."""
        return b""

    def resume(self, state: bytes) -> None:
        """Takes back what `state` returned, before the first batch."""

    def close(self) -> None:
        """Ends any processes that the step has started."""


class HostStage(Stage, ABC):
    """A stage that runs in Python. The engine moves its inputs and its result between host and device."""

    drops_frames: ClassVar[bool] = True

    @property
    def keeps_state(self) -> bool:
        """Whether a result may depend on earlier frames of the same input file."""
        return True

    @property
    def reads_frame_numbers(self) -> bool:
        """Whether a result may depend on the frame's number in the whole input, which shards must then know."""
        return False

    def output_spec(self, inputs: StageInputs) -> FrameSpec | None:
        """Returns the spec of the frames that it makes, or None for a record. It is called for each new frame size."""
        return None

    def check_input(self, inputs: StageInputs) -> None:
        """Raises JobError if the stage cannot take these values, or its files are wrong. It is called before a run."""

    def frames_at_once(self, cores: int) -> int:
        """Returns how many frames the stage's workers take at a time. No default batch is cut shorter than that."""
        return 1

    def least_batch(self, cores: int) -> int:
        """Returns how many frames a default batch should have at least, to keep the stage's workers busy."""
        return 1

    @abstractmethod
    def start(self, context: HostContext) -> HostStep:
        """Loads what the stage needs. It is called before any driver is loaded, so it may fork."""
