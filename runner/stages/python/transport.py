"""Carries calls to a worker and results back: pixels in shared memory, and the rest in small messages."""

import mmap
import os
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from runner.errors import RunnerError
from runner.frames.frames import Frames, Origin, Record
from runner.frames.spec import Array, FrameSpec
from runner.rounding import rounded_up
from runner.stages.python.arguments import CallValue

_ALIGNMENT = 64

# A value in a message: a frame's spec and its offset in the shared memory, a record's fields, or a list of frames.
Packed: TypeAlias = tuple[FrameSpec, int] | dict[str, Any] | list[Any]


class WorkerRequest(NamedTuple):
    """Consecutive calls, each as the fields of its Origin, its values and the spec that its result must have."""

    calls: list[tuple[tuple[Any, ...], list[Packed], FrameSpec | None]]
    area: int  # The number of the SharedPixels that has their pixels.
    end: int  # The offset at which their pixels end, and those of the results begin.


class WorkerReply(NamedTuple):
    """The results of a request's first calls. A worker stops early at an error, or if the calls take long."""

    results: list[Packed | None]
    error: RunnerError | None
    opened: list[tuple[str, bool]]  # For `file_watch.report`.
    seconds: float = 0.0
    keeps_inputs: bool = False  # Whether the user's code still refers to the memory of the request's pixels.


class SharedPixels:
    """Memory that the executor and any one worker use in turn. It is made before the forks, and each can grow it."""

    def __init__(self) -> None:
        self.descriptor = os.memfd_create("python stage")
        self.start = 0  # The end of the frames that a user's code has kept, which must stay as they are.
        self.end = 0  # The offset at which `pack` puts the next frame.
        self._mapped: mmap.mmap | bytearray = bytearray()

    def array(self, end: int) -> Array:
        """Returns a new array of the first `end` bytes. Every view of it keeps it alive."""
        if end > len(self._mapped):
            if end > (size := os.fstat(self.descriptor).st_size):
                os.ftruncate(self.descriptor, size := 2 * end)  # Pages take no memory until they are written.
            self._mapped = mmap.mmap(self.descriptor, size)
        return np.frombuffer(self._mapped, np.uint8, end)

    def pack(self, value: CallValue) -> Packed:
        """Appends a value's pixels, and returns what a message must hold of it."""
        if isinstance(value, list):
            return [self.pack(crop) for crop in value]
        if isinstance(value, Record):
            return value.fields
        start, nbytes = self.end, value.spec.nbytes
        self.end += rounded_up(nbytes, _ALIGNMENT)
        self.array(self.end)[start : start + nbytes] = value.data[0]
        return value.spec, start

    def close(self) -> None:
        self._mapped = bytearray()
        os.close(self.descriptor)


def unpacked(value: Packed, origin: Origin, pixels: Array) -> Any:
    """Returns the value that was packed, with views of the shared `pixels`."""
    if isinstance(value, list):
        return [unpacked(crop, origin, pixels) for crop in value]
    if isinstance(value, dict):
        return Record(origin, value)
    spec, start = value
    return Frames(origin, spec, pixels[None, start : start + spec.nbytes])
