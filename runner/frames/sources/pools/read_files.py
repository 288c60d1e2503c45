"""Reads files to their places in memory, for a thread or, run as a script, for the process that started it.

It imports only the standard library, so that such a process starts in milliseconds.
"""

import mmap
import os
import pickle
import resource
import sys
from collections.abc import Sequence
from contextlib import suppress


def read_files(paths: Sequence[str], places: Sequence[tuple[int, int]], memory: memoryview) -> int:
    """Returns the number of blocks that had to come from storage. `places` has each file's start and size.

    A file that cannot be read, or no longer has its size, begins with a zero, so that no decoder takes it for a JPEG.
    """
    blocks_before = resource.getrusage(resource.RUSAGE_THREAD).ru_inblock
    for path, (start, size) in zip(paths, places, strict=True):
        try:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                is_whole = os.readv(descriptor, (memory[start : start + size + 1],)) == size
            finally:
                os.close(descriptor)
        except OSError:
            is_whole = False
        if not is_whole:
            memory[start] = 0
    return resource.getrusage(resource.RUSAGE_THREAD).ru_inblock - blocks_before


def _serve(shared_memory: int) -> None:
    """Answers each request on standard input, until the process that sends them has closed it or died."""
    memory = memoryview(mmap.mmap(shared_memory, 0))
    with suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):
        while True:
            paths, places = pickle.load(sys.stdin.buffer)
            os.write(1, pickle.dumps(read_files(paths, places, memory)))


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
