"""Runs the executors that pytest has selected, one for each test, with the results that `runner run` would give."""

import fcntl
import json
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from runner.errors import JobError
from runner.job.model import ExecutorConfig, Job
from runner.process.launcher import Launcher
from runner.report.progress import Observer
from runner.result import ExecutorResult, plain, restored
from runner.supervisor.base import reason_to_skip
from runner.supervisor.inventory import take_inventory
from runner.supervisor.local import Supervisor
from runner.supervisor.ordering import predecessors
from runner.supervisor.preflight import CheckedJob, JobChecker
from runner.task.devices import part_of_machine
from runner.task.task import Options

_FOLDER_KEY = "runner_results"


class JobSession:
    """Checks the selected jobs together when the first of their tests runs, and keeps one fork server for all.

    Tests may run in any order and in any of xdist's workers. So an executor that others must wait for is run by
    whichever test needs it first, and its result is kept in a folder that the workers share.
    """

    def __init__(self, config: pytest.Config) -> None:
        self.jobs: Sequence[Job] = ()
        self._options = Options(update_golden=bool(config.getoption("--update-golden", False)))
        self._worker: Mapping[str, Any] = getattr(config, "workerinput", {})
        self._to_close = ExitStack()
        self._checked: dict[ExecutorConfig, CheckedJob] = {}
        self._results: dict[ExecutorConfig, ExecutorResult] = {}  # Of awaited executors, and of invalid jobs.

    def close(self) -> None:
        self._to_close.close()

    def share_with(self, worker: dict[str, Any]) -> None:
        worker[_FOLDER_KEY] = str(self._folder)

    def result_of(self, executor: ExecutorConfig) -> ExecutorResult:
        """Runs the executor, after any that it must wait for."""
        awaited, left = set[ExecutorConfig](), [executor]
        while left:
            new = {each for each in self._predecessors.get(left.pop(), ()) if each not in self._results} - awaited
            left += new
            awaited |= new
        for each in sorted(awaited, key=self._positions.__getitem__):
            self._run_once(each)
        if executor in self._awaited_by_any:
            self._run_once(executor)
        return self._results.get(executor) or self._run(executor)

    @cached_property
    def _launcher(self) -> Launcher:
        return self._to_close.enter_context(Launcher())

    @cached_property
    def _folder(self) -> Path:
        if shared := self._worker.get(_FOLDER_KEY):
            return Path(shared)
        self._to_close.callback(shutil.rmtree, own := tempfile.mkdtemp(prefix="runner-"), ignore_errors=True)
        return Path(own)

    @cached_property
    def _positions(self) -> dict[ExecutorConfig, int]:
        return {executor: at for at, executor in enumerate(each for job in self.jobs for each in job.executors)}

    @cached_property
    def _predecessors(self) -> Mapping[ExecutorConfig, set[ExecutorConfig]]:
        """The executors that each must wait for. Finding them checks the jobs; a mistake fails only its job's tests."""
        try:
            inventory, checker = take_inventory(self._launcher), JobChecker(self.jobs, (), self._options)
        except JobError as error:
            self._fail(self.jobs, error)
            return {}
        for job in self.jobs:
            try:
                self._checked |= dict.fromkeys(job.executors, checker.check(job, inventory))
            except JobError as error:
                self._fail([job], error)
        return predecessors(list(dict.fromkeys(self._checked.values())))

    @cached_property
    def _awaited_by_any(self) -> set[ExecutorConfig]:
        return set[ExecutorConfig]().union(*self._predecessors.values())

    def _fail(self, jobs: Sequence[Job], error: JobError) -> None:
        self._results |= {
            each: ExecutorResult(each.name, "error", str(error)) for job in jobs for each in job.executors
        }

    def _run_once(self, executor: ExecutorConfig) -> None:
        """Runs the executor and keeps its result, unless this worker or another has already done so."""
        if executor in self._results:
            return
        with open(self._folder / f"{self._positions[executor]}.json", "a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            if stored := file.read():
                self._results[executor] = restored(ExecutorResult, json.loads(stored))
            else:
                self._results[executor] = self._run(executor)
                file.write(json.dumps(plain(self._results[executor])))

    def _run(self, executor: ExecutorConfig) -> ExecutorResult:
        job = self._checked[executor]
        checked = next(each for each in job.executors if each.task.executor is executor)
        if reason := reason_to_skip(checked.task, self._results):
            return ExecutorResult(executor.name, "skipped", reason)
        # If `auto` took every device, xdist's workers would only wait for each other.
        worker = int(re.sub(r"\D", "", self._worker.get("workerid", "")) or 0)
        workers = self._worker.get("workercount", 1)
        inventory, limit = part_of_machine(job.inventory, checked.task.assignment.device_ids[0].kind, worker, workers)
        without_needs = replace(checked, task=replace(checked.task, needs=()))
        alone = CheckedJob(replace(job.job, executors=(executor,)), [without_needs], inventory, limit)
        try:
            return Supervisor(self._launcher, Observer()).run([alone]).jobs[0].executors[0]
        except JobError as error:
            return ExecutorResult(executor.name, "error", str(error))
