"""What the supervisors of this machine and of a cluster share: collecting results, and stopping early."""

import math
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import ClassVar

from runner.checkpoint.checkpoints import refuse_discarding
from runner.job.model import ExecutorConfig, Job
from runner.report.progress import Observer
from runner.report.spans import Span
from runner.result import ExecutorResult, JobResult, Result
from runner.supervisor.preflight import CheckedJob
from runner.supervisor.reservation import Reservation, Resources
from runner.task.disk_space import refuse_what_cannot_fit
from runner.task.task import Task


def reason_to_skip(task: Task, results: Mapping[ExecutorConfig, ExecutorResult]) -> str | None:
    unmet = (need for need in task.needs if need in results and results[need].status != "pass")
    return next((f"it reads what '{need.name}' writes, which did not pass" for need in unmet), None)


class BaseSupervisor(ABC):
    """Runs checked jobs and returns their Result. Subclasses decide where the executors run."""

    drain_seconds: ClassVar[float]  # How long executors have to save after a stop, before they are killed.

    def __init__(self, observer: Observer) -> None:
        self.spans: dict[str, list[Span]] = {}  # By executor, with `--trace`.
        self._observer = observer
        self._results: dict[ExecutorConfig, ExecutorResult] = {}
        self._notes = defaultdict[ExecutorConfig, list[str]](list)
        self._stop_reason: str | None = None
        self._kill_at = math.inf
        self._is_interrupted = False

    def interrupt(self, reason: str) -> None:
        """Drains the executors on the first call, and kills them on the second. It is safe in a signal handler."""
        self._kill_at = 0 if self._is_interrupted else time.monotonic() + self.drain_seconds
        self._stop_reason, self._is_interrupted = reason, True

    def run(self, jobs: Sequence[CheckedJob]) -> Result:
        """Runs the jobs. Raises JobError, before anything runs, if they would discard work or fill a disk."""
        refuse_what_cannot_fit([job.executors for job in jobs])
        with Reservation() as reservation:
            for task in (each.task for job in jobs for each in job.executors):
                # While another run holds the outputs, its checkpoint is not abandoned work. The executor checks again.
                if not reservation.holders_of(Resources(paths=task.written_paths)):
                    self._refuse_discarding(task)
        self._run_all(jobs)
        return Result([self._result_of(each.job) for each in jobs], self._is_interrupted)

    def _result_of(self, job: Job) -> JobResult:
        executors = [self._results[each] for each in job.executors]
        return JobResult(job.name, job.file, executors, job.case.values if job.case else None)

    @abstractmethod
    def _run_all(self, jobs: Sequence[CheckedJob]) -> None:
        """Records a result for every executor."""

    def _refuse_discarding(self, task: Task) -> None:
        refuse_discarding(task)

    def _note(self, task: Task, note: str) -> None:
        self._notes[task.executor].append(note)
        self._observer.noted(task.job, task.executor.name, note)

    def _record(self, task: Task, result: ExecutorResult) -> None:
        result.notes = self._notes.pop(task.executor, []) + result.notes
        if result.golden and result.status == "fail" and task.golden_updater:
            shared = f"it shares a golden with {task.golden_updater}, which alone may update it"
            result.notes.append(f"{shared}; if their outputs should differ, give each a path of its own")
        self._results[task.executor] = result
        self._observer.finished(task.job, result)
        if task.options.fail_fast and result.status != "pass" and not self._stop_reason:
            self._stop_reason = f"--fail-fast, as '{result.name}' did not pass"
            self._kill_at = time.monotonic() + self.drain_seconds
