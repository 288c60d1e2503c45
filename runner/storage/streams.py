"""Tells files from standard streams, pipes and devices."""

import os
import stat


def is_stream(path: str) -> bool:
    """Returns whether the path is a standard stream, pipe or device. Those have no length, and open only once."""
    if path == "-":
        return True
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return False
    return not stat.S_ISREG(mode) and not stat.S_ISDIR(mode)


def is_pipe(path: str) -> bool:
    """Returns whether the path is a standard stream or a FIFO, which has another process at its far end."""
    return path == "-" or (is_stream(path) and stat.S_ISFIFO(os.stat(path).st_mode))
