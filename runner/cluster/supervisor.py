"""Dispatcher: stands in for the Supervisor, and gives the work to those of a cluster's nodes."""

import time
from collections.abc import Sequence
from functools import partial

from runner.cluster.connection import MOST_LOSSES, REPLACEMENT_SECONDS, Cluster, RemoteCall
from runner.cluster.leases import Leases
from runner.cluster.node_supervisor import Supervised
from runner.cluster.ordering import groups, has_shards, predecessors
from runner.cluster.placement import Occupancy, Placement, nodes_with_room
from runner.cluster.sharding import Sharding
from runner.cluster.work_unit import WorkUnit, labelled
from runner.errors import RunnerError, os_problem
from runner.report.progress import Observer
from runner.result import ExecutorResult, Status
from runner.shards.tasks import ShardTask, SplitTask
from runner.supervisor.base import BaseSupervisor
from runner.supervisor.local import Supervisor
from runner.supervisor.preflight import CheckedJob
from runner.supervisor.reservation import Reservation
from runner.task.task import Task


class ClusterSupervisor(BaseSupervisor):
    """A piece is blocked until what it depends on has ended, then ready until a node has room, and then running."""

    drain_seconds = Supervisor.drain_seconds + 1

    def __init__(self, cluster: Cluster, observer: Observer) -> None:
        super().__init__(observer)
        self._cluster = cluster
        self._blocked: list[WorkUnit] = []
        self._ready: list[WorkUnit] = []
        self._running: dict[RemoteCall, WorkUnit] = {}
        self._said: dict[str, str] = {}

    def _refuse_discarding(self, task: Task) -> None:
        if not (task.options.resume and task.executor.keys.shards > 1):  # A cluster goes on from the shards' work.
            super()._refuse_discarding(task)

    def _run_all(self, jobs: Sequence[CheckedJob]) -> None:
        with Reservation() as reservation:
            self._leases, self._after = Leases(reservation), predecessors(jobs)
            self._blocked = [WorkUnit(job, tasks) for job in jobs for tasks in groups(job)]
            while (self._blocked or self._ready or self._running) and not self._stop_reason:
                self._blocked = [work for work in self._blocked if not self._unblock(work)]
                self._place()
                self._listen()
            self._drain()

    def _unblock(self, work: WorkUnit) -> bool:
        awaited = {other for each in work.executors for other in self._after[each]} - set(work.executors)
        if self._stop_reason or any(each not in self._results or each in self._leases for each in awaited):
            return False
        for task in work.tasks.copy():
            if reason := self._reason_to_skip(task):
                self._conclude(work, task, work.cut_short(task, "skipped", reason))
        try:
            if (in_use := self._leases.take(work.tasks)) is not None:
                self._say_waiting(work, in_use)
                return False
            self._ready += self._divided(work) if work.tasks else []
        except (RunnerError, OSError) as error:
            self._give_up(work, "error", os_problem(error) if isinstance(error, OSError) else str(error))
        return True

    def _divided(self, work: WorkUnit) -> list[WorkUnit]:
        if not has_shards(task := work.tasks[0]):
            return [work]
        sharding = Sharding(task, partial(self._note, task))
        tasks = sharding.begin()
        return [WorkUnit(work.job, [each], sharding if sharding.split else None) for each in tasks]

    def _place(self) -> None:
        busy = Occupancy()
        for call, work in self._running.items():
            busy.add(call.node, (unit for task in work.tasks for unit in task.assignment.device_ids))
        free, passed_over = nodes_with_room(self._cluster), set()
        for work in self._ready.copy():
            if work.sharding in passed_over or work not in self._ready or self._stop_reason:
                continue
            places = work.placements(free, busy)
            if place := next((each for each in places if each.device_ids.isdisjoint(busy.of(each.node))), None):
                self._ready.remove(work)
                self._start(work, place)
                busy.add(place.node, place.device_ids)
                free = nodes_with_room(self._cluster)
            else:
                passed_over.add(work.sharding or work)
                self._wait_for_a_node(work)

    def _start(self, work: WorkUnit, place: Placement) -> None:
        try:
            work.tasks = list(map(self._leases.leased, work.tasks))
        except OSError as error:
            self._give_up(work, "error", f"another run has taken over, or its folder is gone: {os_problem(error)}")
        else:
            self._running[work.start(self._cluster, place)] = work

    def _wait_for_a_node(self, work: WorkUnit) -> None:
        if any(work.placements(self._cluster.nodes, Occupancy())):
            work.stranded_since = None
            self._say_waiting(work, "" if self._running else "a node that is not busy with another's work")
            return
        work.stranded_since = work.stranded_since or time.monotonic()
        self._say_waiting(work, "" if self._cluster.failure else "a new node with its devices")
        if self._cluster.failure or time.monotonic() - work.stranded_since > REPLACEMENT_SECONDS:
            self._ready.remove(work)
            problem = self._cluster.failure or "no node with its devices is left"
            self._give_up(work, "error", f"{problem}; --resume goes on from its last checkpoint")

    def _listen(self) -> None:
        self._cluster.listen()
        for call, work in list(self._running.items()):
            for task, result in work.hear(call, self._observer):
                self._conclude(work, task, result)
            if call.is_over:
                del self._running[call]
                self._end(work, call)

    def _end(self, work: WorkUnit, call: RemoteCall) -> None:
        answer = call.answer
        for task in work.sent:
            try:
                self._leases.revoke(task, may_be_running=answer is None and task in work.tasks)
            except OSError as error:
                answer = answer or RunnerError(f"{call.node} was lost, and cannot be shut out: {os_problem(error)}")
        if isinstance(answer, Supervised):
            self._take_answer(work, answer)
        elif answer is None and self._stop_reason:
            self._give_up(work, "interrupted", f"stopped by {self._stop_reason}")
        elif answer is None and work.losses + 1 < MOST_LOSSES:
            for task in () if self._cluster.failure else work.tasks:
                self._note(task, labelled(task, f"{call.node} was lost, so its work goes to another node"))
            work.begin_again()
            self._ready[:0] = [work] if work.tasks else []
        else:
            lost = f"{MOST_LOSSES} nodes in a row were lost while they ran it, the last {call.node}"
            self._give_up(work, "error", str(answer or lost))

    def _take_answer(self, work: WorkUnit, answer: Supervised) -> None:
        for task, result in zip(work.sent, answer.results, strict=True):
            if task in work.tasks:
                self._conclude(work, task, work.ended(task, result))
            elif not isinstance(task, ShardTask):
                self._results[task.executor].golden = result.golden
            if spans := answer.spans.get(name := f"{task.job}/{task.executor.name}"):
                self.spans[f"{name}, {task.label}" if isinstance(task, SplitTask) else name] = spans

    def _drain(self) -> None:
        for call in self._running:
            self._cluster.ask_to_stop(call, self._stop_reason or "")
        while self._running:
            for call in self._running if time.monotonic() > self._kill_at else ():
                self._cluster.forget(call)
            self._listen()
        while pieces := self._ready or self._blocked:
            if (work := pieces.pop(0)).sent:
                self._give_up(work, "interrupted", f"stopped by {self._stop_reason}")
            else:
                self._give_up(work, "skipped", f"not started, after {self._stop_reason}")

    def _give_up(self, work: WorkUnit, status: Status, message: str) -> None:
        for task in work.tasks.copy():
            self._conclude(work, task, work.cut_short(task, status, message))

    def _conclude(self, work: WorkUnit, task: Task, result: ExecutorResult) -> None:
        if sharding := work.sharding:
            if join := sharding.record(task, result):
                self._ready.insert(0, WorkUnit(work.job, [join], sharding))
            others = [call for call, each in self._running.items() if each.sharding is sharding and each.tasks]
            if result.status != "pass":
                self._ready[:] = [each for each in self._ready if each.sharding is not sharding]
                for call in others:
                    self._cluster.ask_to_stop(call, self._stop_reason or "another shard")
            if others or any(each.sharding is sharding for each in self._ready):
                return
            result = sharding.result(self._stop_reason)
        self._record(task, result)
        self._leases.end(task, has_named_files=result.status == "pass")

    def _say_waiting(self, work: WorkUnit, awaited: str) -> None:
        if awaited and self._said.get(job := work.job.job.name) != awaited:
            self._said[job] = awaited
            self._observer.waiting(job, awaited)
