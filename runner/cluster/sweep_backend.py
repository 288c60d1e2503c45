"""Takes a sweep's runs on a cluster."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from runner.cluster.connection import Cluster
from runner.cluster.messages import SweepNotice
from runner.cluster.nodes import Node
from runner.cluster.work_queue import WorkQueue
from runner.cluster.worker import CallContext
from runner.result import ExecutorResult
from runner.sweep.backend import Backend, Outcome, Stopped, SweepRun
from runner.sweep.local_backend import LocalBackend
from runner.sweep.records import Machine
from runner.task.devices import moved_to_node
from runner.task.task import Task


def machines_by_kind(nodes: Sequence[Node]) -> list[Machine]:
    """Returns one machine of each kind of hardware, with the commonest kind first."""
    kinds = defaultdict(list)
    for node in nodes:
        kinds[node.machine.hardware].append(node.machine)
    ranked = sorted(kinds.values(), key=lambda alike: (len(alike), len(alike[0].inventory.cards)), reverse=True)
    return [alike[0] for alike in ranked]


class ClusterBackend(Backend):
    """Takes runs on the nodes that have the same hardware as `like`, one run at a time on each."""

    def __init__(self, cluster: Cluster, like: Machine, say: Callable[[str], None]) -> None:
        self._cluster, self._hardware, self._say = cluster, like.hardware, say

    @contextmanager
    def reserved(self, tasks: Sequence[Task]) -> Iterator[None]:
        """Says which nodes are left out. It locks nothing, since each run locks its devices on its own node."""
        if others := [str(node) for node in self._cluster.nodes if node not in self._nodes()]:
            self._say(f"left out, as their hardware is not that of {self._nodes()[0]}: {', '.join(others)}")
        yield

    def outcomes(self, runs: Iterable[SweepRun]) -> Iterator[tuple[SweepRun, Outcome]]:
        queue = WorkQueue[SweepRun, Outcome](self._cluster, noun="run", requirement="this sweep's hardware")
        new_runs, is_exhausted = iter(runs), False
        while not is_exhausted or queue:
            for node in (node for node in self._nodes() if not self._cluster.load(node)[0]):
                if not queue.ready:
                    if (run := next(new_runs, None)) is None:
                        is_exhausted = True
                        break
                    queue.ready.append(run)
                run = queue.ready[0]
                queue.record_start(run, self._cluster.start(node, _take_run, _moved_to(node, run)))
            self._cluster.poll()
            self._raise_if_stopped(queue)
            yield from self._collect(queue)

    def _collect(self, queue: WorkQueue[SweepRun, Outcome]) -> Iterator[tuple[SweepRun, Outcome]]:
        """Shows the nodes' messages, yields the runs that have ended, and retries those whose nodes were lost."""
        for call in queue.running:
            for message in call.take_messages():
                assert isinstance(message, SweepNotice)
                self._say(f"{call.node}: {message.text}")
        for run, call in queue.take_ended():
            if call.error:  # The node is at fault, so this is not recorded as a failure of the point.
                raise call.error
            if call.answer is not None:
                yield run, call.answer
            elif (loss := queue.retry(run, call.node)).is_retried:
                self._say(loss.message)
            else:
                name = run.tasks[0].executor.name
                yield run, {name: ExecutorResult(name, "error", loss.message)}

    def _nodes(self) -> list[Node]:
        return [node for node in self._cluster.nodes if node.machine.hardware == self._hardware]

    def _raise_if_stopped(self, queue: WorkQueue[SweepRun, Outcome]) -> None:
        """Raises Stopped if the sweep was interrupted, or has no nodes left to wait for."""
        if self.is_stopped:
            raise Stopped
        if problem := queue.reason_to_stop_waiting(has_node=bool(self._nodes())):
            self._say(f"error: {problem}; --resume measures the rest")
            raise Stopped


def _moved_to(node: Node, run: SweepRun) -> SweepRun:
    """Returns the run with this node's devices, since nodes with the same hardware may number cores differently."""
    inventory = node.machine.inventory

    def moved(task: Task) -> Task:
        options = replace(task.options, node=f"{node.machine.host} {inventory.cores}")
        return replace(task, assignment=moved_to_node(task.assignment, run.inventory, inventory), options=options)

    return SweepRun(list(map(moved, run.tasks)), inventory, run.seconds)


def _take_run(context: CallContext, run: SweepRun) -> Outcome | None:
    """Takes one run on this node. Returns None if it was interrupted."""
    backend = LocalBackend(context.launcher, run.inventory, lambda text: context.send(SweepNotice(text)))
    context.interrupt = lambda _: backend.interrupt()
    try:
        with backend.reserved(run.tasks):
            return backend.outcome(run)
    except Stopped:
        return None
