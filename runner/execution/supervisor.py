"""Runs checked jobs, a process for each executor, and records how each ended."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import wait

from runner.errors import RunnerError
from runner.execution.launcher import Child, Launcher
from runner.execution.link import Link, Progress
from runner.execution.preflight import CheckedJob
from runner.execution.task import Task
from runner.job.model import Executor
from runner.report.progress import Observer
from runner.report.result import ExecutorResult, JobResult, Result, Status

_POLL_SECONDS = 0.1
# An executor is heard from only so often, which must not count against a short timeout.
_GRACE_SECONDS = 0.25
# The compiler prints this by itself; the errors that it counts are in the result.
_COMPILER_COUNT = re.compile(r"\d+ (warning|error)s?( and \d+ errors?)? generated\.")


@dataclass(eq=False)
class _Running:
    task: Task
    child: Child
    progress: Progress = field(default=Progress(0, None, 0.0, 0, False, 0.0))
    last_worked: float = field(default_factory=time.monotonic)


class Supervisor:
    def __init__(self, launcher: Launcher, observer: Observer) -> None:
        self._launcher, self._observer = launcher, observer
        self._results: dict[Executor, ExecutorResult] = {}
        self._running: list[_Running] = []
        self._stop_reason: str | None = None
        self._is_interrupted = False

    def interrupt(self, reason: str) -> None:
        """Safe in a signal handler."""
        self._stop_reason, self._is_interrupted = reason, True

    def run(self, jobs: Sequence[CheckedJob]) -> Result:
        results = []
        for checked in jobs:
            # Those that named their devices go first, where `auto` has had to share them.
            tasks = [each.task for each in checked.executors]
            self._run_job(sorted(tasks, key=lambda task: not task.executor.keys.devices))
            results.append(JobResult(checked.job.name, checked.job.file, [self._results[t.executor] for t in tasks]))
        return Result(results, self._is_interrupted)

    def _run_job(self, waiting: list[Task]) -> None:
        while (waiting or self._running) and not self._stop_reason:
            waiting = [task for task in waiting if not self._try_to_start(task)]
            if self._running:
                self._listen()
        for running in self._running.copy():
            self._end(running, "interrupted", f"stopped by {self._stop_reason}")
        for task in waiting:
            self._record(task, ExecutorResult(task.executor.name, "skipped", f"not started, after {self._stop_reason}"))

    def _try_to_start(self, task: Task) -> bool:
        """Returns whether the task is dealt with."""
        in_use = {unit for running in self._running for unit in running.task.allotment.units}
        if self._stop_reason or any(need not in self._results for need in task.needs):
            return False
        if unmet := [need.name for need in task.needs if self._results[need].status != "pass"]:
            message = f"it reads what '{unmet[0]}' writes, which did not pass"
            self._record(task, ExecutorResult(task.executor.name, "skipped", message))
            return True
        if in_use.intersection(task.allotment.units):
            return False
        try:
            self._running.append(_Running(task, self._launcher.spawn(_run_executor, task)))
        except RunnerError as error:
            self._record(task, ExecutorResult(task.executor.name, "error", str(error)))
        else:
            self._observer.started(task.job, task.executor.name, task.allotment.labels)
        return True

    def _listen(self) -> None:
        children = [running.child for running in self._running]
        logs = [child.log for child in children if child.log_is_open]
        wait([*(child.connection for child in children), *logs], _POLL_SECONDS)
        for running in self._running.copy():
            self._relay(running.task, running.child.read_log())
            if self._hear(running):
                timeout = running.task.executor.keys.timeout
                if time.monotonic() - running.last_worked > timeout + _GRACE_SECONDS:
                    message = f"timed out: no frame or build finished in {timeout:g} s, so it was killed"
                    self._end(running, "timeout", message + running.task.executor.stages.suspects())

    def _hear(self, running: _Running) -> bool:
        """Returns whether it is still running."""
        while running.child.connection.poll():
            message = running.child.receive()
            if message is None:
                self._end(running, "error")
                return False
            if not isinstance(message, Progress):
                running.progress, result = message
                self._end(running, result)
                return False
            if message.is_waiting or message.work != running.progress.work:
                running.last_worked = time.monotonic()
            running.progress = message
            self._observer.progressed(running.task.job, running.task.executor.name, *message[:3])
        return True

    def _end(self, running: _Running, outcome: ExecutorResult | Status, message: str = "") -> None:
        task, progress = running.task, running.progress
        death, log = running.child.end()
        self._running.remove(running)
        self._relay(task, log)
        if isinstance(outcome, str):
            outcome = ExecutorResult(task.executor.name, outcome, message or death + task.executor.stages.suspects())
        outcome.pid, outcome.attempts, outcome.frames = running.child.pid, 1, progress.frames
        outcome.setup_seconds, outcome.seconds = progress.setup_seconds, progress.seconds
        outcome.fps = progress.frames / progress.seconds if progress.seconds else 0.0
        self._record(task, outcome)

    def _record(self, task: Task, result: ExecutorResult) -> None:
        result.devices = task.allotment.labels
        self._results[task.executor] = result
        self._observer.finished(task.job, result)
        if task.options.fail_fast and result.status != "pass":
            self._stop_reason = self._stop_reason or f"--fail-fast, as '{result.name}' did not pass"

    def _relay(self, task: Task, lines: list[str]) -> None:
        for line in lines:
            if not _COMPILER_COUNT.fullmatch(line):
                self._observer.printed(task.job, task.executor.name, line)


def _run_executor(link: Link, task: Task) -> None:
    """Runs in the child, which alone may import the driver's bindings."""
    from runner.execution.executor import run_executor

    run_executor(link, task)
