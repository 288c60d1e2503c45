"""Gets jobs ready to run, on this machine or on a cluster. The command line and `runner.run` share it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from runner.job.device_names import DeviceName
from runner.job.model import Job
from runner.process.launcher import Launcher
from runner.report.progress import Observer, to_standard_error
from runner.supervisor.base import BaseSupervisor
from runner.supervisor.inventory import take_inventory
from runner.supervisor.local import Supervisor
from runner.supervisor.preflight import CheckedJob, check_jobs
from runner.task.task import Options


class PreparedRun(NamedTuple):
    """Checked jobs, and the function that creates the supervisor for them."""

    jobs: list[CheckedJob]
    supervisor: Callable[[Observer], BaseSupervisor]


@contextmanager
def prepared(
    where: Launcher | str, jobs: Sequence[Job], limit: Sequence[DeviceName], options: Options
) -> Iterator[PreparedRun]:
    """Checks the jobs against `where`, which is this machine's launcher or a scheduler's address. Raises JobError."""
    if isinstance(where, Launcher):
        yield PreparedRun(check_jobs(jobs, take_inventory(where), limit, options), partial(Supervisor, where))
        return
    # A run on this machine does not pay for importing the cluster's code.
    from runner.cluster.submission import check_for, connect
    from runner.cluster.supervisor import ClusterSupervisor

    with connect(where, jobs, options, to_standard_error) as cluster:
        yield PreparedRun(check_for(cluster, jobs, limit, options), partial(ClusterSupervisor, cluster))
