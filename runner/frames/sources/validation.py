"""Reads a file without using its frames, to learn whether it fails partway."""

from collections.abc import Callable

from runner.frames.buffers import ScratchBuffer
from runner.frames.sources.raw import RawFileReader
from runner.frames.sources.reader import ArrayReader, Reader
from runner.frames.sources.y4m import Y4mReader

_BYTES_AT_ONCE = 4 << 20
# These files store plain samples with no checksum, so skipping frames finds every error that reading them would.
_UNCODED = (RawFileReader, ArrayReader, Y4mReader)


def count_readable_frames(reader: Reader, at_most: float, on_progress: Callable[[], None]) -> int:
    """Returns the reader's number of frames, up to `at_most`. Raises BadFile if one of those cannot be read."""
    frames, scratch = 0, ScratchBuffer()
    while frames < at_most and reader.has_next():
        nbytes = reader.spec.nbytes
        count = int(min(at_most - frames, max(_BYTES_AT_ONCE // nbytes, 1)))
        if isinstance(reader, _UNCODED) and (skipped := reader.skip(count)):
            frames += skipped
        else:
            frames += reader.read(scratch.rows(count, nbytes))
        on_progress()
    return frames
