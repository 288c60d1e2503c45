"""Groups the executors of a job into the work that goes to one node."""

from runner.supervisor.preflight import CheckedJob
from runner.task.task import Task


def groups(job: CheckedJob) -> list[list[Task]]:
    """Groups the job's tasks to go to nodes: all together, except any that has shards or waits for one that has."""
    together: list[Task] = []
    apart: list[Task] = []
    for task in (each.task for each in job.executors):
        is_apart = has_shards(task) or any(other.executor in task.needs for other in apart)
        (apart if is_apart else together).append(task)
    return [group for group in (together, *([task] for task in apart)) if group]


def has_shards(task: Task) -> bool:
    return task.executor.keys.shards > 1 and task.keeps_checkpoints
