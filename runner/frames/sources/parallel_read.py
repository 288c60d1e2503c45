"""Reads a file with several threads. One thread copies from the page cache at a fifth of the speed of eight."""

import itertools
import os
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TypeVar

import numpy as np

from runner.cores import usable_cores
from runner.frames.sources.reader import BadFile, Fill, Wait
from runner.frames.spec import Array
from runner.rounding import ceil_div
from runner.threads import ThreadPool

_Part = TypeVar("_Part")
_MOST_THREADS, _MOST_COPYING = 16, 6
_LEAST_CHUNK = 1 << 20  # In bytes. Handing a smaller chunk to a thread costs more than it saves.
_BEST_CHUNK = 8 << 20
_open_files = threading.Semaphore(192)  # A process may usually have 1,024.


@cache
def _pool() -> ThreadPool:
    return ThreadPool("read", _threads())


# A program that uses `Pipeline` may fork, which copies no threads.
os.register_at_fork(after_in_child=_pool.cache_clear)


def _threads() -> int:
    """Returns the number of reading threads, which leaves some cores to those that feed the device and wait for it."""
    cores = usable_cores()
    return min(cores - cores // 8, _MOST_THREADS)


def begin_reading(
    descriptor: int, read: Callable[[int, _Part], int], parts: Sequence[_Part], nbytes: int
) -> Wait | None:
    """Calls `read(descriptor, part)` for each part, on threads if the parts are large. Returns a Wait if so.

    `read` returns the number of bytes that it read. A total of less than `nbytes` raises BadFile.
    """
    if nbytes < _LEAST_CHUNK * len(parts) or _threads() == 1:
        _require(sum(read(descriptor, part) for part in parts), nbytes)
        return None
    _open_files.acquire()
    try:
        duplicate = os.dup(descriptor)  # The caller may close the file before the threads are done.
    except OSError:
        _open_files.release()
        raise
    ended = itertools.count(1)

    def read_part(part: _Part) -> int:
        try:
            return read(duplicate, part)
        finally:
            if next(ended) == len(parts):
                _open_files.release()
                os.close(duplicate)

    reads = [_pool().begin(partial(read_part, part)) for part in parts]
    return lambda: _require(sum(each() for each in reads), nbytes)


def begin_reading_into(descriptor: int, target: Array, offset: int) -> Wait | None:
    flat = target.reshape(-1)
    chunks = max(min(_threads() // 2, flat.size // _LEAST_CHUNK), flat.size // _BEST_CHUNK, 1)
    chunk = ceil_div(flat.size, chunks)

    def read(duplicate: int, start: int) -> int:
        return read_fully(duplicate, flat[start : start + chunk], offset + start)

    return begin_reading(descriptor, read, range(0, flat.size, chunk), flat.size)


def begin_filling(fill: Fill, row: Array) -> Wait | None:
    """Calls `fill`, on a thread if the row is large and there are cores to spare. Returns a Wait if so."""
    if row.size < _LEAST_CHUNK or _threads() <= 2:
        fill(row)
        return None
    return _pool().begin(partial(fill, row))


def begin_copying(target: Array, source: Array, pending: list[Wait] | None = None) -> Wait:
    """Copies flat arrays of bytes. With `pending`, threads may still be at work, and that list gets the Wait too."""
    parts = max(min(_threads(), _MOST_COPYING, source.size // _LEAST_CHUNK), 1)
    slices = [slice(source.size * at // parts, source.size * (at + 1) // parts) for at in range(parts)]
    own = slices.pop() if pending is None or source.size < _LEAST_CHUNK or _threads() <= 2 else slice(0)
    copies = [_pool().begin(partial(np.copyto, target[part], source[part])) for part in slices]
    target[own] = source[own]

    def wait() -> None:
        for copy in copies:
            copy()

    if pending is None:
        wait()
    elif copies:
        pending.append(wait)
    return wait


def copy_in_parallel(target: Array, source: Array) -> None:
    """Copies a flat array of bytes, on several threads if it is large, and returns when that is done."""
    begin_copying(target, source)


def read_fully(descriptor: int, flat: Array, offset: int) -> int:
    done = 0
    while done < flat.size and (more := os.preadv(descriptor, [flat[done:].data], offset + done)):
        done += more
    return done


def _require(found: int, nbytes: int) -> None:
    if found < nbytes:
        raise BadFile("became shorter while it was being read")
