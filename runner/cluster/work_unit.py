"""Piece: tasks that go to one node together, and what is heard of them there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from runner.cluster.connection import Cluster, RemoteCall
from runner.cluster.node_supervisor import supervise
from runner.cluster.nodes import Node
from runner.cluster.placement import Occupancy, Placement, possible
from runner.cluster.sharding import Sharding
from runner.job.device_names import DeviceName
from runner.job.model import ExecutorConfig
from runner.report.progress import Observer
from runner.result import ExecutorResult, Status
from runner.shards.tasks import ShardTask, SplitTask
from runner.supervisor.preflight import CheckedJob
from runner.task.checked import CheckedTask
from runner.task.task import Task


@dataclass(eq=False)
class WorkUnit:
    job: CheckedJob
    tasks: list[Task]  # Those that have yet to end.
    sharding: Sharding | None = None  # Where its one task is a shard or a join.
    sent: list[Task] = field(default_factory=list)  # All that its latest errand began with.
    host: str | None = None
    losses: int = 0  # Since it last gained a frame.
    stranded_since: float | None = None
    frames: dict[str, int] = field(default_factory=dict)

    @property
    def executors(self) -> list[ExecutorConfig]:
        return [task.executor for task in self.tasks]

    def placements(self, nodes: Sequence[Node], busy: Occupancy) -> Iterator[Placement]:
        models = self.sharding and isinstance(self.tasks[0], ShardTask) and self.sharding.models
        found = possible(self.executors, nodes, self.job.limit, busy)
        return (each for each in found if not models or models == each.shares[0].models)

    def start(self, cluster: Cluster, placement: Placement) -> RemoteCall:
        """Its node's `auto` is held to the devices that were counted on here."""
        self.host, self.stranded_since, executors = placement.node.machine.host, None, self.executors
        self.tasks = [replace(task, assignment=share) for task, share in zip(self.tasks, placement.shares, strict=True)]
        self.sent = self.tasks.copy()
        checked = [
            CheckedTask(replace(task, needs=tuple(n for n in task.needs if n in executors))) for task in self.tasks
        ]
        automatic = {
            unit for task in self.tasks if not task.executor.keys.devices for unit in task.assignment.device_ids
        }
        limit = [DeviceName(unit.kind, range(unit.number, unit.number + 1)) for unit in sorted(automatic)]
        job = replace(self.job.job, executors=tuple(executors))
        there = CheckedJob(job, checked, placement.node.machine.inventory, limit)
        if self.sharding:
            self.sharding.place(placement.shares[0].models)
        return cluster.start(placement.node, supervise, there)

    def begin_again(self) -> None:
        """After its node was lost."""
        self.tasks = [
            replace(task, attempt=task.attempt + 1, lost_attempts=task.lost_attempts + 1) for task in self.tasks
        ]
        self.losses += 1

    def hear(self, call: RemoteCall, observer: Observer) -> Iterator[tuple[Task, ExecutorResult]]:
        """Passes on its news, and yields the tasks that have ended."""
        job = self.job.job.name
        while call.news:
            kind, name, *args = call.news.popleft()
            task = next((task for task in self.tasks if task.executor.name == name), None)
            if kind == "waiting":
                observer.waiting(job, f"{args[0]} on {self.host}")
            elif task and kind == "finished":
                yield task, self.ended(task, args[0])
            elif task:
                getattr(observer, kind)(job, name, *self._as_told(task, kind, args))

    def ended(self, task: Task, result: ExecutorResult) -> ExecutorResult:
        self.tasks.remove(task)
        result.host, result.notes = self.host, [labelled(task, note) for note in result.notes]
        return result

    def cut_short(self, task: Task, status: Status, message: str) -> ExecutorResult:
        """The result of a task whose node has given none."""
        result = ExecutorResult(task.executor.name, status, message, task.assignment.labels)
        result.frames, result.attempts = self.frames.get(result.name, 0), self.sent[0].attempt if self.sent else 0
        return self.ended(task, result)

    def _as_told(self, task: Task, kind: str, args: list[Any]) -> tuple[Any, ...]:
        if kind == "started":
            return args[0], f" of {self.host}" + (f", {task.label}" if isinstance(task, SplitTask) else "")
        if kind == "progressed":
            if args[0] > self.frames.get(task.executor.name, 0):
                self.frames[task.executor.name], self.losses = args[0], 0
            return self.sharding.progress(task, args[0], args[2]) if self.sharding else tuple(args)
        return (labelled(task, args[0]),)


def labelled(task: Task, note: str) -> str:
    """The join's notes are those of the executor."""
    return f"{task.label}: {note}" if isinstance(task, ShardTask) else note
