"""Reads a group of files into the memory from which a device uploads them."""

import mmap
import os
import pickle
import subprocess
import sys
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from runner.cores import usable_cores
from runner.frames.sources.pools import read_files
from runner.frames.sources.pools.device_decoder import DecoderFailed
from runner.frames.spec import Array
from runner.threads import ThreadPool

_THREADS, _BYTES_A_THREAD = 8, 2 << 20
_SMALL_FILE_BYTES, _MOST_SHARED_BYTES = 256 << 10, 32 << 20


class GroupReader:
    """Reads on several threads, or in another process if the files are small and in the page cache.

    A thread has to take the GIL again after each of a file's three system calls. With small files it would therefore
    read only while the executor's other threads are idle.
    """

    def __init__(self) -> None:
        self._threads = ThreadPool("read JPEGs", min(_THREADS, usable_cores()))
        self._idle_processes = deque[_ReadingProcess]()
        self._are_cached = False  # Whether the latest group was.

    def read(self, paths: Sequence[str], places: Sequence[tuple[int, int]], memory: Array) -> None:
        """Does the work of `read_files`. Several threads may call it at once. Raises DecoderFailed."""
        is_small = sum(places[-1]) < min(len(paths) * _SMALL_FILE_BYTES, _MOST_SHARED_BYTES)
        read = self._read_in_process if is_small and self._are_cached else self._read_on_threads
        blocks_from_storage = read(paths, places, memory)
        self._are_cached = not blocks_from_storage

    def close(self) -> None:
        self._threads.close()
        self._idle_processes = deque(maxlen=0)  # A process that is still reading is dropped when it is done.

    def _read_on_threads(self, paths: Sequence[str], places: Sequence[tuple[int, int]], memory: Array) -> int:
        step = max(len(paths) * _BYTES_A_THREAD // sum(places[-1]), 1)
        waits = [
            self._threads.begin(
                partial(read_files.read_files, paths[at : at + step], places[at : at + step], memory.data)
            )
            for at in range(0, len(paths), step)
        ]
        return sum(wait() for wait in waits)

    def _read_in_process(self, paths: Sequence[str], places: Sequence[tuple[int, int]], memory: Array) -> int:
        try:
            process = self._idle_process()
            blocks = process.read(paths, places, memory)
        except (OSError, EOFError) as error:
            raise DecoderFailed(f"the process that reads the files has failed: {error}") from None
        self._idle_processes.append(process)
        return blocks

    def _idle_process(self) -> "_ReadingProcess":
        with suppress(IndexError):
            return self._idle_processes.pop()
        return _ReadingProcess()


class _ReadingProcess:
    """A process that reads files into shared memory. It ends when this object is freed, or the executor dies."""

    def __init__(self) -> None:
        with open(os.memfd_create("files"), "r+b") as shared:
            shared.truncate(_MOST_SHARED_BYTES)
            self._shared = np.frombuffer(mmap.mmap(shared.fileno(), 0), np.uint8)
            command = [sys.executable, "-I", "-S", read_files.__file__, str(shared.fileno())]
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, pass_fds=[shared.fileno()])
        weakref.finalize(self, _end, self._process)

    def read(self, paths: Sequence[str], places: Sequence[tuple[int, int]], memory: Array) -> int:
        requests, replies, end = self._process.stdin, self._process.stdout, sum(places[-1])
        assert requests and replies
        pickle.dump((paths, places), requests)
        requests.flush()
        blocks: int = pickle.load(replies)
        memory[:end] = self._shared[:end]
        return blocks


def _end(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    with suppress(BrokenPipeError), process:  # Leaving the block closes its pipes and reaps it.
        pass
