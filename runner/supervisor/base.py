"""Overseer: what the Supervisor and a cluster's Dispatcher have in common. It keeps a run's results, and stops it."""

import math
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from typing import ClassVar

from runner.checkpoint.checkpoints import refuse_discarding
from runner.job.model import ExecutorConfig
from runner.report.progress import Observer
from runner.report.spans import Span
from runner.result import ExecutorResult, JobResult, Result
from runner.supervisor.locks import Locks, opened_locks
from runner.supervisor.preflight import CheckedJob
from runner.task.disk_space import refuse_what_cannot_fit
from runner.task.task import Task


class BaseSupervisor(ABC):
    drain_seconds: ClassVar[float]
    runs_shards: ClassVar[bool] = False

    def __init__(self, observer: Observer) -> None:
        self.spans: dict[str, list[Span]] = {}  # Of each executor, if they are traced.
        self._observer = observer
        self._results: dict[ExecutorConfig, ExecutorResult] = {}
        self._notes = defaultdict[ExecutorConfig, list[str]](list)
        self._stop_reason: str | None = None
        self._kill_at = math.inf
        self._is_interrupted = False

    def interrupt(self, reason: str) -> None:
        """Safe in a signal handler. The first call drains the executors, and the second kills them."""
        self._kill_at = 0 if self._is_interrupted else time.monotonic() + self.drain_seconds
        self._stop_reason, self._is_interrupted = reason, True

    def run(self, jobs: Sequence[CheckedJob]) -> Result:
        """Raises JobError, before anything runs, if that would lose work or fill a disk."""
        refuse_what_cannot_fit([job.executors for job in jobs])
        with closing(opened_locks()) as locks:
            for task in (each.task for job in jobs for each in job.executors):
                if not any(map(locks.holder, task.written_paths)):  # Otherwise the run that made it has yet to end.
                    refuse_discarding(task, self.runs_shards and task.executor.keys.shards > 1)
            self._run_all(jobs, locks)
        results = [
            JobResult(job.job.name, job.job.file, [self._results[each] for each in job.job.executors]) for job in jobs
        ]
        return Result(results, self._is_interrupted)

    @abstractmethod
    def _run_all(self, jobs: Sequence[CheckedJob], locks: Locks) -> None:
        """Records a result for every executor."""

    def _reason_to_skip(self, task: Task) -> str | None:
        unmet = (need for need in task.needs if need in self._results and self._results[need].status != "pass")
        return next((f"it reads what '{need.name}' writes, which did not pass" for need in unmet), None)

    def _note(self, task: Task, note: str) -> None:
        self._notes[task.executor].append(note)
        self._observer.noted(task.job, task.executor.name, note)

    def _record(self, task: Task, result: ExecutorResult) -> None:
        result.notes = self._notes.pop(task.executor, []) + result.notes
        self._results[task.executor] = result
        self._observer.finished(task.job, result)
        if task.options.fail_fast and result.status != "pass" and not self._stop_reason:
            self._stop_reason = f"--fail-fast, as '{result.name}' did not pass"
            self._kill_at = time.monotonic() + self.drain_seconds
