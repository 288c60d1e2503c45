"""Orders and groups executors, so that jobs that run side by side give the results that they would in turn."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from runner.job.model import ExecutorConfig
from runner.supervisor.path_conflicts import Writers, reads
from runner.supervisor.preflight import CheckedJob
from runner.task.task import Task


def predecessors(jobs: Sequence[CheckedJob]) -> Mapping[ExecutorConfig, set[ExecutorConfig]]:
    """Returns the executors that each executor must wait for.

    Those are the ones that write what it reads, and the ones in earlier jobs that read or write what it writes.
    """
    found, earlier, later = defaultdict[ExecutorConfig, set[ExecutorConfig]](set), Writers(), Writers()
    by_store: dict[Path, ExecutorConfig] = {}  # A job may be given twice, and then shares its checkpoint files.
    for job in jobs:
        for task in (each.task for each in job.executors):
            found[task.executor].update(task.needs, filter(None, [by_store.get(store := task.store.path)]))
            by_store[store] = task.executor
            for output in (config.output for config in task.executor.output_configs if config.output):
                found[task.executor].update(earlier.of(output.path))
        for used in job.executor_files:
            earlier.add(used)
    for job in reversed(jobs):
        for reader in job.job.executors:
            for writer in (writer for _, path in reads(reader) for writer in later.of(path)):
                found[writer].add(reader)
        for used in job.executor_files:
            later.add(used)
    return found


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
