"""The one place that retries the work of a lost node, for jobs, shards and a sweep's runs."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

from runner.cluster.connection import Cluster, RemoteCall
from runner.cluster.nodes import Node

REPLACEMENT_SECONDS = 30  # How long work waits, once the last node that could take it has gone.
MOST_LOSSES = 3  # After this many lost nodes without progress, the work itself is taken to be the cause.

_Work = TypeVar("_Work")
_Answer = TypeVar("_Answer")


class NodeLoss(NamedTuple):
    """What became of work whose node was lost."""

    is_retried: bool
    message: str  # For the user: a note if the work is retried, and otherwise its error.


class WorkQueue(Generic[_Work, _Answer]):
    """The work that is waiting for a node or running on one. Its owner chooses the nodes and reads the answers."""

    def __init__(self, cluster: Cluster, noun: str, requirement: str) -> None:
        """`noun` and `requirement` go into messages, as in "its *run*" and "no node with *its devices*"."""
        self.ready: list[_Work] = []  # In the order in which it should start.
        self.running: dict[RemoteCall[_Answer], _Work] = {}
        self._cluster, self._noun, self._requirement = cluster, noun, requirement
        self._losses = Counter[_Work]()  # Since the work last made progress.
        self._without_node_since: dict[_Work | None, float] = {}

    def __bool__(self) -> bool:
        return bool(self.ready or self.running)

    def record_start(self, work: _Work, call: RemoteCall[_Answer]) -> None:
        """Moves the work from `ready` to `running`."""
        self.ready.remove(work)
        self.running[call] = work
        self._without_node_since.pop(work, None)

    def record_progress(self, work: _Work) -> None:
        """Resets the work's count of lost nodes."""
        self._losses.pop(work, None)

    def take_ended(self) -> Iterator[tuple[_Work, RemoteCall[_Answer]]]:
        """Yields the work whose calls are over. Each stays in `running` until it is yielded."""
        for call in [each for each in self.running if each.is_over]:
            yield self.running.pop(call), call

    def retry(self, work: _Work, lost: Node) -> NodeLoss:
        """Puts ended work back at the front of `ready`, unless it has lost too many nodes in a row."""
        self._losses[work] += 1
        if self._losses[work] >= MOST_LOSSES:
            return NodeLoss(False, f"{MOST_LOSSES} nodes in a row were lost while they ran it")
        self.ready.insert(0, work)
        return NodeLoss(True, f"{lost} was lost, so its {self._noun} goes to another node")

    def reason_to_stop_waiting(self, has_node: bool, work: _Work | None = None) -> str | None:
        """Returns the problem if the scheduler is lost, or the work has had no suitable node for too long.

        The owner calls it on every turn of its loop, with whether a suitable node exists, even a busy one. It leaves
        out `work` if the same nodes suit all of its work.
        """
        if has_node:
            self._without_node_since.pop(work, None)
            return None
        waited = time.monotonic() - self._without_node_since.setdefault(work, time.monotonic())
        is_overdue = waited > REPLACEMENT_SECONDS
        return self._cluster.failure or (f"no node with {self._requirement} is left" if is_overdue else None)
