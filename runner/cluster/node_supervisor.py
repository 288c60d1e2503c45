"""The errand that runs executors: the ordinary Supervisor on a node, with its Observer passed on as news."""

import time
from dataclasses import replace
from typing import NamedTuple

from runner.cluster.worker import CallContext
from runner.report.progress import Observer
from runner.report.spans import Span
from runner.result import ExecutorResult
from runner.supervisor.local import Supervisor
from runner.supervisor.preflight import CheckedJob

# When a node is shut down, an executor may die just before its worker. That is a loss, and not the executor's error.
_LAST_BREATH_SECONDS = 1


class Supervised(NamedTuple):
    results: list[ExecutorResult]
    spans: dict[str, list[Span]]  # By the time of day, which is all that nodes have in common.


def supervise(context: CallContext, job: CheckedJob) -> Supervised:
    supervisor = Supervisor(context.launcher, _Relay(context))
    context.leases = [each.task.lease.folder for each in job.executors if each.task.lease]
    context.interrupt = supervisor.interrupt
    results, gap = supervisor.run([job]).jobs[0].executors, time.time() - time.monotonic()
    spans = {
        name: [span._replace(start=span.start + gap, end=span.end + gap) for span in spans]
        for name, spans in supervisor.spans.items()
    }
    return Supervised(results, spans)


class _Relay(Observer):
    """An item of news is the name of a method, that of an executor, and the rest of the arguments."""

    def __init__(self, context: CallContext) -> None:
        self._news = context.news

    def started(self, job: str, name: str, devices: list[str], where: str = "") -> None:
        self._news.append(("started", name, devices))

    def progressed(self, job: str, name: str, frames: int, total: int | None, fps: float) -> None:
        self._news.append(("progressed", name, frames, total, fps))

    def finished(self, job: str, result: ExecutorResult) -> None:
        """The scheduler keeps news for a while, so pictures come only with the errand's answer."""
        if result.status == "error" and result.pid:
            time.sleep(_LAST_BREATH_SECONDS)
        golden = result.golden and replace(result.golden, exhibit=None)
        self._news.append(("finished", result.name, replace(result, golden=golden)))

    def printed(self, job: str, name: str, line: str) -> None:
        self._news.append(("printed", name, line))

    def noted(self, job: str, name: str, note: str) -> None:
        self._news.append(("noted", name, note))

    def waiting(self, job: str, awaited: str) -> None:
        self._news.append(("waiting", None, awaited))
