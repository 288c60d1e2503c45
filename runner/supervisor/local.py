"""Runs checked jobs, a process for each executor, and records how each ended."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from runner import limits
from runner.errors import RunnerError
from runner.process.launcher import Launcher
from runner.process.parent import Ended
from runner.report.progress import Observer
from runner.report.spans import Span
from runner.result import ExecutorResult
from runner.supervisor.base import BaseSupervisor
from runner.supervisor.locks import Locks
from runner.supervisor.preflight import CheckedJob
from runner.supervisor.reservation import Claim, await_all
from runner.supervisor.watcher import Watched, run_executor, wait_for_news
from runner.task.task import Task


class Supervisor(BaseSupervisor):
    drain_seconds = 4

    def __init__(self, launcher: Launcher, observer: Observer) -> None:
        super().__init__(observer)
        self._launcher = launcher
        self._waiting: list[Task] = []
        self._running: list[Watched] = []

    def _run_all(self, jobs: Sequence[CheckedJob], locks: Locks) -> None:
        for job in jobs:
            self._run_job(job.job.name, Claim(job, locks))

    def _run_job(self, name: str, claim: Claim) -> None:
        await_all(claim.take, lambda: self._stop_reason, partial(self._observer.waiting, name))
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
        in_use = {unit for running in self._running for unit in running.task.assignment.device_ids}
        if self._stop_reason or any(need not in self._results for need in task.needs):
            return False
        if reason := self._reason_to_skip(task):
            self._skip(task, reason)
            return True
        if in_use.intersection(task.assignment.device_ids):
            return False
        try:
            child = self._launcher.spawn(run_executor, task, descriptors=[claim.descriptor])
        except RunnerError as error:
            self._record(task, ExecutorResult(task.executor.name, "error", str(error), task.assignment.labels))
        else:
            self._running.append(Watched(task, child, self._observer))
            self._observer.started(task.job, task.executor.name, task.assignment.labels)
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
        has_retries = task.attempt - task.moves <= task.executor.keys.retries
        may_retry = has_retries and task.executor.is_resumable and not self._stop_reason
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
        self._record(task, ExecutorResult(task.executor.name, "skipped", reason, task.assignment.labels))
