"""The tasks that go to one node together."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from runner.cluster.connection import Cluster, RemoteCall
from runner.cluster.messages import JobAnswer
from runner.cluster.node_supervisor import supervise
from runner.cluster.nodes import Node
from runner.cluster.placement import BusyDevices, Placement, possible_placements
from runner.cluster.sharding import Sharding
from runner.job.model import ExecutorConfig
from runner.result import ExecutorResult, Status
from runner.shards.tasks import ShardTask
from runner.supervisor.preflight import CheckedJob
from runner.task.checked import CheckedTask
from runner.task.devices import names_of
from runner.task.task import Task


@dataclass(eq=False)
class WorkUnit:
    """Some of a job's executors, or one shard, or one join. The ClusterSupervisor sends it to a node in one call."""

    job: CheckedJob
    tasks: list[Task]  # Those that have yet to end.
    sharding: Sharding | None = None  # Set if its one task is a shard or a join.
    sent: list[Task] = field(default_factory=list)  # All the tasks that its latest call began with.
    host: str | None = None  # Where its latest call ran.
    frames: dict[str, int] = field(default_factory=dict)  # The most that each executor has reported, by name.

    @property
    def executors(self) -> list[ExecutorConfig]:
        return [task.executor for task in self.tasks]

    @property
    def request(self) -> Hashable:
        """A key that units share if they could run in the same places, as an executor's shards and most cases do."""
        return self.sharding or tuple(tuple(task.executor.keys.devices) for task in self.tasks)

    def task_named(self, name: str) -> Task | None:
        """Returns the task of the executor with this name, or None if it has ended."""
        return next((task for task in self.tasks if task.executor.name == name), None)

    def placements(self, nodes: Sequence[Node], busy: BusyDevices) -> Iterator[Placement]:
        """Yields where it could run. A shard may be restricted to the device models that the first shard got."""
        models = self.sharding and isinstance(self.tasks[0], ShardTask) and self.sharding.models
        found = possible_placements(self.executors, nodes, self.job.limit, busy)
        return (each for each in found if not models or models == each.assignments[0].models)

    def start(self, cluster: Cluster, placement: Placement) -> RemoteCall[JobAnswer]:
        """Sends the tasks to the placement's node, where `auto` is limited to the devices that were chosen here."""
        self.host, executors = placement.node.machine.host, self.executors
        assigned = zip(self.tasks, placement.assignments, strict=True)
        self.tasks = [replace(task, assignment=assignment) for task, assignment in assigned]
        self.sent = self.tasks.copy()
        checked = [
            CheckedTask(replace(task, needs=tuple(n for n in task.needs if n in executors))) for task in self.tasks
        ]
        automatic = {
            device for task in self.tasks if not task.executor.keys.devices for device in task.assignment.device_ids
        }
        limit = names_of(automatic)
        job = replace(self.job.job, executors=tuple(executors))
        job_on_node = CheckedJob(job, checked, placement.node.machine.inventory, limit)
        if self.sharding:
            self.sharding.record_start(placement.assignments[0].models)
        return cluster.start(placement.node, supervise, job_on_node)

    def prepare_retry(self) -> None:
        """Begins a new attempt of each task after a lost node, which uses none of the executor's `retries`."""
        self.tasks = [
            replace(task, attempt=task.attempt + 1, lost_attempts=task.lost_attempts + 1) for task in self.tasks
        ]

    def end_task(self, task: Task, result: ExecutorResult) -> ExecutorResult:
        """Removes the task, and returns its result with the host added and the notes labelled."""
        self.tasks.remove(task)
        result.host, result.notes = self.host, [labelled(task, note) for note in result.notes]
        return result

    def abandon_task(self, task: Task, status: Status, message: str) -> ExecutorResult:
        """Removes a task for which no node has given a result, and returns one that has its last known progress."""
        result = ExecutorResult(task.executor.name, status, message, task.assignment.labels)
        result.frames, result.attempts = self.frames.get(result.name, 0), self.sent[0].attempt if self.sent else 0
        return self.end_task(task, result)


def labelled(task: Task, note: str) -> str:
    """Returns the note, prefixed with which shard it is from. The join's notes count as the executor's own."""
    return f"{task.label}: {note}" if isinstance(task, ShardTask) else note
