"""The layout of a ragged batch, which has frames of mixed sizes in one input buffer.

The buffer starts with a header of two 32-bit words for each frame: the offsets of its geometry and of its pixels, in
units of UNIT bytes. The geometry and the pixels of each frame follow in turn. A frame's geometry is the sizes and
tables that `Plan.geometry_of` returns for it. Frames that are on the device already have their pixels after all of
that, so that the upload ends before them. Neighbours with the same geometry share it.
"""

import struct

from runner.frames.spec import Array
from runner.rounding import rounded_up

UNIT = 64


def _rounded(nbytes: int) -> int:
    return rounded_up(nbytes, UNIT)


def bytes_needed(geometry: Array, frame_bytes: int, batch: int = 1) -> int:
    """Returns the bytes needed for the header of a batch and for one frame with this geometry."""
    return _rounded(8 * batch) + _rounded(geometry.nbytes) + _rounded(frame_bytes)


class RaggedBatch:
    """Packs up to `batch` frames into `memory`. The Batcher makes one over a slot's input for each ragged batch."""

    def __init__(self, memory: Array, batch: int) -> None:
        self._memory, self._batch = memory, batch
        self._header: list[int] = []
        self.nbytes = _rounded(8 * batch)  # Of the part that the host fills.
        self._geometry: Array | None = None  # The latest.
        self._geometry_start = 0
        self._on_device: list[int] = []  # The place in the header of each such frame's pixels.
        self._device_bytes = 0

    def has_room(self, geometry: Array, frame_bytes: int) -> bool:
        needed = self.nbytes + self._device_bytes + _rounded(geometry.nbytes) + _rounded(frame_bytes)
        return len(self._header) < 2 * self._batch and needed <= len(self._memory)

    def place(self, geometry: Array, frame_bytes: int) -> Array:
        """Adds a frame, and returns the row to read it into."""
        self._use(geometry)
        pixels, self.nbytes = self.nbytes, self.nbytes + _rounded(frame_bytes)
        self._header += self._geometry_start // UNIT, pixels // UNIT
        return self._memory[None, pixels : pixels + frame_bytes]

    def place_on_device(self, geometry: Array, frame_bytes: int) -> None:
        """Adds a frame whose pixels will be copied within the device."""
        self._use(geometry)
        self._on_device.append(len(self._header) + 1)
        self._header += self._geometry_start // UNIT, self._device_bytes // UNIT
        self._device_bytes += _rounded(frame_bytes)

    def finish(self) -> list[int]:
        """Writes the header, and returns the offset of each frame that is to be copied within the device."""
        header = self._header
        for place in self._on_device:
            header[place] += self.nbytes // UNIT
        struct.pack_into(f"{len(header)}i", self._memory.data, 0, *header)
        return [header[place] * UNIT for place in self._on_device]

    def _use(self, geometry: Array) -> None:
        """Stores the geometry, unless the previous frame has the same one."""
        if geometry is self._geometry:
            return
        self._geometry, self._geometry_start = geometry, self.nbytes
        # NumPy's copy would release the GIL, and this thread would then queue for it behind the decoders.
        self._memory.data[self.nbytes : self.nbytes + geometry.nbytes] = geometry.data.cast("B")
        self.nbytes += _rounded(geometry.nbytes)
