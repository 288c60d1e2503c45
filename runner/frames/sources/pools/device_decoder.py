"""The interface through which sources have JPEG files decoded on a device."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from runner.errors import RunnerError
from runner.frames.spec import Array


class DecoderFailed(RunnerError):
    """The driver could not build or run the decoder. No file is at fault."""


class DevicePixels(NamedTuple):
    """An upright picture in a device's memory, which is kept for as long as this is."""

    memory: Any
    offset: int
    width: int
    height: int


class DecodedGroup(NamedTuple):
    pictures: list[DevicePixels | None]  # None for each file that is left to the host.
    wanted_bytes: int  # The room that the files needed, with those that did not fit in `most_pixel_bytes`.
    seconds: float  # Of the upload and the kernels, by the device's clock.


def place_after(end: int) -> int:
    """Returns where the next file goes in staged memory. Kernels read aligned words, and a byte beyond those."""
    return (end + 32) // 16 * 16


class DeviceDecoder(ABC):
    """Decodes groups of JPEG files. Any thread may call its methods, which raise DecoderFailed."""

    name: str  # Of the device.
    most_pixel_bytes: int  # In one group.

    @abstractmethod
    def stage(self, nbytes: int) -> Any:
        """Returns memory for a group's files, whose `host` is an array of at least `nbytes`."""

    @abstractmethod
    def decode(self, staged: Any, places: Sequence[tuple[int, int]], channels: int) -> DecodedGroup:
        """Decodes the files with these starts and sizes, to gray, RGB or RGBA, and returns when that is done."""

    @abstractmethod
    def download(self, picture: DevicePixels, row: Array) -> None:
        """Copies a picture to the host."""

    def decoded(self, contents: Sequence[bytes], channels: int) -> DecodedGroup:
        """Stages and decodes files that are in memory."""
        places, end = list[tuple[int, int]](), 0
        for content in contents:
            places.append((end, len(content)))
            end = place_after(end + len(content))
        staged = self.stage(end)
        for (start, size), content in zip(places, contents, strict=True):
            staged.host.data[start : start + size] = content
        return self.decode(staged, places, channels)
