"""What runs in a Dask worker. It only supervises: drivers and frames stay in executor processes."""

import asyncio
import os
import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from runner.cluster.visibility import Sight, first_unseen
from runner.errors import RunnerError
from runner.process.launcher import Launcher
from runner.supervisor.inventory import take_inventory
from runner.sweep.preparation import this_machine

TOPIC = "runner"
_BEAT_SECONDS = 0.25

_idle_launchers: list[Launcher] = []
_starting_a_launcher = threading.Lock()
_stop_reasons: deque[tuple[str, str]] = deque(maxlen=1000)  # By key. One may come before its task does.


class CallContext:
    """A task's tie to whoever submitted it."""

    def __init__(self, launcher: Launcher) -> None:
        self.launcher = launcher
        self.news: deque[Any] = deque()  # It goes to the submitter, in order.
        self.leases: Sequence[str] = ()
        self.interrupt: Callable[[str], None] | None = None  # As a Supervisor's.


async def survey(sights: list[Sight]) -> bytes:
    """Gives the Machine, or what is wrong with it."""

    def look() -> object:
        if unseen := first_unseen(sights):
            return f"does not see {unseen} as this machine does; put a job's files on storage that every node has"
        try:
            with _launcher() as launcher:
                return this_machine(take_inventory(launcher))
        except RunnerError as error:
            return f"cannot be used: {error}"

    return pickle.dumps(await asyncio.to_thread(look))


def stop(key: str, reason: str) -> None:
    _stop_reasons.append((key, reason))


def perform(key: bytes, call: bytes) -> bytes:
    """Pickled here and not by Dask, which would take the arguments apart in search of other tasks."""
    from distributed import get_worker

    function, args = pickle.loads(call)
    with _launcher() as launcher:
        worker, context, is_done = get_worker(), CallContext(launcher), threading.Event()
        keeper = threading.Thread(target=_keep_in_touch, args=(worker, key.decode(), context, is_done), daemon=True)
        keeper.start()
        try:
            answer = function(context, *args)
            return pickle.dumps(answer if _is_wanted(worker, key.decode()) else None)
        finally:
            is_done.set()
            keeper.join()


def _keep_in_touch(worker: Any, key: str, context: CallContext, is_done: threading.Event) -> None:
    has_obeyed = is_last = False
    while not is_last:
        is_last = is_done.wait(_BEAT_SECONDS)
        is_wanted = _is_wanted(worker, key)
        if (news := [context.news.popleft() for _ in range(len(context.news))]) and is_wanted:
            worker.log_event(TOPIC, [key, pickle.dumps(news)])
        if context.interrupt is None:
            continue
        if not is_wanted or not _has_leases(context):
            for _ in ("drain", "kill"):
                context.interrupt("another run, which has taken over")
        elif not has_obeyed and (reason := dict(_stop_reasons.copy()).get(key)):
            has_obeyed = True
            context.interrupt(reason)


def _is_wanted(worker: Any, key: str) -> bool:
    """Dask cannot stop a task that is running. It only marks it, as it does when the submitter has died."""
    is_cancelled = getattr(worker.state.tasks.get(key), "state", "cancelled") == "cancelled"
    return not is_cancelled and worker.status.name not in ("closing", "closed")


def _has_leases(context: CallContext) -> bool:
    with suppress(OSError):
        for lease in context.leases:
            os.utime(lease)  # A change goes to a file server, where a look might stop at this machine's cache.
        return True
    return False


@contextmanager
def _launcher() -> Iterator[Launcher]:
    """They are kept, as their imports would be most of a short task."""
    with _starting_a_launcher:
        # Dask sets this for its own sake, and an executor would pay for it in page faults.
        os.environ.pop("MALLOC_TRIM_THRESHOLD_", None)
        launcher = _idle_launchers.pop() if _idle_launchers else Launcher()
    try:
        yield launcher
    except BaseException:
        launcher.close()
        raise
    _idle_launchers.append(launcher)
