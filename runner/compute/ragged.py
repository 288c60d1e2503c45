"""The layout of a ragged batch, which has frames of mixed sizes in one input buffer.

The buffer starts with a header of two 32-bit words for each frame: the offsets of its geometry and of its pixels, in
units of UNIT bytes. The geometry and the pixels of each frame follow in turn. A frame's geometry is the sizes and
tables that `Plan.geometry_of` returns for it.
"""

import numpy as np

from runner.frames.spec import Array

UNIT = 64


def _rounded(nbytes: int) -> int:
    return -(-nbytes // UNIT) * UNIT


def bytes_needed(geometry: Array, frame_bytes: int, batch: int = 1) -> int:
    """Returns the bytes needed for the header of a batch and for one frame with this geometry."""
    return _rounded(8 * batch) + _rounded(geometry.nbytes) + _rounded(frame_bytes)


class RaggedBatch:
    """Packs up to `batch` frames into `memory`. The Batcher makes one over a slot's input for each ragged batch."""

    def __init__(self, memory: Array, batch: int) -> None:
        self._memory = memory
        self._header = memory[: 8 * batch].view(np.int32).reshape(batch, 2)
        self.count = 0
        self.nbytes = _rounded(self._header.nbytes)

    def place(self, geometry: Array, frame_bytes: int) -> Array | None:
        """Adds a frame and returns the row to read it into, or None if the batch is full."""
        pixels = self.nbytes + _rounded(geometry.nbytes)
        if self.count == len(self._header) or pixels + frame_bytes > len(self._memory):
            return None
        self._header[self.count] = self.nbytes // UNIT, pixels // UNIT
        # NumPy's copy would release the GIL, and this thread would then queue for it behind the decoders.
        self._memory.data[self.nbytes : self.nbytes + geometry.nbytes] = geometry.data.cast("B")
        self.count += 1
        self.nbytes = min(pixels + _rounded(frame_bytes), len(self._memory))
        return self._memory[None, pixels : pixels + frame_bytes]
