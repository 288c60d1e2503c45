"""The layout of a ragged batch, which has frames of mixed sizes in one input buffer.

The buffer starts with a header of two 32-bit words for each frame: the offsets of its geometry and of its pixels, in
units of UNIT bytes. The geometry and the pixels of each frame follow in turn. A frame's geometry is the sizes and
tables that `Plan.geometry_of` returns for it. Frames that are on the device already have their pixels after all of
that, so that the upload ends before them. Neighbours with the same geometry share it.
"""

import numpy as np

from runner.compute.source import rounded_up
from runner.frames.spec import Array

UNIT = 64


def _rounded(nbytes: int) -> int:
    return rounded_up(nbytes, UNIT)


def bytes_needed(geometry: Array, frame_bytes: int, batch: int = 1) -> int:
    """Returns the bytes needed for the header of a batch and for one frame with this geometry."""
    return _rounded(8 * batch) + _rounded(geometry.nbytes) + _rounded(frame_bytes)


class RaggedBatch:
    """Packs up to `batch` frames into `memory`. The Batcher makes one over a slot's input for each ragged batch."""

    def __init__(self, memory: Array, batch: int) -> None:
        self._memory = memory
        self._header = memory[: 8 * batch].view(np.int32).reshape(batch, 2)
        self.count = 0
        self.nbytes = _rounded(self._header.nbytes)  # Of the part that the host fills.
        self._geometry: tuple[Array | None, int] = None, 0  # The latest, and its offset.
        self._on_device, self._device_bytes = list[tuple[int, int]](), 0  # Each such frame's number and offset.

    def has_room(self, geometry: Array, frame_bytes: int) -> bool:
        needed = self.nbytes + self._device_bytes + _rounded(geometry.nbytes) + _rounded(frame_bytes)
        return self.count < len(self._header) and needed <= len(self._memory)

    def place(self, geometry: Array, frame_bytes: int) -> Array:
        """Adds a frame, and returns the row to read it into."""
        self._add(geometry)
        pixels, self.nbytes = self.nbytes, self.nbytes + _rounded(frame_bytes)
        self._header[self.count - 1, 1] = pixels // UNIT
        return self._memory[None, pixels : pixels + frame_bytes]

    def place_on_device(self, geometry: Array, frame_bytes: int) -> None:
        """Adds a frame whose pixels will be copied within the device."""
        self._on_device.append((self.count, self._device_bytes))
        self._device_bytes += _rounded(frame_bytes)
        self._add(geometry)

    def finish(self) -> list[int]:
        """Completes the header, and returns the offset of each frame that is to be copied within the device."""
        for number, offset in self._on_device:
            self._header[number, 1] = (self.nbytes + offset) // UNIT
        return [self.nbytes + offset for _, offset in self._on_device]

    def _add(self, geometry: Array) -> None:
        if geometry is not self._geometry[0]:
            self._geometry = geometry, self.nbytes // UNIT
            # NumPy's copy would release the GIL, and this thread would then queue for it behind the decoders.
            self._memory.data[self.nbytes : self.nbytes + geometry.nbytes] = geometry.data.cast("B")
            self.nbytes += _rounded(geometry.nbytes)
        self._header[self.count, 0] = self._geometry[1]
        self.count += 1
