"""The code that runs in a Dask worker. It only supervises, so drivers and frames stay in executor processes."""

import asyncio
import os
import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from runner.cluster.messages import CallRequest, NodeMessage, Unusable
from runner.cluster.visibility import PathProbe, first_missing
from runner.errors import RunnerError
from runner.process.launcher import Launcher
from runner.supervisor.inventory import take_inventory
from runner.sweep.preparation import this_machine
from runner.sweep.records import Machine

TOPIC = "runner"  # The Dask event topic that carries messages to the submitter.
_INTERVAL_SECONDS = 0.25

_idle_launchers: list[Launcher] = []
_starting_a_launcher = threading.Lock()
# Each is a call's key and the reason. A request may arrive before its call does.
_stop_requests: deque[tuple[str, str]] = deque(maxlen=1000)


class CallContext:
    """What a function that runs on a node is given: a launcher, and its connection to the submitter."""

    def __init__(self, launcher: Launcher) -> None:
        self.launcher = launcher
        self.interrupt: Callable[[str], None] | None = None  # Set by the function. One call drains, and a second kills.
        self.lease_folders: Sequence[str] = ()  # Set by the function, whose executors are killed if one is removed.
        self._outbox: deque[NodeMessage] = deque()

    def send(self, message: NodeMessage) -> None:
        """Queues a message for the submitter, which receives messages in order."""
        self._outbox.append(message)

    def take_unsent(self) -> list[NodeMessage]:
        return [self._outbox.popleft() for _ in range(len(self._outbox))]


async def inspect_machine(probes: list[PathProbe]) -> bytes:
    """Returns this node's pickled Machine, or an Unusable whose problem is worded to follow the worker's name."""

    def inspect() -> Machine | Unusable:
        if missing := first_missing(probes):
            advice = "put a job's files on storage that every node has"
            return Unusable(f"does not see {missing} as this machine does; {advice}")
        try:
            with _launcher() as launcher:
                return this_machine(take_inventory(launcher))
        except RunnerError as error:
            return Unusable(f"cannot be used: {error}")

    return pickle.dumps(await asyncio.to_thread(inspect))


def request_stop(key: str, reason: str) -> None:
    """Has the call with this key save its work and stop."""
    _stop_requests.append((key, reason))


def run_call(key: bytes, pickled_request: bytes) -> bytes:
    """Runs a CallRequest as a Dask task. Returns the pickled answer, which is None if the call was cancelled.

    The request is pickled by runner and not by Dask, which would take its argument apart in search of other tasks.
    """
    from distributed import get_worker

    request: CallRequest = pickle.loads(pickled_request)
    with _launcher() as launcher:
        worker, context, is_done = get_worker(), CallContext(launcher), threading.Event()
        monitor = threading.Thread(target=_monitor_call, args=(worker, key.decode(), context, is_done), daemon=True)
        monitor.start()
        try:
            answer = request.function(context, request.argument)
            return pickle.dumps(answer if _is_wanted(worker, key.decode()) else None)
        finally:
            is_done.set()
            monitor.join()


def _monitor_call(worker: Any, key: str, context: CallContext, is_done: threading.Event) -> None:
    """Sends a call's messages, and interrupts it if it is asked to stop, is cancelled or loses a lease."""
    is_draining = is_last = False
    while not is_last:
        is_last = is_done.wait(_INTERVAL_SECONDS)
        is_wanted = _is_wanted(worker, key)
        if (messages := context.take_unsent()) and is_wanted:
            worker.log_event(TOPIC, [key, pickle.dumps(messages)])
        if context.interrupt is None:
            continue
        if not is_wanted or not _has_leases(context):
            for _ in ("drain", "kill"):
                context.interrupt("another run, which has taken over")
        elif not is_draining and (reason := dict(_stop_requests.copy()).get(key)):
            is_draining = True
            context.interrupt(reason)


def _is_wanted(worker: Any, key: str) -> bool:
    """Returns False once the call is cancelled or the worker is closing.

    Dask cannot stop a task that is running. It only marks the task as cancelled, as it does when the submitter dies.
    """
    is_cancelled = getattr(worker.state.tasks.get(key), "state", "cancelled") == "cancelled"
    return not is_cancelled and worker.status.name not in ("closing", "closed")


def _has_leases(context: CallContext) -> bool:
    with suppress(OSError):
        for folder in context.lease_folders:
            os.utime(folder)  # A write reaches a file server, whereas `stat` might be answered from a local cache.
        return True
    return False


@contextmanager
def _launcher() -> Iterator[Launcher]:
    """Lends out a Launcher. Launchers are reused, since a new one's imports would take most of a short task's time."""
    with _starting_a_launcher:
        # Dask sets this to return freed memory sooner, which would cause page faults in executors.
        os.environ.pop("MALLOC_TRIM_THRESHOLD_", None)
        launcher = _idle_launchers.pop() if _idle_launchers else Launcher()
    try:
        yield launcher
    except BaseException:
        launcher.close()
        raise
    _idle_launchers.append(launcher)
