"""Reads a file with several threads. One thread copies from the page cache at a fifth of the speed of eight."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from runner.frames.spec import Array

_Part = TypeVar("_Part")
_MOST_THREADS = 16
_LEAST_SHARE = 1 << 20  # Of bytes. Below this, handing them to a thread costs more than it saves.


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_threads(), "read")


def _threads() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_THREADS)


def total_of(read: Callable[[_Part], int], parts: Sequence[_Part], bytes_each: int) -> int:
    is_shared = len(parts) > 1 and bytes_each >= _LEAST_SHARE and _threads() > 1
    return sum(_pool().map(read, parts) if is_shared else map(read, parts))


def read_into(descriptor: int, target: Array, offset: int) -> int:
    """Returns how many of its bytes there were."""
    flat = target.reshape(-1)
    share = max(-(-flat.size // _threads()), _LEAST_SHARE) if flat.size > _LEAST_SHARE else _LEAST_SHARE
    starts = range(0, flat.size, share)
    return total_of(lambda start: read_fully(descriptor, flat[start : start + share], offset + start), starts, share)


def read_fully(descriptor: int, flat: Array, offset: int) -> int:
    done = 0
    while done < flat.size and (more := os.preadv(descriptor, [flat[done:].data], offset + done)):
        done += more
    return done
