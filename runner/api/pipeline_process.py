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

from runner.api.array_ring import ArrayRing
from runner.errors import RunnerError
from runner.frames.spec import Array, FrameSpec, NamedSpec
from runner.job.model import ExecutorConfig
from runner.process.array_messages import (
    SHARED_BYTES,
    ArrayChannel,
    Dropped,
    ListOf,
    NewMap,
    RecordFields,
    SharedFrame,
    array_channel,
    bytes_of,
)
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
            self._ring = ArrayRing(memory.fileno())
            (assignment,) = assign_devices(device_requests([executor]), take_inventory(launcher), ())
            task, watcher = Task("", executor, assignment, Options()), Watcher[Task](launcher)
            entry_point, timeout = "runner.executor.arrays:map_arrays", executor.keys.timeout
            watcher.start(task, entry_point, task, timeout=timeout, descriptors=[theirs.fileno(), memory.fileno()])
        self._channel, self._results, failure = array_channel(ours), SimpleQueue[Any](), Future[RunnerError]()
        threading.Thread(target=_watch, args=(watcher, ours, failure), name="runner watcher", daemon=True).start()
        args = self._channel, self._results, failure
        threading.Thread(target=_receive, args=args, name="runner results", daemon=True).start()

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


def _receive(channel: ArrayChannel, results: SimpleQueue[Any], failure: Future[RunnerError]) -> None:
    with suppress(EOFError, OSError):
        while True:
            results.put(_next_result(channel))
    results.put(failure.result())


def _next_result(channel: ArrayChannel) -> Any:
    header = channel.receive()
    if isinstance(header, RecordFields):
        return header.fields
    if isinstance(header, ListOf):
        return [_next_result(channel) for _ in range(header.length)]
    if isinstance(header, Dropped | NewMap | SharedFrame):
        return None
    channel.receive_into(bytes_of(array := np.empty(header.shape, header.dtype)))
    return header.arrays(array) if isinstance(header, NamedSpec) else array
