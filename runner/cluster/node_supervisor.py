"""Runs a job's executors on a node, under the ordinary Supervisor, and sends its events to the submitter."""

import time
from dataclasses import replace

from runner.cluster.messages import (
    ExecutorBuilding,
    ExecutorFinished,
    ExecutorNoted,
    ExecutorPrinted,
    ExecutorProgressed,
    ExecutorStarted,
    JobAnswer,
    JobWaiting,
)
from runner.cluster.worker import CallContext
from runner.report.progress import Observer
from runner.result import ExecutorResult, WrongFile
from runner.supervisor.local import Supervisor
from runner.supervisor.preflight import CheckedJob

# When a node is shut down, an executor may die just before its worker. Its error is held back for this long, so that
# the submitter sees a lost node and retries the work.
_ERROR_DELAY_SECONDS = 1


def supervise(context: CallContext, job: CheckedJob) -> JobAnswer:
    """Runs the job on this node. It is the function of every call that the ClusterSupervisor starts."""
    supervisor = Supervisor(context.launcher, _ForwardingObserver(context))
    context.lease_folders = [each.task.lease.folder for each in job.executors if each.task.lease]
    context.interrupt = supervisor.interrupt
    results, offset = supervisor.run([job]).jobs[0].executors, time.time() - time.monotonic()
    spans = {
        name: [span._replace(start=span.start + offset, end=span.end + offset) for span in spans]
        for name, spans in supervisor.spans.items()
    }
    return JobAnswer(results, spans)


class _ForwardingObserver(Observer):
    """Sends each event to the submitter as a message."""

    def __init__(self, context: CallContext) -> None:
        self._send = context.send

    def started(self, job: str, name: str, devices: list[str], where: str = "") -> None:
        self._send(ExecutorStarted(name, devices))

    def progressed(self, job: str, name: str, frames: int, total: int | None, fps: float) -> None:
        self._send(ExecutorProgressed(name, frames, total, fps))

    def building(self, job: str, name: str) -> None:
        self._send(ExecutorBuilding(name))

    def finished(self, job: str, result: ExecutorResult) -> None:
        if result.status == "error" and result.pid:
            time.sleep(_ERROR_DELAY_SECONDS)
        self._send(ExecutorFinished(result.name, _without_pictures(result)))

    def printed(self, job: str, name: str, line: str) -> None:
        self._send(ExecutorPrinted(name, line))

    def noted(self, job: str, name: str, note: str) -> None:
        self._send(ExecutorNoted(name, note))

    def waiting(self, job: str, awaited: str) -> None:
        self._send(JobWaiting(awaited))


def _without_pictures(result: ExecutorResult) -> ExecutorResult:
    def unpictured(files: list[WrongFile]) -> list[WrongFile]:
        return [replace(each, picture="") for each in files]

    golden, accuracy = result.golden, result.accuracy
    return replace(
        result,
        golden=golden and replace(golden, exhibit=None, wrong_files=unpictured(golden.wrong_files)),
        accuracy=accuracy and replace(accuracy, wrong_files=unpictured(accuracy.wrong_files)),
    )
