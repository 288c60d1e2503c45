"""ClusterLab: takes a sweep's runs on nodes of one kind of hardware, one run at a time on each."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from runner.cluster.census import Node
from runner.cluster.connection import MOST_LOSSES, REPLACEMENT_SECONDS, Cluster, Errand
from runner.cluster.worker import Duty
from runner.errors import RunnerError
from runner.execution.allotment import moved
from runner.execution.locks import opened_locks
from runner.execution.task import Task
from runner.result import ExecutorResult
from runner.sweep.bench import Bench
from runner.sweep.lab import Lab, Outcome, Run, Stopped
from runner.sweep.records import Machine


def machines_by_kind(nodes: Sequence[Node]) -> list[Machine]:
    """One of each kind of hardware, the commonest first."""
    kinds = defaultdict(list)
    for node in nodes:
        kinds[node.machine.hardware].append(node.machine)
    ranked = sorted(kinds.values(), key=lambda alike: (len(alike), len(alike[0].inventory.cards)), reverse=True)
    return [alike[0] for alike in ranked]


class ClusterLab(Lab):
    def __init__(self, cluster: Cluster, like: Machine, say: Callable[[str], None]) -> None:
        self._cluster, self._hardware, self._say = cluster, like.hardware, say

    @contextmanager
    def reserved(self, tasks: Sequence[Task]) -> Iterator[None]:
        """A node's devices are locked for each run."""
        if others := [str(node) for node in self._cluster.nodes if node not in self._nodes()]:
            self._say(f"left out, as their hardware is not that of {self._nodes()[0]}: {', '.join(others)}")
        yield

    def outcomes(self, runs: Iterable[Run]) -> Iterator[tuple[Run, Outcome]]:
        waiting, again, running = iter(runs), deque[tuple[Run, int]](), dict[Errand, tuple[Run, int]]()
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
            for errand in list(running):
                while errand.news:
                    self._say(f"{errand.node}: {errand.news.popleft()}")
                if not errand.is_over:
                    continue
                run, losses = running.pop(errand)
                if errand.answer is None and losses + 1 < MOST_LOSSES:
                    self._say(f"{errand.node} was lost, so its run goes to another node")
                    again.append((run, losses + 1))
                else:
                    yield run, _outcome(errand, run)

    def _nodes(self) -> list[Node]:
        return [node for node in self._cluster.nodes if node.machine.hardware == self._hardware]

    def _require_going(self, had_nodes_at: float) -> None:
        if self.is_stopped:
            raise Stopped
        if self._cluster.failure or time.monotonic() - had_nodes_at > REPLACEMENT_SECONDS:
            problem = self._cluster.failure or "no node with this sweep's hardware is left"
            self._say(f"error: {problem}; --resume measures the rest")
            raise Stopped


def _for(node: Node, run: Run) -> Run:
    """Alike nodes may number their cores differently."""
    inventory = node.machine.inventory

    def there(task: Task) -> Task:
        options = replace(task.options, node=f"{node.machine.host} {inventory.cores}")
        return replace(task, allotment=moved(task.allotment, run.inventory, inventory), options=options)

    return Run(list(map(there, run.tasks)), inventory, run.seconds)


def _outcome(errand: Errand, run: Run) -> Outcome:
    if isinstance(errand.answer, dict):
        return errand.answer
    if isinstance(errand.answer, RunnerError):  # The node is at fault, and not the point.
        raise errand.answer
    name = run.tasks[0].executor.name
    return {name: ExecutorResult(name, "error", f"{MOST_LOSSES} nodes in a row were lost while they ran it")}


def _take_run(duty: Duty, run: Run) -> Outcome | None:
    """On a node."""
    with closing(opened_locks()) as locks:
        bench = Bench(duty.launcher, locks, run.inventory, duty.news.append)
        duty.interrupt = lambda _: bench.interrupt()
        try:
            with bench.reserved(run.tasks):
                return bench.outcome(run)
        except Stopped:
            return None
