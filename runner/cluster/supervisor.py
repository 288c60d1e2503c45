"""Runs checked jobs on a cluster's nodes, and records how each executor ended."""

import time
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial

from runner.cluster.connection import Cluster, RemoteCall
from runner.cluster.grouping import groups, has_shards
from runner.cluster.leases import Leases
from runner.cluster.messages import (
    ExecutorBuilding,
    ExecutorFinished,
    ExecutorMessage,
    ExecutorNoted,
    ExecutorPrinted,
    ExecutorProgressed,
    ExecutorStarted,
    JobAnswer,
    JobWaiting,
)
from runner.cluster.nodes import Node
from runner.cluster.placement import BusyDevices, Placement, nodes_with_room
from runner.cluster.sharding import Sharding
from runner.cluster.work_queue import WorkQueue
from runner.cluster.work_unit import WorkUnit, labelled
from runner.errors import RunnerError, os_problem
from runner.report.progress import Observer
from runner.result import ExecutorResult, Status
from runner.shards.tasks import ShardTask, SplitTask
from runner.supervisor.base import BaseSupervisor, reason_to_skip
from runner.supervisor.local import Supervisor
from runner.supervisor.ordering import predecessors
from runner.supervisor.preflight import CheckedJob
from runner.supervisor.reservation import Reservation
from runner.task.task import Task


