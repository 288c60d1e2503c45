"""The connection to a Dask scheduler: its nodes, and the calls that this process has started on them."""

import os
import pickle
import queue
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, Self, TypeVar

from runner.cluster import worker
from runner.cluster.messages import CallRequest, NodeMessage, Unusable
from runner.cluster.nodes import SILENT_SECONDS, Node, WorkerMonitor, WorkerStatus, in_background
from runner.cluster.visibility import SharedPaths
from runner.errors import JobError, Place, RunnerError
from runner.supervisor.child import POLL_SECONDS

_CONNECT_SECONDS = _FIRST_WORKER_SECONDS = 10
_INSPECTION_SECONDS = 150
_CLOSE_SECONDS = 2
_PLACE = Place("--cluster")

_Argument = TypeVar("_Argument")
_Answer = TypeVar("_Answer")


@dataclass(eq=False)
class RemoteCall(Generic[_Answer]):
    """A function that was started on a node. It ends with an answer, with an error, or with neither if it is lost."""

    node: Node
    key: str  # Dask's name for the task.
    future: Any = None
    messages: deque[NodeMessage] = field(default_factory=deque)
    is_over: bool = False
    answer: _Answer | None = None
    error: RunnerError | None = None

    @property
    def is_lost(self) -> bool:
        """Whether the call was given up without a reply, in which case it may still be running on its node."""
        return self.is_over and self.answer is None and self.error is None

    def take_messages(self) -> Iterator[NodeMessage]:
        """Yields the messages that have arrived since the last time, in order."""
        while self.messages:
            yield self.messages.popleft()


