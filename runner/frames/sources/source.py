"""The interface through which the engine reads an input's frames."""

from abc import ABC, abstractmethod

from runner.frames.frames import Origin
from runner.frames.sources.pools.decoder_choice import DecoderChoice
from runner.frames.sources.pools.device_decoder import DevicePixels
from runner.frames.sources.reader import Wait
from runner.frames.spec import Array, FrameSpec


class Source(ABC):
    """The frames of an input, as one sequence. FileSequence is the usual implementation.

    The Batcher calls `peek` to learn the next frame's spec, and then `read_later` or `map` to fill a batch.
    """

    total: int | None = None  # The number of frames that the source will deliver, if that is known.
    is_stream = False  # Whether reading may wait on another process.
    may_vary = False  # Whether its frames may differ in size.
    is_likely_uniform = False  # If they may: whether the first size is worth kernels of its own.
    # The memory that `map` returns parts of, if it lasts as long as the source. It is unused until the sink starts.
    lasting_memory: Array | None = None
    most_batch_bytes: int | None = None  # Of input in a default batch, if the source can hold only so much at a time.
    # "auto" or "device" if a device may decode its JPEGs, and otherwise the reason that the host does. It is empty if
    # there are no JPEGs.
    jpeg_decoding = ""

    @abstractmethod
    def peek(self) -> FrameSpec | None:
        """Returns the spec of the next frame, or None at the end."""

    @abstractmethod
    def read(self, rows: Array) -> Origin:
        """After `peek`, reads at least one frame of that spec, and at most one for each row."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The name of the next frame's file or stream, for messages."""

    def read_later(self, rows: Array) -> tuple[Origin, Wait | None]:
        """Starts a `read`, and returns its Origin with a Wait if the rows are still being filled."""
        return self.read(rows), None

    def map(self, frames: int) -> tuple[Origin, Array] | None:
        """After `peek`, returns up to `frames` frames without copying them, or None if it cannot."""
        return None

    def decode_with(self, choice: DecoderChoice) -> None:  # noqa: B027 (most sources have no JPEGs)
        """Lets a device decode the JPEGs that have not been begun yet."""

    def save_memory(self) -> None:  # noqa: B027 (most sources hold little)
        """After `peek`, makes it decode only a few large frames ahead, since writing them needs the memory."""

    def take_on_device(self) -> tuple[Origin, DevicePixels] | None:
        """After `peek`, returns the next frame without copying it, if that device has decoded it."""
        return None

    def is_ready(self) -> bool:
        """Returns whether `peek` would return without waiting for another process."""
        return True

    def close(self) -> None:  # noqa: B027 (most sources hold nothing open)
        pass