class ClusterSupervisor(BaseSupervisor):
    """Takes the place of the local Supervisor under `--cluster`, and chooses a node for each WorkUnit.

    A unit is blocked until the executors that it depends on have ended, then ready until a node has room for it, and
    then running.
    """

    drain_seconds = Supervisor.drain_seconds + 1

    def __init__(self, cluster: Cluster, observer: Observer) -> None:
        super().__init__(observer)
        self._cluster = cluster
        self._blocked: list[WorkUnit] = []
        self._queue = WorkQueue[WorkUnit, JobAnswer](cluster, noun="work", requirement="its devices")
        self._last_awaited: dict[str, str] = {}  # What each job was last said to be waiting for.

    def _refuse_discarding(self, task: Task) -> None:
        if not (task.options.resume and task.executor.keys.shards > 1):  # A cluster resumes the shards' work.
            super()._refuse_discarding(task)

    def _run_all(self, jobs: Sequence[CheckedJob]) -> None:
        with Reservation() as reservation:
            self._leases, self._predecessors = Leases(reservation), predecessors(jobs)
            self._blocked = [WorkUnit(job, tasks) for job in jobs for tasks in groups(job)]
            while (self._blocked or self._queue) and not self._stop_reason:
                self._blocked = [work for work in self._blocked if not self._unblock(work)]
                self._start_ready()
                self._poll()
            self._drain()

    def _unblock(self, work: WorkUnit) -> bool:
        """Locks the work's files and queues it. Returns False if it must go on waiting, for executors or files."""
        awaited = {other for each in work.executors for other in self._predecessors[each]} - set(work.executors)
        if self._stop_reason or any(each not in self._results or each in self._leases for each in awaited):
            return False
        for task in work.tasks.copy():
            if reason := reason_to_skip(task, self._results):
                self._finish_task(work, task, work.abandon_task(task, "skipped", reason))
        try:
            if (in_use := self._leases.lock(work.tasks)) is not None:
                self._say_waiting(work, in_use)
                return False
            if work.tasks:
                self._queue.ready += self._split_into_shards(work)
        except (RunnerError, OSError) as error:
            self._give_up(work, "error", os_problem(error) if isinstance(error, OSError) else str(error))
        return True

    def _split_into_shards(self, work: WorkUnit) -> list[WorkUnit]:
        """Returns a unit for each of the work's shards, or a single unit if it is to run whole."""
        if not has_shards(task := work.tasks[0]):
            return [work]
        sharding = Sharding(task, partial(self._note, task))
        tasks = sharding.begin()
        return [WorkUnit(work.job, [each], sharding if sharding.split else None) for each in tasks]

    def _start_ready(self) -> None:
        """Starts each ready unit for which a node has room and free devices."""
        busy = BusyDevices()
        for call, work in self._queue.running.items():
            busy.add(call.node, (device for task in work.tasks for device in task.assignment.device_ids))
        free = nodes_with_room(self._cluster)
        # The requests that found no place, and whether a busy node could serve each. Units that share one fare alike.
        unplaced: dict[Hashable, bool] = {}
        for work in self._queue.ready.copy():
            if self._stop_reason or (work.sharding and (work.request in unplaced or work not in self._queue.ready)):
                continue
            places = () if (request := work.request) in unplaced else work.placements(free, busy)
            if place := next((each for each in places if each.device_ids.isdisjoint(busy.on(each.node))), None):
                self._start(work, place)
                busy.add(place.node, place.device_ids)
                free = nodes_with_room(self._cluster)
            else:
                if request not in unplaced:
                    unplaced[request] = any(work.placements(self._cluster.nodes, BusyDevices()))
                self._wait_for_a_node(work, has_node=unplaced[request])

    def _start(self, work: WorkUnit, place: Placement) -> None:
        granted: list[Task] = []
        try:
            for task in work.tasks:
                granted.append(self._leases.grant(task))
        except OSError as error:
            for task in granted:  # Their files would otherwise stay locked, and other jobs would wait for ever.
                with suppress(OSError):
                    self._leases.revoke(task, may_be_running=False)
            self._queue.ready.remove(work)
            self._give_up(work, "error", f"another run has taken over, or its folder is gone: {os_problem(error)}")
        else:
            work.tasks = granted
            self._queue.record_start(work, work.start(self._cluster, place))

    def _wait_for_a_node(self, work: WorkUnit, has_node: bool) -> None:
        """Says why the work cannot start, and fails it once the queue says that it has waited too long."""
        if has_node:
            self._say_waiting(work, "" if self._queue.running else "a node that is not busy with another's work")
        else:
            self._say_waiting(work, "" if self._cluster.failure else "a new node with its devices")
        if problem := self._queue.reason_to_stop_waiting(has_node, work):
            self._queue.ready.remove(work)
            self._give_up(work, "error", f"{problem}; --resume goes on from its last checkpoint")

    def _poll(self) -> None:
        """Handles the messages that have arrived, and then the calls that have ended."""
        self._cluster.poll()
        for call, work in self._queue.running.items():
            for message in call.take_messages():
                if isinstance(message, JobWaiting):
                    self._observer.waiting(work.job.job.name, f"{message.awaited} on {work.host}")
                elif isinstance(message, ExecutorMessage) and (task := work.task_named(message.name)):
                    self._handle(work, task, message)
        for work, call in self._queue.take_ended():
            self._end_call(work, call)

    def _handle(self, work: WorkUnit, task: Task, message: ExecutorMessage) -> None:
        job = work.job.job.name
        match message:
            case ExecutorStarted(name, devices):
                part = f", {task.label}" if isinstance(task, SplitTask) else ""
                self._observer.started(job, name, devices, f" of {work.host}{part}")
            case ExecutorProgressed(name, frames, total, fps):
                if frames > work.frames.get(name, 0):
                    work.frames[name] = frames
                    self._queue.record_progress(work)
                if work.sharding:
                    frames, total, fps = work.sharding.progress(task, frames, fps)
                self._observer.progressed(job, name, frames, total, fps)
            case ExecutorBuilding(name):
                self._observer.building(job, name)
            case ExecutorPrinted(name, line):
                self._observer.printed(job, name, labelled(task, line))
            case ExecutorNoted(name, note):
                self._observer.noted(job, name, labelled(task, note))
            case ExecutorFinished(_, result):
                self._finish_task(work, task, work.end_task(task, result))

    def _end_call(self, work: WorkUnit, call: RemoteCall[JobAnswer]) -> None:
        """Revokes the call's leases, which must precede any retry, and then records or retries its unfinished tasks."""
        error = call.error
        for task in work.sent:
            try:
                self._leases.revoke(task, may_be_running=call.is_lost and task in work.tasks)
            except OSError as failure:
                error = error or RunnerError(
                    f"{call.node} was lost, and its lease cannot be removed: {os_problem(failure)}"
                )
        if call.answer is not None:
            self._record_answer(work, call.answer)
        elif error:
            self._give_up(work, "error", str(error))
        elif self._stop_reason:
            self._give_up(work, "interrupted", f"stopped by {self._stop_reason}")
        elif work.tasks:
            self._retry(work, call.node)

    def _retry(self, work: WorkUnit, lost: Node) -> None:
        loss = self._queue.retry(work, lost)
        if not loss.is_retried:
            self._give_up(work, "error", f"{loss.message}, the last {lost}")
            return
        if not self._cluster.failure:  # Without a scheduler, the work is about to fail instead.
            for task in work.tasks:
                self._note(task, labelled(task, loss.message))
        work.prepare_retry()

    def _record_answer(self, work: WorkUnit, answer: JobAnswer) -> None:
        for task, result in zip(work.sent, answer.results, strict=True):
            if task in work.tasks:
                self._finish_task(work, task, work.end_task(task, result))
            elif not isinstance(task, ShardTask):  # Its ExecutorFinished came first, without the pictures.
                recorded = self._results[task.executor]
                recorded.golden, recorded.accuracy = result.golden, result.accuracy
            if spans := answer.spans.get(name := f"{task.job}/{task.executor.name}"):
                self.spans[f"{name}, {task.label}" if isinstance(task, SplitTask) else name] = spans

    def _drain(self) -> None:
        """Asks the running calls to save and stop, cancels those that take too long, and ends all remaining work."""
        for call in self._queue.running:
            self._cluster.ask_to_stop(call, self._stop_reason or "")
        while self._queue.running:
            if time.monotonic() > self._kill_at:
                for call in self._queue.running:
                    self._cluster.cancel(call)
            self._poll()
        while remaining := self._queue.ready or self._blocked:
            if (work := remaining.pop(0)).sent:
                self._give_up(work, "interrupted", f"stopped by {self._stop_reason}")
            else:
                self._give_up(work, "skipped", f"not started, after {self._stop_reason}")

    def _give_up(self, work: WorkUnit, status: Status, message: str) -> None:
        for task in work.tasks.copy():
            self._finish_task(work, task, work.abandon_task(task, status, message))

    def _finish_task(self, work: WorkUnit, task: Task, result: ExecutorResult) -> None:
        """Records a task's result. An executor with shards gets its result when the last of its tasks has ended."""
        if sharding := work.sharding:
            ready, running = self._queue.ready, self._queue.running
            if join := sharding.record(task, result):
                ready.insert(0, WorkUnit(work.job, [join], sharding))
            others = [call for call, each in running.items() if each.sharding is sharding and each.tasks]
            if result.status != "pass":
                ready[:] = [each for each in ready if each.sharding is not sharding]
                for call in others:
                    self._cluster.ask_to_stop(call, self._stop_reason or "another shard")
            if others or any(each.sharding is sharding for each in ready):
                return
            result = sharding.result(self._stop_reason)
        self._record(task, result)
        self._leases.end(task, has_published=result.status == "pass")

    def _say_waiting(self, work: WorkUnit, awaited: str) -> None:
        if awaited and self._last_awaited.get(job := work.job.job.name) != awaited:
            self._last_awaited[job] = awaited
            self._observer.waiting(job, awaited)
