"""ClusterLab: takes a sweep's runs on nodes of one kind of hardware, one run at a time on each."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from runner.cluster.connection import MOST_LOSSES, REPLACEMENT_SECONDS, Cluster, RemoteCall
from runner.cluster.nodes import Node
from runner.cluster.worker import CallContext
from runner.errors import RunnerError
from runner.result import ExecutorResult
from runner.sweep.backend import Backend, Outcome, Stopped, SweepRun
from runner.sweep.local_backend import LocalBackend
from runner.sweep.records import Machine
from runner.task.devices import moved_to_node
from runner.task.task import Task


def machines_by_kind(nodes: Sequence[Node]) -> list[Machine]:
    """One of each kind of hardware, the commonest first."""
    kinds = defaultdict(list)
    for node in nodes:
        kinds[node.machine.hardware].append(node.machine)
    ranked = sorted(kinds.values(), key=lambda alike: (len(alike), len(alike[0].inventory.cards)), reverse=True)
    return [alike[0] for alike in ranked]


class ClusterBackend(Backend):
    def __init__(self, cluster: Cluster, like: Machine, say: Callable[[str], None]) -> None:
        self._cluster, self._hardware, self._say = cluster, like.hardware, say

    @contextmanager
    def reserved(self, tasks: Sequence[Task]) -> Iterator[None]:
        """A node's devices are locked for each run."""
        if others := [str(node) for node in self._cluster.nodes if node not in self._nodes()]:
            self._say(f"left out, as their hardware is not that of {self._nodes()[0]}: {', '.join(others)}")
        yield

    def outcomes(self, runs: Iterable[SweepRun]) -> Iterator[tuple[SweepRun, Outcome]]:
        waiting, again, running = iter(runs), deque[tuple[SweepRun, int]](), dict[RemoteCall, tuple[SweepRun, int]]()
        is_exhausted, had_nodes_at = False, time.monotonic()
        while not is_exhausted or again or running:
            for node in (node for node in self._nodes() if not self._cluster.load(node)[0]):
                if again:
                    run, losses = again.popleft()
                elif following := next(waiting, None):
                    run, losses = following, 0
                else:
                    is_exhausted = True
                    break
                running[self._cluster.start(node, _take_run, _for(node, run))] = run, losses
            self._cluster.listen()
            had_nodes_at = time.monotonic() if self._nodes() else had_nodes_at
            self._require_going(had_nodes_at)
            for call in list(running):
                while call.news:
                    self._say(f"{call.node}: {call.news.popleft()}")
                if not call.is_over:
                    continue
                run, losses = running.pop(call)
                if call.answer is None and losses + 1 < MOST_LOSSES:
                    self._say(f"{call.node} was lost, so its run goes to another node")
                    again.append((run, losses + 1))
                else:
                    yield run, _outcome(call, run)

    def _nodes(self) -> list[Node]:
        return [node for node in self._cluster.nodes if node.machine.hardware == self._hardware]

    def _require_going(self, had_nodes_at: float) -> None:
        if self.is_stopped:
            raise Stopped
        if self._cluster.failure or time.monotonic() - had_nodes_at > REPLACEMENT_SECONDS:
            problem = self._cluster.failure or "no node with this sweep's hardware is left"
            self._say(f"error: {problem}; --resume measures the rest")
            raise Stopped


def _for(node: Node, run: SweepRun) -> SweepRun:
    """Alike nodes may number their cores differently."""
    inventory = node.machine.inventory

    def there(task: Task) -> Task:
        options = replace(task.options, node=f"{node.machine.host} {inventory.cores}")
        return replace(task, assignment=moved_to_node(task.assignment, run.inventory, inventory), options=options)

    return SweepRun(list(map(there, run.tasks)), inventory, run.seconds)


def _outcome(call: RemoteCall, run: SweepRun) -> Outcome:
    if isinstance(call.answer, dict):
        return call.answer
    if isinstance(call.answer, RunnerError):  # The node is at fault, and not the point.
        raise call.answer
    name = run.tasks[0].executor.name
    return {name: ExecutorResult(name, "error", f"{MOST_LOSSES} nodes in a row were lost while they ran it")}


def _take_run(context: CallContext, run: SweepRun) -> Outcome | None:
    """On a node."""
    backend = LocalBackend(context.launcher, run.inventory, context.news.append)
    context.interrupt = lambda _: backend.interrupt()
    try:
        with backend.reserved(run.tasks):
            return backend.outcome(run)
    except Stopped:
        return None
