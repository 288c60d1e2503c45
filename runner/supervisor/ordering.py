"""Orders executors, so that jobs that run side by side give the results that they would in turn."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path

from runner.job.model import ExecutorConfig
from runner.supervisor.executor_files import Writers, reads
from runner.supervisor.preflight import CheckedJob


def predecessors(jobs: Sequence[CheckedJob]) -> Mapping[ExecutorConfig, set[ExecutorConfig]]:
    """Returns the executors that each executor must wait for.

    Those are the ones that write what it reads, and the ones in earlier jobs that read or write what it writes.
    """
    found, earlier, later = defaultdict[ExecutorConfig, set[ExecutorConfig]](set), Writers(), Writers()
    by_store: dict[Path, ExecutorConfig] = {}  # A job may be given twice, and then shares its checkpoint files.
    # The cases of one job are known to write different files, even where they have the same `%stem` path.
    for cases in (list(group) for _, group in groupby(jobs, lambda job: job.job.group)):
        for task in (each.task for job in cases for each in job.executors):
            found[task.executor].update(task.needs, filter(None, [by_store.get(store := task.store.path)]))
            by_store[store] = task.executor
            for output in (config.output for config in task.executor.output_configs if config.output):
                found[task.executor].update(earlier.of(output.path))
        for used in (used for job in cases for used in job.executor_files):
            earlier.add(used)
    for job in reversed(jobs):
        for reader in job.job.executors:
            for writer in (writer for _, path in reads(reader) for writer in later.of(path)):
                found[writer].add(reader)
        for used in job.executor_files:
            later.add(used)
    return found
