"""The code that a worker process runs, from the fork until the executor ends it."""

import ctypes
import gc
import os
import signal
import sys
import time
import traceback
import weakref
from collections import deque
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NoReturn

from runner.errors import RunnerError
from runner.frames.frames import Origin
from runner.frames.spec import Array
from runner.stages.core import file_watch
from runner.stages.python.arguments import FrameCall
from runner.stages.python.function import FunctionKeys, FunctionStep
from runner.stages.python.transport import Packed, SharedPixels, WorkerReply, WorkerRequest, unpacked

_PR_SET_PDEATHSIG = 1
# Past either of these, a worker returns the rest of a request undone, so that the time-out sees each slow frame.
_MOST_SECONDS, _MOST_RESULT_BYTES = 0.1, 16 << 20


def run_worker(
    keys: FunctionKeys, executor: int, connection: Connection, areas: list[SharedPixels], running: Array
) -> NoReturn:
    """Serves requests in a process that has just been forked. `running[0]` gets the position of each call."""
    try:
        gc.freeze()  # Collecting the executor's garbage here could call its driver, or remove its temporary files.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() == executor:
            _release_descriptors(kept={connection.fileno(), *(each.descriptor for each in areas)})
            _serve(keys, connection, areas, running)
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _release_descriptors(kept: set[int]) -> None:
    """Releases the executor's sockets, locks, files and input pipe, and keeps its log.

    The numbers stay taken, since objects that were inherited still have them, and must never reach another file.
    """
    inherited = set(map(int, os.listdir("/proc/self/fd"))) - kept - {0, 1, 2}
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    unusable = os.open(os.devnull, os.O_PATH)
    for descriptor in inherited - {unusable}:
        os.dup2(unusable, descriptor, inheritable=False)
    # Whole lines are written at once, so that those of several workers do not mix.
    sys.stdout, sys.stderr = (open(each, "w", 1, errors="backslashreplace", closefd=False) for each in (1, 2))  # noqa: SIM115


def _serve(keys: FunctionKeys, connection: Connection, areas: list[SharedPixels], running: Array) -> None:
    opened = file_watch.collect()
    # Each worker loads the file itself, since the threads that libraries start would not survive a fork.
    try:
        step = FunctionStep(keys)
    except RunnerError as error:
        _send(connection, WorkerReply([], error, []), opened)
        return
    for name in ("random", "numpy.random"):
        if name in sys.modules:
            sys.modules[name].seed()
    _send(connection, WorkerReply([], None, []), opened)
    # The function gets the shared memory itself, which saves a copy, until it turns out to keep what it is given.
    copies = False
    while True:
        request: WorkerRequest = connection.recv()
        pixels = areas[request.area]
        began, inputs = time.monotonic(), pixels.array(request.end)
        results, problem = _make_calls(step, request, inputs, pixels, running, copies)
        alive = weakref.ref(inputs)
        del inputs
        is_kept = not copies and alive() is not None
        copies |= is_kept
        _send(connection, WorkerReply(results, problem, [], time.monotonic() - began, is_kept), opened)


def _make_calls(
    step: FunctionStep, request: WorkerRequest, inputs: Array, pixels: SharedPixels, running: Array, copies: bool
) -> tuple[list[Packed | None], RunnerError | None]:
    results: list[Packed | None] = []
    pixels.end, deadline = request.end, time.monotonic() + _MOST_SECONDS
    for position, (fields, packed, expected) in enumerate(request.calls):
        running[0] = position
        origin = Origin(*fields)
        values = [unpacked(value, origin, inputs) for value in packed]
        try:
            result = step.call(FrameCall(origin, values, expected), copies)
        except RunnerError as error:
            return results, error
        results.append(None if result is None else pixels.pack(result))
        if time.monotonic() > deadline or pixels.end - request.end > _MOST_RESULT_BYTES:
            break
    return results, None


def _send(connection: Connection, reply: WorkerReply, opened: deque[tuple[str, bool]]) -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):  # The user's code may have closed or replaced it.
            stream.flush()
    reply.opened.extend(dict.fromkeys(opened.popleft() for _ in range(len(opened))))
    connection.send(reply)
