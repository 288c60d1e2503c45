"""Gets jobs ready to run, on this machine or on a cluster. The command line and `runner.run` share it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from runner.execution.inventory import take_inventory
from runner.execution.launcher import Launcher
from runner.execution.overseer import Overseer
from runner.execution.preflight import CheckedJob, check_jobs
from runner.execution.supervisor import Supervisor
from runner.execution.task import Options
from runner.job.device_names import DeviceName
from runner.job.model import Job
from runner.report.progress import Observer, to_standard_error


class Ready(NamedTuple):
    jobs: list[CheckedJob]
    overseer: Callable[[Observer], Overseer]


@contextmanager
def made_ready(
    where: Launcher | str, jobs: Sequence[Job], limit: Sequence[DeviceName], options: Options
) -> Iterator[Ready]:
    """`where` is this machine's launcher, or a scheduler's address. Raises JobError."""
    if isinstance(where, Launcher):
        yield Ready(check_jobs(jobs, take_inventory(where), limit, options), partial(Supervisor, where))
        return
    from runner.cluster.dispatcher import Dispatcher
    from runner.cluster.submission import check_for, connect

    with connect(where, jobs, options, to_standard_error) as cluster:
        yield Ready(check_for(cluster, jobs, limit, options), partial(Dispatcher, cluster))
