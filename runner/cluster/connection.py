"""Cluster: a Dask scheduler's nodes, and the errands that this process has given them."""

import os
import pickle
import queue
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from runner.cluster import worker
from runner.cluster.nodes import SILENT_SECONDS, Node, Nodes, Presence, Unfit, in_background
from runner.cluster.visibility import SharedPaths
from runner.errors import JobError, Place, RunnerError
from runner.supervisor.child import POLL_SECONDS

REPLACEMENT_SECONDS = 30  # How long work waits, once the last node that could take it has gone.
MOST_LOSSES = 3  # In a row, with nothing gained. Then the work itself is taken to be the cause.
_CONNECT_SECONDS = _FIRST_WORKER_SECONDS = 10
_SURVEY_SECONDS = 150
_CLOSE_SECONDS = 2
_PLACE = Place("--cluster")


@dataclass(eq=False)
class RemoteCall:
    node: Node
    key: str
    future: Any = None
    news: deque[Any] = field(default_factory=deque)
    is_over: bool = False
    answer: Any = None  # What its function returned, or a RunnerError. With none, it may yet be running on a lost node.


class Cluster:
    """All but its connecting happens in `listen`, so nothing changes under the caller's hands."""

    def __init__(self, address: str, storage: SharedPaths, say: Callable[[str], None]) -> None:
        """Raises JobError unless it has nodes, and all are fit."""
        self.nodes: list[Node] = []
        self.failure: str | None = None  # Once the scheduler is lost.
        self._address, self._say, self._name = address, say, f"runner-{os.urandom(8).hex()}-"
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._calls: dict[str, RemoteCall] = {}
        self._present: Mapping[str, Presence] | None = None
        self._started, self._unheard, self._refused = 0, 0.0, set[Unfit]()
        self._client = _connect(address)
        self._node_list = Nodes(self._client, storage, partial(self._post, self._count))
        try:
            self._client.subscribe_topic(worker.TOPIC, lambda event: self._post(self._hear, *event[1]))
            self._await_nodes()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """That cancels all errands."""
        self._node_list.close()
        in_background(_quietly, self._client.close, _CLOSE_SECONDS).join(_CLOSE_SECONDS)

    def listen(self) -> None:
        """Waits a moment for news."""
        began = time.monotonic()
        with suppress(queue.Empty):
            self._inbox.get(timeout=POLL_SECONDS)()
            for _ in range(self._inbox.qsize()):
                self._inbox.get()()
        self._unheard += min(time.monotonic() - began, 2 * POLL_SECONDS)  # This process may have been suspended.
        if self._unheard > SILENT_SECONDS or self._client.status == "closed":
            self.failure = f"the scheduler at {self._address} no longer answers"
            self._count({})
        for unfit in (each.found for each in (self._present or {}).values() if isinstance(each.found, Unfit)):
            if self._started and unfit not in self._refused:
                self._refused.add(unfit)
                self._say(f"left out, as {unfit.problem}")

    def load(self, node: Node) -> tuple[int, int]:
        """The tasks that it has, whoever's they are, and how many it runs at once."""
        assert self._present is not None
        _, threads, keys = self._present[node.address]
        others = sum(not str(key).startswith(self._name) for key in keys)
        return others + sum(call.node is node for call in self._calls.values()), threads

    def start(self, node: Node, function: Callable[..., Any], *args: Any) -> RemoteCall:
        """There `function` gets a Duty before `args`."""
        self._started += 1
        key, pickled = f"{self._name}{self._started}", pickle.dumps((function, args))
        call = self._calls[key] = RemoteCall(node, key)
        try:
            # An argument that equals a task's key would be taken for that task's result.
            call.future = self._client.submit(worker.perform, key.encode(), pickled, key=key, workers=[node.address])
            call.future.add_done_callback(partial(in_background, self._fetch, call))
        except Exception:  # The connection has just broken.
            self.forget(call)
        return call

    def ask_to_stop(self, call: RemoteCall, reason: str) -> None:
        run = partial(self._client.run, worker.stop, call.key, reason, workers=[call.node.address])
        in_background(_quietly, run)

    def forget(self, call: RemoteCall) -> None:
        """Its node kills whatever is left of it."""
        call.is_over = True
        if self._calls.pop(call.key, None) and call.future:
            _quietly(call.future.release)

    def _await_nodes(self) -> None:
        began = time.monotonic()
        while True:
            self.listen()
            waited, found = time.monotonic() - began, [each.found for each in (self._present or {}).values()]
            if problem := self.failure or next((each.problem for each in found if isinstance(each, Unfit)), None):
                raise JobError(problem, _PLACE)
            if self.nodes and (None not in found or waited > _SURVEY_SECONDS):
                return
            if self._present is not None and waited > (_SURVEY_SECONDS if found else _FIRST_WORKER_SECONDS):
                advice = f"no workers that answer; start one with: dask worker {self._address}"
                raise JobError(f"the scheduler at {self._address} has {advice}", _PLACE)

    def _post(self, function: Callable[..., None], *args: Any) -> None:
        self._inbox.put(partial(function, *args))

    def _count(self, present: Mapping[str, Presence]) -> None:
        self._present, self._unheard = {} if self.failure else present, 0
        self.nodes = [each.found for each in self._present.values() if isinstance(each.found, Node)]
        for call in [each for each in self._calls.values() if each.node not in self.nodes]:
            self.forget(call)

    def _hear(self, key: str, news: bytes) -> None:
        if call := self._calls.get(key):
            call.news += pickle.loads(news)

    def _fetch(self, call: RemoteCall, future: Any) -> None:
        try:
            self._post(self._end, call, pickle.loads(future.result()))
        except Exception as error:
            if future.status != "error" or type(error).__name__ == "KilledWorker":
                self._post(self.forget, call)
            else:
                problem = RunnerError(f"on {call.node}: {type(error).__name__}: {error}")
                self._post(self._end, call, error if isinstance(error, RunnerError) else problem)

    def _end(self, call: RemoteCall, answer: Any) -> None:
        if not call.is_over:
            call.answer = answer
            self.forget(call)


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise JobError("needs the 'cluster' extra; run: pip install distributed", _PLACE) from None
    is_file = address.endswith(".json")
    if not address.strip() or (is_file and not os.path.isfile(address)):
        raise JobError(f"expected a scheduler's address, as in tcp://host:8786, or its file, not '{address}'", _PLACE)
    where, outcome = {"scheduler_file" if is_file else "address": address}, list[Any]()

    def attempt() -> None:
        try:
            outcome.append(Client(**where, timeout=_CONNECT_SECONDS, set_as_default=False, direct_to_workers=False))
        except Exception as error:
            outcome.append(error)

    in_background(attempt).join(1.5 * _CONNECT_SECONDS)  # Its own time-out does not cover a peer that says nothing.
    found = outcome[0] if outcome else TimeoutError()
    if not isinstance(found, BaseException):
        return found
    while found.__cause__:
        found = found.__cause__
    reason = getattr(found, "strerror", None) or str(found) or "it does not answer"
    raise JobError(f"cannot reach a Dask scheduler at {address}: {reason}", _PLACE)


def _quietly(function: Callable[..., object], *args: object) -> None:
    with suppress(Exception):
        function(*args)
