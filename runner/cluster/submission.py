"""Connects a command to a cluster, and checks its jobs against the cluster's nodes."""

from collections.abc import Callable, Sequence
from functools import partial

from runner.cluster.connection import Cluster
from runner.cluster.placement import inventory_for
from runner.cluster.visibility import SharedPaths
from runner.job.device_names import DeviceName
from runner.job.model import Job
from runner.supervisor.preflight import CheckedJob, check_jobs
from runner.task.task import Options


def connect(address: str, jobs: Sequence[Job], options: Options, say: Callable[[str], None]) -> Cluster:
    """Returns the cluster at `address`. Raises JobError if a job uses a pipe, or the cluster cannot be used."""
    for executor in (executor for job in jobs for executor in job.executors if executor.is_piped):
        raise executor.keys.error("a pipe does not reach a cluster's nodes; name a file, or leave out --cluster")
    return Cluster(address, SharedPaths(jobs, options), say)


def check_for(cluster: Cluster, jobs: Sequence[Job], limit: Sequence[DeviceName], options: Options) -> list[CheckedJob]:
    """Checks each job against the largest node that has its devices. Raises JobError."""
    return check_jobs(jobs, partial(inventory_for, nodes=cluster.nodes, limit=limit), limit, options)
