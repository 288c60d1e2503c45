"""The parent's side of the executor process behind a `runner.Pipeline`."""

import os
import socket
import sys
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from runner.errors import RunnerError
from runner.frames.sources.parallel_read import copy_in_parallel
from runner.frames.sources.reader import Wait
from runner.frames.spec import Array, FrameSpec, NamedSpec
from runner.job.model import ExecutorConfig
from runner.process.array_messages import (
    ArrayChannel,
    ArrayMessage,
    Dropped,
    ListOf,
    NewMap,
    Ready,
    RecordFields,
    SharedFrame,
    array_channel,
    bytes_of,
)
from runner.process.array_ring import SHARED_BYTES, ArrayRing, shared_memory
from runner.process.launcher import Launcher
from runner.process.messages import Failed
from runner.supervisor.child import Ended, Printed
from runner.supervisor.inventory import take_inventory
from runner.supervisor.watcher import Watcher
from runner.task.devices import assign_devices, device_requests
from runner.task.task import Options, Task

_MOST_COPYING = 4  # Arrays that may be on their way into the shared memory at once.


class _Unsent(NamedTuple):
    message: ArrayMessage
    payload: memoryview | None = None
    copies: Sequence[Wait] = ()  # They must end before it is sent.


class PipelineProcess:
    """Sends arrays to an executor, and hands back its results in order.

    One thread watches the process. Another receives results as they come, so that sending can never deadlock with them.
    Neither refers to this object, so that dropping it ends the process.
    """

    def __init__(self, executor: ExecutorConfig) -> None:
        self.pending = deque[bool]()  # For each array whose result has not been handed back: whether it is in the ring.
        launcher, (ours, theirs) = Launcher(), socket.socketpair()
        self.close = weakref.finalize(self, _shut_down, ours, launcher)
        with theirs, open(os.memfd_create("arrays"), "r+b") as memory:
            memory.truncate(SHARED_BYTES)
            inputs, results = shared_memory(memory.fileno())
            self._ring, self._channel = ArrayRing(inputs), array_channel(ours)
            receiver = _Receiver(self._channel, results)
            (assignment,) = assign_devices(device_requests([executor]), take_inventory(launcher), ())
            task, watcher = Task("", executor, assignment, Options()), Watcher[Task](launcher)
            entry_point, timeout = "runner.executor.arrays:map_arrays", executor.keys.timeout
            descriptors = [theirs.fileno(), memory.fileno(), receiver.copied]
            watcher.start(task, entry_point, task, timeout=timeout, descriptors=descriptors)
        self._unsent, self._is_ready = deque[_Unsent](), receiver.is_ready
        self._results, failure = receiver.results, Future[RunnerError]()
        threading.Thread(target=_watch, args=(watcher, ours, failure), name="runner watcher", daemon=True).start()
        threading.Thread(target=receiver.run, args=(failure,), name="runner results", daemon=True).start()

    def has_room_for(self, spec: FrameSpec) -> bool:
        """Whether such an array can be sent before another result is taken."""
        return not self._ring.takes(spec.nbytes) or self._ring.place_for(spec.nbytes) is not None

    def send(self, spec: FrameSpec, array: Array, is_first: bool, is_lasting: bool) -> None:
        """With `is_lasting`, the array stays as it is after the call, so other threads may still be copying it."""
        self.pending.append(is_shared := self._ring.takes(spec.nbytes))
        copies: list[Wait] = []
        if is_first:
            self._unsent.append(_Unsent(NewMap()))
        if is_shared:
            self._is_ready.wait()
            offset = self._ring.put(np.asarray(bytes_of(array)), copies if is_lasting else None)
            self._unsent.append(_Unsent(SharedFrame(spec, offset), copies=copies))
        else:
            self._unsent.append(_Unsent(spec, bytes_of(array)))
        self._send_oldest(leaving=_MOST_COPYING if copies else 0)

    def has_result(self) -> bool:
        return not self._results.empty()

    def result(self) -> Any:
        """Waits for the next result, which is None for a dropped array. Raises RunnerError after a failure."""
        self._send_oldest(leaving=len(self._unsent) if self.has_result() else 0)
        found = self._results.get()
        if isinstance(found, RunnerError):
            raise found
        if self.pending.popleft():
            self._ring.release_oldest()
        return found

    def _send_oldest(self, leaving: int) -> None:
        while len(self._unsent) > leaving:
            message, payload, copies = self._unsent.popleft()
            for wait in copies:
                wait()
            with suppress(ConnectionError):  # The reason arrives among the results.
                self._channel.send(message, payload)


def _shut_down(ours: socket.socket, launcher: Launcher) -> None:
    launcher.close()
    ours.close()


def _watch(watcher: Watcher[Task], ours: socket.socket, failure: Future[RunnerError]) -> None:
    for task, event in watcher.events():
        if isinstance(event, Printed):
            with suppress(OSError, ValueError):  # The caller may have closed its standard error.
                print(event.line, file=sys.stderr)
        elif isinstance(event, Ended):
            last = event.last_message
            failure.set_result(last.error if isinstance(last, Failed) else RunnerError(event.result_for(task).message))
    with suppress(OSError):  # A process that could not be killed keeps its end open, which would block both threads.
        ours.shutdown(socket.SHUT_RDWR)


class _Receiver:
    """Turns the executor's messages into results, on a thread of its own."""

    def __init__(self, channel: ArrayChannel, shared: Array) -> None:
        self._channel, self._shared, self.results = channel, shared, SimpleQueue[Any]()
        self.is_ready = threading.Event()  # Also set after a failure.
        self.copied = os.eventfd(0)  # Tells the executor how many places in the shared memory are free again.
        weakref.finalize(self, os.close, self.copied).atexit = False

    def run(self, failure: Future[RunnerError]) -> None:
        """Puts each result in `results`, and at last the error that has ended them."""
        try:
            try:
                self._channel.receive()
            finally:
                self.is_ready.set()
            while True:
                self.results.put(self._next_result())
        except (EOFError, OSError):
            self.results.put(failure.result())
        except (MemoryError, RuntimeError) as error:  # The second is for a thread that cannot be started.
            self.results.put(RunnerError(f"cannot take a result: {error}"))

    def _next_result(self) -> Any:
        header = self._channel.receive()
        if isinstance(header, RecordFields):
            return header.fields
        if isinstance(header, ListOf):
            return [self._next_result() for _ in range(header.length)]
        if isinstance(header, Dropped | NewMap | Ready):
            return None
        spec = header.spec if isinstance(header, SharedFrame) else header
        content = bytes_of(array := np.empty(spec.shape, spec.dtype))
        if isinstance(header, SharedFrame):
            copy_in_parallel(np.asarray(content), self._shared[header.offset :][: array.nbytes])
            os.eventfd_write(self.copied, 1)
        else:
            self._channel.receive_into(content)
        return spec.arrays(array) if isinstance(spec, NamedSpec) else array
