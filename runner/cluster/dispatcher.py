"""Dispatcher: stands in for the Supervisor, and gives the work to those of a cluster's nodes."""

import time
from collections.abc import Sequence
from functools import partial

from runner.cluster.connection import MOST_LOSSES, REPLACEMENT_SECONDS, Cluster, Errand
from runner.cluster.custody import Custody
from runner.cluster.ordering import groups, has_shards, predecessors
from runner.cluster.piece import Piece, labelled
from runner.cluster.placement import Occupancy, Placement, nodes_with_room
from runner.cluster.sharding import Sharding
from runner.cluster.supervision import Supervised
from runner.errors import RunnerError, os_problem
from runner.execution.locks import Locks
from runner.execution.overseer import Overseer
from runner.execution.preflight import CheckedJob
from runner.execution.supervisor import Supervisor
from runner.execution.task import Task
from runner.report.progress import Observer
from runner.result import ExecutorResult, Status


class Dispatcher(Overseer):
    """A piece is blocked until what it depends on has ended, then ready until a node has room, and then running."""

    drain_seconds = Supervisor.drain_seconds + 1
    runs_shards = True

    def __init__(self, cluster: Cluster, observer: Observer) -> None:
        super().__init__(observer)
        self._cluster = cluster
        self._blocked: list[Piece] = []
        self._ready: list[Piece] = []
        self._running: dict[Errand, Piece] = {}
        self._said: dict[str, str] = {}

    def _run_all(self, jobs: Sequence[CheckedJob], locks: Locks) -> None:
        self._custody, self._after = Custody(locks), predecessors(jobs)
        self._blocked = [Piece(job, tasks) for job in jobs for tasks in groups(job)]
        while (self._blocked or self._ready or self._running) and not self._stop_reason:
            self._blocked = [piece for piece in self._blocked if not self._unblock(piece)]
            self._place()
            self._listen()
        self._drain()

    def _unblock(self, piece: Piece) -> bool:
        awaited = {other for each in piece.executors for other in self._after[each]} - set(piece.executors)
        if self._stop_reason or any(each not in self._results or each in self._custody for each in awaited):
            return False
        for task in piece.tasks.copy():
            if reason := self._reason_to_skip(task):
                self._conclude(piece, task, piece.cut_short(task, "skipped", reason))
        try:
            if (in_use := self._custody.take(piece.tasks)) is not None:
                self._say_waiting(piece, in_use)
                return False
            self._ready += self._divided(piece) if piece.tasks else []
        except (RunnerError, OSError) as error:
            self._give_up(piece, "error", os_problem(error) if isinstance(error, OSError) else str(error))
        return True

    def _divided(self, piece: Piece) -> list[Piece]:
        if not has_shards(task := piece.tasks[0]):
            return [piece]
        sharding = Sharding(task, partial(self._note, task))
        tasks = sharding.begin()
        return [Piece(piece.job, [each], sharding if sharding.split else None) for each in tasks]

    def _place(self) -> None:
        busy = Occupancy()
        for errand, piece in self._running.items():
            busy.add(errand.node, (unit for task in piece.tasks for unit in task.allotment.units))
        free, passed_over = nodes_with_room(self._cluster), set()
        for piece in self._ready.copy():
            if piece.sharding in passed_over or piece not in self._ready or self._stop_reason:
                continue
            places = piece.placements(free, busy)
            if place := next((each for each in places if each.units.isdisjoint(busy.of(each.node))), None):
                self._ready.remove(piece)
                self._start(piece, place)
                busy.add(place.node, place.units)
                free = nodes_with_room(self._cluster)
            else:
                passed_over.add(piece.sharding or piece)
                self._wait_for_a_node(piece)

    def _start(self, piece: Piece, place: Placement) -> None:
        try:
            piece.tasks = list(map(self._custody.leased, piece.tasks))
        except OSError as error:
            self._give_up(piece, "error", f"another run has taken over, or its folder is gone: {os_problem(error)}")
        else:
            self._running[piece.start(self._cluster, place)] = piece

    def _wait_for_a_node(self, piece: Piece) -> None:
        if any(piece.placements(self._cluster.nodes, Occupancy())):
            piece.stranded_since = None
            self._say_waiting(piece, "" if self._running else "a node that is not busy with another's work")
            return
        piece.stranded_since = piece.stranded_since or time.monotonic()
        self._say_waiting(piece, "" if self._cluster.failure else "a new node with its devices")
        if self._cluster.failure or time.monotonic() - piece.stranded_since > REPLACEMENT_SECONDS:
            self._ready.remove(piece)
            problem = self._cluster.failure or "no node with its devices is left"
            self._give_up(piece, "error", f"{problem}; --resume goes on from its last checkpoint")

    def _listen(self) -> None:
        self._cluster.listen()
        for errand, piece in list(self._running.items()):
            for task, result in piece.hear(errand, self._observer):
                self._conclude(piece, task, result)
            if errand.is_over:
                del self._running[errand]
                self._end(piece, errand)

    def _end(self, piece: Piece, errand: Errand) -> None:
        answer = errand.answer
        for task in piece.sent:
            try:
                self._custody.revoke(task, may_be_running=answer is None and task in piece.tasks)
            except OSError as error:
                answer = answer or RunnerError(f"{errand.node} was lost, and cannot be shut out: {os_problem(error)}")
        if isinstance(answer, Supervised):
            self._take_answer(piece, answer)
        elif answer is None and self._stop_reason:
            self._give_up(piece, "interrupted", f"stopped by {self._stop_reason}")
        elif answer is None and piece.losses + 1 < MOST_LOSSES:
            for task in () if self._cluster.failure else piece.tasks:
                self._note(task, labelled(task, f"{errand.node} was lost, so its work goes to another node"))
            piece.begin_again()
            self._ready[:0] = [piece] if piece.tasks else []
        else:
            lost = f"{MOST_LOSSES} nodes in a row were lost while they ran it, the last {errand.node}"
            self._give_up(piece, "error", str(answer or lost))

    def _take_answer(self, piece: Piece, answer: Supervised) -> None:
        for task, result in zip(piece.sent, answer.results, strict=True):
            if task in piece.tasks:
                self._conclude(piece, task, piece.ended(task, result))
            elif task.shard is None:
                self._results[task.executor].golden = result.golden
            if spans := answer.spans.get(name := f"{task.job}/{task.executor.name}"):
                self.spans[f"{name}, {task.split.name(task.shard)}" if task.split else name] = spans

    def _drain(self) -> None:
        for errand in self._running:
            self._cluster.ask_to_stop(errand, self._stop_reason or "")
        while self._running:
            for errand in self._running if time.monotonic() > self._kill_at else ():
                self._cluster.forget(errand)
            self._listen()
        while pieces := self._ready or self._blocked:
            if (piece := pieces.pop(0)).sent:
                self._give_up(piece, "interrupted", f"stopped by {self._stop_reason}")
            else:
                self._give_up(piece, "skipped", f"not started, after {self._stop_reason}")

    def _give_up(self, piece: Piece, status: Status, message: str) -> None:
        for task in piece.tasks.copy():
            self._conclude(piece, task, piece.cut_short(task, status, message))

    def _conclude(self, piece: Piece, task: Task, result: ExecutorResult) -> None:
        if sharding := piece.sharding:
            if join := sharding.record(task.shard, result):
                self._ready.insert(0, Piece(piece.job, [join], sharding))
            others = [errand for errand, each in self._running.items() if each.sharding is sharding and each.tasks]
            if result.status != "pass":
                self._ready[:] = [each for each in self._ready if each.sharding is not sharding]
                for errand in others:
                    self._cluster.ask_to_stop(errand, self._stop_reason or "another shard")
            if others or any(each.sharding is sharding for each in self._ready):
                return
            result = sharding.result(self._stop_reason)
        self._record(task, result)
        self._custody.end(task, has_named_files=result.status == "pass")

    def _say_waiting(self, piece: Piece, awaited: str) -> None:
        if awaited and self._said.get(job := piece.job.job.name) != awaited:
            self._said[job] = awaited
            self._observer.waiting(job, awaited)
