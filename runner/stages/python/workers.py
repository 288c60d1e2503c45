"""Spreads the calls of a plain function over worker processes."""

import mmap
import os
import signal
import sys
import threading
import warnings
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Pipe
from queue import SimpleQueue
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from runner.errors import ProcessCrash, RunnerError, how_it_ended, os_problem
from runner.frames.frames import Frames, FramesOrRecord
from runner.frames.spec import Array
from runner.stages.core import file_watch
from runner.stages.core.host import HostFrame, HostStep
from runner.stages.python.arguments import FrameCall
from runner.stages.python.function import FunctionKeys
from runner.stages.python.transport import SharedPixels, WorkerReply, WorkerRequest, unpacked
from runner.stages.python.worker_main import run_worker

# A request has enough frames to hide the cost of its messages, which the executor handles one at a time.
_REQUEST_SECONDS, _REQUEST_BYTES = 0.05, 8 << 20
_REQUESTS_AHEAD = 4  # For each worker.
_CHECK_SECONDS = 0.5

# Consecutive calls, each with the memory for its result if the engine has any.
_Calls: TypeAlias = list[tuple[FrameCall, Array | None]]
_Item = TypeVar("_Item")


class _Answer(NamedTuple):
    results: list[FramesOrRecord | None]
    error: RunnerError | None
    seconds: float


class _WorkerProcess:
    """The executor's side of one worker. One thread at a time may use it, and any may `kill` it."""

    def __init__(self, keys: FunctionKeys, areas: list[SharedPixels]) -> None:
        self._keys = keys
        # Shared with the worker: the position in its request of the call that it is making, or -1 before the first.
        self._running = np.frombuffer(mmap.mmap(-1, 8), np.int64)
        self._connection, theirs = Pipe()
        self._exit_code: int | None = None
        self._crash: ProcessCrash | None = None
        self._reaping = threading.Lock()
        executor = os.getpid()
        with theirs, warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Of forks with threads.
            self._pid = os.fork()
            if self._pid == 0:
                run_worker(keys, executor, theirs, areas, self._running)

    def wait_until_loaded(self) -> None:
        if error := self.exchange(None, []).error:
            raise error

    def kill(self) -> None:
        with self._reaping:
            if self._exit_code is None:
                os.kill(self._pid, signal.SIGKILL)

    def close(self) -> None:
        """Waits for a worker that has been killed, and frees what it used."""
        self._reap(0)
        self._connection.close()

    def exchange(self, request: WorkerRequest | None, calls: _Calls) -> WorkerReply:
        """Sends a request, if there is one, and returns the next reply. Raises ProcessCrash if the worker has ended."""
        if self._crash:
            raise self._crash
        self._running[0] = -1
        with suppress(EOFError, OSError):
            if request:
                self._connection.send(request)
            # A process that the user's code has forked may keep the connection open after the worker's death.
            while not (is_ready := self._connection.poll(_CHECK_SECONDS)) and self._reap(os.WNOHANG) is None:
                pass
            if is_ready:
                reply: WorkerReply = self._connection.recv()
                file_watch.report(reply.opened)
                return reply
        self.kill()  # This does not change the status of a process that is exiting already.
        at, name = int(self._running[0]), self._keys.name
        if at >= 0:
            when = f"ran {name} on {calls[at][0].origin.description}"
        elif calls:
            when = "waited for frames"
        else:
            when = f"loaded {name}"
        problem = f"a worker ended while it {when}: {how_it_ended(self._reap(0) or 0)}"
        self._crash = ProcessCrash(problem, self._keys.place)
        raise self._crash

    def _reap(self, options: int) -> int | None:
        """Returns the worker's exit code, or None if it still runs."""
        with self._reaping:
            if self._exit_code is None and (ended := os.waitpid(self._pid, options))[0]:
                self._exit_code = os.waitstatus_to_exitcode(ended[1])
            return self._exit_code


