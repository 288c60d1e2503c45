"""Runs checked jobs, a process for each executor, and records how each ended."""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from runner import limits
from runner.errors import RunnerError
from runner.execution.claim import Claim
from runner.execution.disk_space import refuse_what_cannot_fit
from runner.execution.launcher import Launcher
from runner.execution.link import Ended
from runner.execution.locks import opened_locks
from runner.execution.preflight import CheckedJob
from runner.execution.spans import Span
from runner.execution.task import Task
from runner.execution.watched import POLL_SECONDS, Watched, run_executor, wait_for_news
from runner.job.model import Executor
from runner.report.progress import Observer
from runner.report.result import ExecutorResult, JobResult, Result
from runner.resume.checkpoints import refuse_discarding

_DRAIN_SECONDS = 4


class Supervisor:
    def __init__(self, launcher: Launcher, observer: Observer) -> None:
        self._launcher, self._observer = launcher, observer
        self.spans: dict[str, list[Span]] = {}  # Of each executor, if they are traced.
        self._results: dict[Executor, ExecutorResult] = {}
        self._notes: dict[Executor, list[str]] = {}
        self._waiting: list[Task] = []
        self._running: list[Watched] = []
        self._stop_reason: str | None = None
        self._kill_at = math.inf
        self._is_interrupted = False

    def interrupt(self, reason: str) -> None:
        """Safe in a signal handler. The first call drains the executors, and the second kills them."""
        self._kill_at = 0 if self._is_interrupted else time.monotonic() + _DRAIN_SECONDS
        self._stop_reason, self._is_interrupted = reason, True

    def run(self, jobs: Sequence[CheckedJob]) -> Result:
        """Raises JobError, before anything runs, if that would lose work or fill a disk."""
        refuse_what_cannot_fit([job.executors for job in jobs])
        with closing(opened_locks()) as locks:
            for task in (each.task for job in jobs for each in job.executors):
                if not any(map(locks.holder, task.written_paths)):  # Otherwise the run that made it has yet to end.
                    refuse_discarding(task)
            for job in jobs:
                self._run_job(job.job.name, Claim(job, locks))
        results = [
            JobResult(job.job.name, job.job.file, [self._results[each] for each in job.job.executors]) for job in jobs
        ]
        return Result(results, self._is_interrupted)

    def _run_job(self, name: str, claim: Claim) -> None:
        said = ""
        while not self._stop_reason and (awaited := claim.take()) is not None:
            if awaited and awaited != said:
                self._observer.waiting(name, said := awaited)
            time.sleep(POLL_SECONDS)
        # Those that named their devices go first, where `auto` has had to share them.
        self._waiting = sorted(claim.tasks, key=lambda task: not task.executor.keys.devices)
        while (self._waiting or self._running) and not self._stop_reason:
            self._waiting = [task for task in self._waiting if not self._try_to_start(task, claim)]
            if self._running:
                self._listen()
            claim.keep_only([*self._waiting, *(running.task for running in self._running)])
        self._drain()
        for task in self._waiting:
            self._skip(task, f"not started, after {self._stop_reason}")
        claim.keep_only([])

    def _drain(self) -> None:
        for running in self._running:
            running.tell()
        while self._running:
            for running in self._running.copy():
                has_nothing_to_save = not running.progress.seconds or running.progress.is_waiting
                if has_nothing_to_save or time.monotonic() > self._kill_at:
                    self._end(running, running.end())
            if self._running:
                self._listen()

    def _try_to_start(self, task: Task, claim: Claim) -> bool:
        """Returns whether the task is dealt with."""
        in_use = {unit for running in self._running for unit in running.task.allotment.units}
        if self._stop_reason or any(need not in self._results for need in task.needs):
            return False
        if unmet := [need.name for need in task.needs if self._results[need].status != "pass"]:
            self._skip(task, f"it reads what '{unmet[0]}' writes, which did not pass")
            return True
        if in_use.intersection(task.allotment.units):
            return False
        try:
            child = self._launcher.spawn(run_executor, task, descriptors=[claim.descriptor])
        except RunnerError as error:
            self._record(task, ExecutorResult(task.executor.name, "error", str(error), task.allotment.labels))
        else:
            self._running.append(Watched(task, child, self._observer))
            self._observer.started(task.job, task.executor.name, task.allotment.labels)
        return True

    def _listen(self) -> None:
        wait_for_news(self._running)
        for running in self._running.copy():
            for message in running.hear():
                if isinstance(message, Ended):
                    self._end(running, message)
                elif isinstance(message, list):
                    self._trace(running.task, message)
                else:
                    self._note(running.task, str(message))

    def _end(self, running: Watched, ended: Ended) -> None:
        task, result = running.task, ended.result
        self._running.remove(running)
        if result.status == "interrupted":
            result.message = f"stopped by {self._stop_reason}{result.message}"
        may_retry = task.attempt <= task.executor.keys.retries and task.executor.is_resumable and not self._stop_reason
        if ended.is_crash and may_retry:
            self._note(task, f"attempt {task.attempt} failed: {result.message.splitlines()[0]}")
            self._waiting.insert(0, replace(task, attempt=task.attempt + 1))
        else:
            self._record(task, result)

    def _trace(self, task: Task, spans: list[Span]) -> None:
        traced = self.spans.setdefault(f"{task.job}/{task.executor.name}", [])
        if len(traced) < limits.TRACE_SPANS <= len(traced) + len(spans):
            self._note(task, f"the trace ends after its first {limits.TRACE_SPANS} spans")
        traced += spans

    def _skip(self, task: Task, reason: str) -> None:
        self._record(task, ExecutorResult(task.executor.name, "skipped", reason, task.allotment.labels))

    def _note(self, task: Task, note: str) -> None:
        self._notes.setdefault(task.executor, []).append(note)
        self._observer.noted(task.job, task.executor.name, note)

    def _record(self, task: Task, result: ExecutorResult) -> None:
        result.notes = self._notes.pop(task.executor, []) + result.notes
        self._results[task.executor] = result
        self._observer.finished(task.job, result)
        if task.options.fail_fast and result.status != "pass" and not self._stop_reason:
            self._stop_reason = f"--fail-fast, as '{result.name}' did not pass"
            self._kill_at = time.monotonic() + _DRAIN_SECONDS