class Cluster:
    """A scheduler's nodes, on which it starts calls.

    Background threads only queue their updates, and `poll` applies them, so its state changes only in that call.
    """

    def __init__(self, address: str, storage: SharedPaths, say: Callable[[str], None]) -> None:
        """Connects and waits for nodes. Raises JobError if there are no workers, or if any of them is unusable."""
        self.nodes: list[Node] = []
        self.failure: str | None = None  # Set once the scheduler is lost.
        self._address, self._say, self._key_prefix = address, say, f"runner-{os.urandom(8).hex()}-"
        self._updates: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._calls: dict[str, RemoteCall[Any]] = {}
        self._workers: Mapping[str, WorkerStatus] | None = None  # By address. None until the scheduler first answers.
        self._calls_started, self._silent_seconds, self._left_out = 0, 0.0, set[Unusable]()
        self._client = _connect(address)
        self._monitor = WorkerMonitor(self._client, storage, partial(self._defer, self._set_workers))
        try:
            self._client.subscribe_topic(worker.TOPIC, lambda event: self._defer(self._receive, *event[1]))
            self._await_nodes()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnects, which cancels every call."""
        self._monitor.close()
        in_background(_ignoring_errors, self._client.close, _CLOSE_SECONDS).join(_CLOSE_SECONDS)

    def poll(self) -> None:
        """Waits up to POLL_SECONDS for updates, and applies them to `nodes`, `failure` and the calls."""
        began = time.monotonic()
        with suppress(queue.Empty):
            self._updates.get(timeout=POLL_SECONDS)()
            for _ in range(self._updates.qsize()):
                self._updates.get()()
        # The limit keeps time for which this process was suspended from counting against the scheduler.
        self._silent_seconds += min(time.monotonic() - began, 2 * POLL_SECONDS)
        if self._silent_seconds > SILENT_SECONDS or self._client.status == "closed":
            self.failure = f"the scheduler at {self._address} no longer answers"
            self._set_workers({})
        for unusable in self._unusable_workers():
            if self._calls_started and unusable not in self._left_out:
                self._left_out.add(unusable)
                self._say(f"left out, as {unusable.problem}")

    def load(self, node: Node) -> tuple[int, int]:
        """Returns how many tasks the node has, including those of other clients, and how many it can run at once."""
        assert self._workers is not None
        status = self._workers[node.address]
        others = sum(not str(key).startswith(self._key_prefix) for key in status.task_keys)
        return others + sum(call.node is node for call in self._calls.values()), status.threads

    def start(
        self, node: Node, function: Callable[[worker.CallContext, _Argument], _Answer | None], argument: _Argument
    ) -> RemoteCall[_Answer]:
        """Runs `function` on the node. If it returns None, the call counts as lost."""
        self._calls_started += 1
        key, request = f"{self._key_prefix}{self._calls_started}", pickle.dumps(CallRequest(function, argument))
        call = self._calls[key] = RemoteCall[_Answer](node, key)
        try:
            # The key goes as bytes, since Dask takes an argument that equals a task's key for that task's result.
            call.future = self._client.submit(worker.run_call, key.encode(), request, key=key, workers=[node.address])
            call.future.add_done_callback(partial(in_background, self._fetch_answer, call))
        except Exception:  # The connection has just broken.
            self.cancel(call)
        return call

    def ask_to_stop(self, call: RemoteCall[Any], reason: str) -> None:
        """Asks the call's executors to save and stop. The call still gives its answer."""
        run = partial(self._client.run, worker.request_stop, call.key, reason, workers=[call.node.address])
        in_background(_ignoring_errors, run)

    def cancel(self, call: RemoteCall[Any]) -> None:
        """Ends the call at once. Its node, if it can be reached, kills any executors that the call still has."""
        call.is_over = True
        if self._calls.pop(call.key, None) and call.future:
            _ignoring_errors(call.future.release)

    def _await_nodes(self) -> None:
        began = time.monotonic()
        while True:
            self.poll()
            waited, found = time.monotonic() - began, [each.node for each in (self._workers or {}).values()]
            if problem := self.failure or next((each.problem for each in self._unusable_workers()), None):
                raise JobError(problem, _PLACE)
            if self.nodes and (None not in found or waited > _INSPECTION_SECONDS):
                return
            if self._workers is not None and waited > (_INSPECTION_SECONDS if found else _FIRST_WORKER_SECONDS):
                advice = f"no workers that answer; start one with: dask worker {self._address}"
                raise JobError(f"the scheduler at {self._address} has {advice}", _PLACE)

    def _unusable_workers(self) -> list[Unusable]:
        return [each.node for each in (self._workers or {}).values() if isinstance(each.node, Unusable)]

    def _defer(self, function: Callable[..., None], *args: Any) -> None:
        """Has the next `poll` call the function. It is safe on any thread."""
        self._updates.put(partial(function, *args))

    def _set_workers(self, workers: Mapping[str, WorkerStatus]) -> None:
        """Replaces the list of live workers, and cancels the calls on nodes that are no longer in it."""
        self._workers, self._silent_seconds = {} if self.failure else workers, 0
        self.nodes = [each.node for each in self._workers.values() if isinstance(each.node, Node)]
        for call in [each for each in self._calls.values() if each.node not in self.nodes]:
            self.cancel(call)

    def _receive(self, key: str, pickled_messages: bytes) -> None:
        if call := self._calls.get(key):
            call.messages += pickle.loads(pickled_messages)

    def _fetch_answer(self, call: RemoteCall[Any], future: Any) -> None:
        try:
            self._defer(self._end, call, pickle.loads(future.result()), None)
        except Exception as error:
            if future.status != "error" or type(error).__name__ == "KilledWorker":
                self._defer(self.cancel, call)
            else:
                problem = RunnerError(f"on {call.node}: {type(error).__name__}: {error}")
                self._defer(self._end, call, None, error if isinstance(error, RunnerError) else problem)

    def _end(self, call: RemoteCall[_Answer], answer: _Answer | None, error: RunnerError | None) -> None:
        if not call.is_over:
            call.answer, call.error = answer, error
            self.cancel(call)  # Dask keeps a task's result until the task is released.


def _connect(address: str) -> Any:
    """Returns a Dask Client for a scheduler's address or file. Raises JobError."""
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

    in_background(attempt).join(1.5 * _CONNECT_SECONDS)  # Dask's time-out does not cover a peer that stays silent.
    found = outcome[0] if outcome else TimeoutError()
    if not isinstance(found, BaseException):
        return found
    while found.__cause__:
        found = found.__cause__
    reason = getattr(found, "strerror", None) or str(found) or "it does not answer"
    raise JobError(f"cannot reach a Dask scheduler at {address}: {reason}", _PLACE)


def _ignoring_errors(function: Callable[..., object], *args: object) -> None:
    with suppress(Exception):
        function(*args)