class WorkerPool(HostStep):
    """Gives each free worker the next few frames, and yields the results in order.

    Each request has a thread and an area of shared memory. A large pool has more of those than workers, so that
    frames are copied in and out while the workers go on with other requests.
    """

    def __init__(self, keys: FunctionKeys, count: int) -> None:
        self._names, self._workers = keys.value_names, list[_WorkerProcess]()
        requests = count + count // 3
        self._threads, self._free = ThreadPoolExecutor(requests, "python"), SimpleQueue[_WorkerProcess]()
        self._areas, self._free_areas = list[SharedPixels](), SimpleQueue[int]()
        self._seconds_per_frame, self._batch_frames = _REQUEST_SECONDS, sys.maxsize  # As they were last seen.
        sys.stdout.flush()  # A worker must not inherit text that is still to be written.
        try:
            for area in range(requests):
                self._areas.append(SharedPixels())
                self._free_areas.put(area)
            for _ in range(count):
                self._workers.append(_WorkerProcess(keys, self._areas))
            for worker in self._workers:
                worker.wait_until_loaded()
                self._free.put(worker)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                problem = f"cannot start {count} workers: {os_problem(error)}; lower 'workers'"
                raise RunnerError(problem, keys.place) from None
            raise

    def run(self, frames: Iterator[HostFrame]) -> Iterator[FramesOrRecord | None]:
        pending = deque[tuple[_Calls, Future[_Answer]]]()
        for calls in self._grouped(frames):
            pending.append((calls, self._threads.submit(self._answer, calls)))
            while pending and (pending[0][1].done() or len(pending) >= _REQUESTS_AHEAD * len(self._workers)):
                yield from self._oldest_results(pending)
        while pending:
            yield from self._oldest_results(pending)

    def close(self) -> None:
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in workers:
            worker.close()
        while self._areas:
            self._areas.pop().close()

    def _grouped(self, frames: Iterator[HostFrame]) -> Iterator[_Calls]:
        """Yields the calls of each request. Requests get shorter as a batch ends, so that workers finish together."""
        calls: _Calls = []
        nbytes = done = 0
        for frame in frames:
            calls.append((call := FrameCall.of(frame, self._names), frame.out))
            for value in call.values:
                if isinstance(value, Frames | list):
                    nbytes += value.data.size if isinstance(value, Frames) else sum(each.data.size for each in value)
            share = (self._batch_frames - done) // (len(self._workers) or 1)
            is_long = len(calls) * self._seconds_per_frame >= _REQUEST_SECONDS or nbytes >= _REQUEST_BYTES
            if is_long or len(calls) >= share:
                yield calls
                calls, nbytes, done = [], 0, done + len(calls)
        self._batch_frames = done + len(calls)
        if calls:
            yield calls

    def _answer(self, calls: _Calls) -> _Answer:
        """Has a worker make the calls, or the first of them, and copies their results out of the shared memory."""
        with _borrowed(self._free_areas) as area:
            pixels, packed = self._areas[area], []
            pixels.end = pixels.start
            for (origin, values, expected), _ in calls:
                packed.append((tuple(vars(origin).values()), [pixels.pack(value) for value in values], expected))
            with _borrowed(self._free) as worker:
                reply = worker.exchange(WorkerRequest(packed, area, pixels.end), calls)
            if reply.keeps_inputs:
                pixels.start = pixels.end
            return _Answer(_copied_results(reply, calls, pixels), reply.error, reply.seconds)

    def _oldest_results(self, pending: deque[tuple[_Calls, Future[_Answer]]]) -> Iterator[FramesOrRecord | None]:
        calls, future = pending.popleft()
        results, error, seconds = future.result()
        if not error:
            self._seconds_per_frame = seconds / len(results)
            undone = [([call], self._threads.submit(self._answer, [call])) for call in calls[len(results) :]]
            pending.extendleft(reversed(undone))
        yield from results
        if error:
            raise error


@contextmanager
def _borrowed(free: SimpleQueue[_Item]) -> Iterator[_Item]:
    item = free.get()
    try:
        yield item
    finally:
        free.put(item)


def _copied_results(reply: WorkerReply, calls: _Calls, pixels: SharedPixels) -> list[FramesOrRecord | None]:
    ends = (each[1] + each[0].nbytes for each in reversed(reply.results) if isinstance(each, tuple))
    shared, results = pixels.array(next(ends, 0)), list[FramesOrRecord | None]()
    for (call, out), made in zip(calls, reply.results, strict=False):
        result = None if made is None else unpacked(made, call.origin, shared)
        if isinstance(result, Frames):
            out = np.empty_like(result.data) if out is None else out
            out[:] = result.data
            result = Frames(call.origin, result.spec, out)
        results.append(result)
    return results
