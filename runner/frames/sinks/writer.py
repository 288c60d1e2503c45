"""The base classes of the writers, which turn frames or records into the bytes of one file."""

from abc import ABC, abstractmethod
from typing import BinaryIO

from runner.frames.frames import Frames, FramesOrRecord, Origin, Record
from runner.frames.sinks.options import WriteOptions
from runner.frames.spec import FrameSpec, ImageSpec, is_mosaic, spec_as_json, spec_from_json
from runner.storage.state import State


class Unwritable(Exception):
    """A kind of file cannot hold what it was given. The message is a phrase that follows the file's name."""


class Writer(ABC):
    """Encodes frames or records into one open file. There is a subclass for each kind of file.

    OutputFiles creates one for each file, calls `write` for each item, and then calls `finish`.
    """

    rewritten_bytes: float = 0  # How many bytes at the start of the file the writer may later change.

    def __init__(self, file: BinaryIO, options: WriteOptions) -> None:
        self.file, self.options = file, options
        self.notes: dict[str, str] = {}  # After `finish`: what the user should know, by its kind.

    @classmethod
    def held(cls, spec: ImageSpec, options: WriteOptions) -> ImageSpec:
        """Returns the spec that such images must be converted to, which is their own if the file can hold them."""
        return spec

    @classmethod
    def preferred(cls, spec: ImageSpec, options: WriteOptions) -> ImageSpec:
        """Takes the place of `held` where a device converts the frames, and may then do some of the writer's work."""
        return cls.held(spec, options)

    @classmethod
    @abstractmethod
    def check(cls, spec: FrameSpec | None, options: WriteOptions) -> None:
        """Raises Unwritable unless such frames, or records if `spec` is None, can be written."""

    @abstractmethod
    def write(self, item: FramesOrRecord) -> None: ...

    def pass_over(self, origin: Origin) -> None:  # noqa: B027
        """Takes the place of `write` for later frames that the pipeline has dropped."""

    def end_input(self, is_complete: bool) -> None:  # noqa: B027
        """Says that no more frames will come, so that a checkpoint does not wait for those."""

    @property
    def is_ready_for_checkpoint(self) -> bool:
        """Whether a checkpoint is worth taking now. One may be taken regardless."""
        return True

    def finish(self) -> None:  # noqa: B027 (most kinds need no ending)
        """Completes the file. This may run on another thread, so it must not use the `data` of earlier Frames."""

    def state(self) -> State:
        """Returns what `resume` needs. A value may be a function, which waits until its frames are in the file."""
        return {}

    def resume(self, state: State, length: int) -> None:
        """Restores `state`, and truncates the file to the `length` that it had then. May raise StaleCheckpoint."""
        self.file.seek(length)
        self.file.truncate()


class FrameWriter(Writer):
    """A Writer of frames. It checks each new spec, calls `begin` once, and passes the frames to `write_frames`."""

    holds_mosaic = False  # Whether it takes a Bayer mosaic. In a picture's format, one would pass for a gray image.
    one_size = False  # Whether all frames of a file must have the same spec.
    _first: FrameSpec | None = None

    @classmethod
    def check(cls, spec: FrameSpec | None, options: WriteOptions) -> None:
        if spec is None:
            raise Unwritable("holds frames, and the pipeline makes records; write .jsonl or .csv")
        if is_mosaic(spec) and not cls.holds_mosaic:
            raise Unwritable(f"holds pictures, and {spec} is a mosaic; demosaic it first, or write .raw or .npy")

    def write(self, item: FramesOrRecord) -> None:
        if isinstance(item, Record) or item.spec != self._first:
            self.check(None if isinstance(item, Record) else item.spec, self.options)
        assert isinstance(item, Frames)
        if self._first is None:
            self._first = item.spec
            self.begin(item.spec)
        elif self.one_size and item.spec != self._first:
            raise Unwritable(
                f"holds frames of {self._first}, and {item.origin.source} gives {item.spec}; "
                "put resize in the pipeline, or %stem in the path"
            )
        self.write_frames(item)

    def state(self) -> State:
        return {"first": spec_as_json(self._first)}

    def resume(self, state: State, length: int) -> None:
        super().resume(state, length)
        self._first = spec_from_json(state["first"])

    def begin(self, spec: FrameSpec) -> None:
        pass

    @abstractmethod
    def write_frames(self, frames: Frames) -> None: ...
