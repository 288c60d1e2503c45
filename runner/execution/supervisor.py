"""Runs checked jobs, a process for each executor, and records how each ended."""

import math
import re
import signal
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import wait

from runner.errors import JobError, RunnerError, os_problem
from runner.execution.claim import Claim
from runner.execution.disk_space import refuse_what_cannot_fit
from runner.execution.launcher import Child, Launcher
from runner.execution.link import Ended, Link, Progress
from runner.execution.locks import Locks
from runner.execution.preflight import CheckedJob
from runner.execution.task import Task
from runner.job.model import Executor
from runner.report.progress import Observer
from runner.report.result import ExecutorResult, JobResult, Result, Status
from runner.resume.checkpoints import refuse_discarding

_POLL_SECONDS = 0.1
# An executor is heard from only so often, which must not count against a short timeout.
_GRACE_SECONDS = 0.25
_DRAIN_SECONDS = 4
# The compiler prints this by itself; the errors that it counts are in the result.
_COMPILER_COUNT = re.compile(r"\d+ (warning|error)s?( and \d+ errors?)? generated\.")


@dataclass(eq=False)
class _Running:
    task: Task
    child: Child
    progress: Progress = field(default=Progress())
    last_worked: float = field(default_factory=time.monotonic)


class Supervisor:
    def __init__(self, launcher: Launcher, observer: Observer) -> None:
        self._launcher, self._observer = launcher, observer
        self._results: dict[Executor, ExecutorResult] = {}
        self._notes: dict[Executor, list[str]] = {}
        self._waiting: list[Task] = []
        self._running: list[_Running] = []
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
        with closing(_opened_locks()) as locks:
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
            time.sleep(_POLL_SECONDS)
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
            with suppress(OSError):
                running.child.connection.send("drain")
        while self._running:
            for running in self._running.copy():
                has_nothing_to_save = not running.progress.seconds or running.progress.is_waiting
                if has_nothing_to_save or time.monotonic() > self._kill_at:
                    self._end(running, "interrupted")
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
            child = self._launcher.spawn(_run_executor, task, descriptors=[claim.descriptor])
        except RunnerError as error:
            self._record(task, ExecutorResult(task.executor.name, "error", str(error), task.allotment.labels))
        else:
            self._running.append(_Running(task, child))
            self._observer.started(task.job, task.executor.name, task.allotment.labels)
        return True

    def _listen(self) -> None:
        children = [running.child for running in self._running]
        logs = [child.log for child in children if child.log_is_open]
        wait([*(child.connection for child in children), *logs], _POLL_SECONDS)
        for running in self._running.copy():
            self._relay(running.task, running.child.read_log())
            timeout = running.task.executor.keys.timeout
            if self._hear(running) and time.monotonic() - running.last_worked > timeout + _GRACE_SECONDS:
                self._end(running, "timeout")

    def _hear(self, running: _Running) -> bool:
        """Returns whether it is still running."""
        while running.child.connection.poll():
            message = running.child.receive()
            if isinstance(message, str):
                self._note(running.task, message)
            elif not isinstance(message, Progress):
                self._end(running, message or "error")
                return False
            else:
                if message.is_waiting or message.work != running.progress.work:
                    running.last_worked = time.monotonic()
                running.progress, task = message, running.task
                self._observer.progressed(task.job, task.executor.name, message.frames, message.total, message.fps)
        return True

    def _end(self, running: _Running, outcome: Ended | Status) -> None:
        task, executor = running.task, running.task.executor
        death, log = running.child.end()
        self._running.remove(running)
        self._relay(task, log)
        if isinstance(outcome, str):
            hang = f"timed out: no frame or build finished in {executor.keys.timeout:g} s, so it was killed"
            message = (
                {"timeout": hang, "error": death}[outcome] + executor.stages.suspects()
                if outcome != "interrupted"
                else ""
            )
            # That signal is how a mapped input shows that it has shrunk, and a bad input is not tried again.
            is_crash = outcome != "interrupted" and running.child.exit_code != -signal.SIGBUS
            outcome = Ended(ExecutorResult(executor.name, outcome, message), is_crash)
            running.progress.describe(outcome.result, task, running.child.pid)
        result = outcome.result
        if result.status == "interrupted":
            result.message = f"stopped by {self._stop_reason}{result.message}"
        if (
            outcome.is_crash
            and task.attempt <= executor.keys.retries
            and executor.is_resumable
            and not self._stop_reason
        ):
            self._note(task, f"attempt {task.attempt} failed: {result.message.splitlines()[0]}")
            self._waiting.insert(0, replace(task, attempt=task.attempt + 1))
        else:
            self._record(task, result)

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

    def _relay(self, task: Task, lines: list[str]) -> None:
        for line in lines:
            if not _COMPILER_COUNT.fullmatch(line):
                self._observer.printed(task.job, task.executor.name, line)


def _opened_locks() -> Locks:
    try:
        return Locks()
    except OSError as error:
        raise JobError(f"cannot open the lock file {os_problem(error)}; RUNNER_LOCK_FILE names another") from None


def _run_executor(link: Link, task: Task) -> None:
    """Runs in the child, which alone may import the driver's bindings."""
    from runner.execution.executor import run_executor

    run_executor(link, task)
