"""The parent's side of the executor process behind a `runner.Pipeline`."""

import os
import socket
import sys
import threading
import weakref
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import numpy as np

from runner.errors import RunnerError
from runner.frames.sources.parallel_read import copy_in_parallel
from runner.frames.spec import Array, FrameSpec, NamedSpec
from runner.job.model import ExecutorConfig
from runner.process.array_messages import (
    ArrayChannel,
    Dropped,
    ListOf,
    NewMap,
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
        self._results, failure = receiver.results, Future[RunnerError]()
        threading.Thread(target=_watch, args=(watcher, ours, failure), name="runner watcher", daemon=True).start()
        threading.Thread(target=receiver.run, args=(failure,), name="runner results", daemon=True).start()

    def has_room_for(self, spec: FrameSpec) -> bool:
        """Whether such an array can be sent before another result is taken."""
        return not self._ring.takes(spec.nbytes) or self._ring.place_for(spec.nbytes) is not None

    def send(self, spec: FrameSpec, array: Array, is_first: bool) -> None:
        self.pending.append(is_shared := self._ring.takes(spec.nbytes))
        with suppress(ConnectionError):  # The reason arrives among the results.
            if is_first:
                self._channel.send(NewMap())
            if is_shared:
                self._channel.send(SharedFrame(spec, self._ring.put(np.asarray(bytes_of(array)))))
            else:
                self._channel.send(spec, bytes_of(array))

    def has_result(self) -> bool:
        return not self._results.empty()

    def result(self) -> Any:
        """Waits for the next result, which is None for a dropped array. Raises RunnerError after a failure."""
        found = self._results.get()
        if isinstance(found, RunnerError):
            raise found
        if self.pending.popleft():
            self._ring.release_oldest()
        return found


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
        self.copied = os.eventfd(0)  # Tells the executor how many places in the shared memory are free again.
        weakref.finalize(self, os.close, self.copied).atexit = False

    def run(self, failure: Future[RunnerError]) -> None:
        """Puts each result in `results`, and at last the error that has ended them."""
        try:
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
        if isinstance(header, Dropped | NewMap):
            return None
        spec = header.spec if isinstance(header, SharedFrame) else header
        content = bytes_of(array := np.empty(spec.shape, spec.dtype))
        if isinstance(header, SharedFrame):
            copy_in_parallel(np.asarray(content), self._shared[header.offset :][: array.nbytes])
            os.eventfd_write(self.copied, 1)
        else:
            self._channel.receive_into(content)
        return spec.arrays(array) if isinstance(spec, NamedSpec) else array
