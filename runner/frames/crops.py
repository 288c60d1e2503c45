"""The images that `each_box` makes of one frame's boxes."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from runner.frames.frames import Frames, Origin
from runner.frames.spec import FrameSpec

_MOST_BYTES_IN_MEMORY = 16 << 20


class Crops:
    """An image or a tensor for each box of a frame. Many go to a temporary file, so that memory stays bounded."""

    def __init__(self, origin: Origin, numbered: Iterable[tuple[int, Frames]]) -> None:
        """Copies each crop, which comes with the number of its box."""
        self.origin = origin
        self._file = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._entries: list[tuple[int, FrameSpec, int]] = []
        for box, crop in numbered:
            self._entries.append((box, crop.spec, self._file.tell()))
            self._file.write(np.ascontiguousarray(crop.data).data)

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[tuple[int, Frames]]:
        """Yields each box's number and its image, which has the frame's origin."""
        for box, spec, offset in self._entries:
            self._file.seek(offset)
            pixels = np.frombuffer(self._file.read(spec.nbytes), np.uint8)[None]
            yield box, Frames(replace(self.origin, box=box), spec, pixels)
