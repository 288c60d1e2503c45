"""Runs checked jobs on this machine, with a process for each executor, and records how each ended."""

import time
from collections.abc import Sequence
from dataclasses import replace

from runner import limits
from runner.checkpoint.checkpoints import has_work_to_resume
from runner.process.launcher import Launcher
from runner.process.messages import ExecutorCommand, Heartbeat, Note, Traced
from runner.report.progress import Observer
from runner.report.spans import Span
from runner.result import ExecutorResult
from runner.supervisor.base import BaseSupervisor, reason_to_skip
from runner.supervisor.child import POLL_SECONDS, Ended, Event, Printed
from runner.supervisor.job_queue import JobQueue, resources_of, side_by_side
from runner.supervisor.preflight import CheckedJob
from runner.supervisor.reservation import Reservation
from runner.supervisor.watcher import Watcher
from runner.task.task import Task


class Supervisor(BaseSupervisor):
    """Runs jobs in turn, and a job's cases and executors side by side. The commands, the API and nodes call it."""

    drain_seconds = 4

    def __init__(self, launcher: Launcher, observer: Observer) -> None:
        super().__init__(observer)
        self._watcher = Watcher[Task](launcher)
        self._waiting: list[Task] = []
        self._is_draining = False

    def _run_all(self, jobs: Sequence[CheckedJob]) -> None:
        for group in side_by_side(jobs):
            # A job in a chain of pipes would wait for the devices of the very process that waits for its frames.
            with Reservation(None if group[0].job.is_piped else group[0].inventory) as reservation, self._watcher:
                self._run_group(JobQueue(group, reservation, self._observer), reservation)

    def _run_group(self, queue: JobQueue, reservation: Reservation) -> None:
        def each_turn() -> None:
            reservation.keep_only(resources_of([*self._waiting, *self._watcher.children]))
            if self._stop_reason:
                self._drain()
            else:
                self._waiting += queue.take_startable([*self._waiting, *self._using_devices()], self._results)
                self._waiting = [task for task in self._waiting if not self._start_or_skip(task, reservation)]

        while (queue or self._waiting) and not self._stop_reason:
            for task, event in self._watcher.events(each_turn):
                self._handle(task, event)
            if queue.is_blocked:
                time.sleep(POLL_SECONDS)
        for task in [*self._waiting, *queue.tasks]:
            self._skip(task, f"not started, after {self._stop_reason}")
        self._waiting = []

    def _using_devices(self) -> list[Task]:
        """Returns the tasks that hold devices. Cores are free once a task has passed, and a card once it exits."""
        return [
            task
            for task, child in self._watcher.children.items()
            if not (child.has_passed and all(device.is_cpu for device in task.assignment.devices))
        ]

    def _start_or_skip(self, task: Task, reservation: Reservation) -> bool:
        """Returns False if the task must go on waiting, for another executor's output or devices."""
        if self._stop_reason or any(need not in self._results for need in task.needs):
            return False
        if reason := reason_to_skip(task, self._results):
            self._skip(task, reason)
            return True
        if not set(resources_of(self._using_devices()).devices).isdisjoint(task.assignment.device_ids):
            return False
        timeout = task.executor.keys.timeout
        self._watcher.start(task, task.entry_point, task, timeout=timeout, descriptors=[reservation.descriptor])
        self._observer.started(task.job, task.executor.name, task.assignment.labels)
        return True

    def _drain(self) -> None:
        """Asks the executors to save and stop, and kills those that have nothing to save or take too long."""
        for child in self._watcher.children.values():
            if not self._is_draining:
                child.send(ExecutorCommand.DRAIN)
            if not child.heartbeat.seconds or child.heartbeat.is_waiting or time.monotonic() > self._kill_at:
                child.kill()
        self._is_draining = True

    def _handle(self, task: Task, event: Event) -> None:
        match event:
            case Heartbeat():
                self._observer.progressed(task.job, task.executor.name, event.frames, event.total, event.fps)
                if event.is_building:
                    self._observer.building(task.job, task.executor.name)
            case Printed(line):
                self._observer.printed(task.job, task.executor.name, line)
            case Note(text):
                self._note(task, text)
            case Traced(spans):
                self._trace(task, spans)
            case Ended():
                self._retry_or_record(task, event)

    def _retry_or_record(self, task: Task, ended: Ended) -> None:
        result = ended.result_for(task)
        if result.status == "interrupted":
            # The executor cannot say this itself, as one that is still starting is killed at once.
            advice = "; --resume goes on from there" if has_work_to_resume(task) else ""
            result.message = f"stopped by {self._stop_reason}{result.message}{advice}"
        has_retries = task.attempt - task.lost_attempts <= task.executor.keys.retries
        # A process that has not exited may still complete a write to the files that a retry would go on with.
        is_safe = task.executor.is_resumable and not ended.is_stuck
        if ended.may_retry and has_retries and is_safe and not self._stop_reason:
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
