"""`runner.run`, which runs jobs as the command `runner run` does."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from runner.api.launch import prepared
from runner.errors import Place
from runner.job.loader import JobSource, load_jobs
from runner.keys.tree import from_python
from runner.process.launcher import Launcher
from runner.report.progress import Observer
from runner.result import Result
from runner.supervisor.preflight import device_limit
from runner.task.task import Options


def run(
    job: JobSource | Sequence[JobSource],
    *,
    vars: Mapping[str, Any] | None = None,
    only: str | Sequence[str] = (),
    devices: str | Sequence[str] | None = None,
    fail_fast: bool = False,
    resume: bool = False,
    restart: bool = False,
    update_golden: bool = False,
    verify: bool = False,
    dump: str | os.PathLike[str] | None = None,
    cluster: str | None = None,
) -> Result:
    """Runs a job file, a folder of them, a mapping like a job file's, or a list of those.

    The keywords are the flags of `runner run`, with `vars` for `--set`. Raises JobError if a job is wrong,
    before anything runs; all other failures are in the result.
    """
    sources = [job] if isinstance(job, str | os.PathLike | Mapping) else job
    settings = {name: from_python(value, Place(f"vars['{name}']")) for name, value in (vars or {}).items()}
    options = Options(
        fail_fast=fail_fast,
        update_golden=update_golden,
        verify=verify,
        dump=os.path.abspath(os.path.expanduser(dump)) if dump else None,
        resume=resume,
        restart=restart,
    )
    with Launcher() if cluster is None else nullcontext(cluster) as where:
        limit, jobs = device_limit(devices), load_jobs(sources, settings, [only] if isinstance(only, str) else only)
        with prepared(where, jobs, limit, options) as ready:
            return ready.supervisor(Observer()).run(ready.jobs)
