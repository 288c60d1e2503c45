"""Watched: an executor's process, as whoever started it sees it."""

import re
import signal
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from multiprocessing.connection import wait

from runner.process.launcher import Child
from runner.process.parent import Ended, Heartbeat, Parent
from runner.report.progress import Observer
from runner.result import ExecutorResult, Status
from runner.task.task import Task

POLL_SECONDS = 0.1
# An executor is heard from only so often, which must not count against a short timeout.
_GRACE_SECONDS = 0.25
# The compiler prints this by itself; the errors that it counts are in the result.
_COMPILER_COUNT = re.compile(r"\d+ (warning|error)s?( and \d+ errors?)? generated\.")


class Watched:
    def __init__(self, task: Task, child: Child, observer: Observer) -> None:
        self.task, self.child, self.progress = task, child, Heartbeat()
        self._observer, self._last_worked = observer, time.monotonic()

    def tell(self) -> None:
        """Gives it the one word that it listens for."""
        with suppress(OSError):
            self.child.connection.send(None)

    def hear(self) -> Iterator[object]:
        """Its messages, other than of progress. The last is Ended, once it has finished, died or hung."""
        self._relay(self.child.read_log())
        while self.child.connection.poll():
            message = self.child.receive()
            if message is None or isinstance(message, Ended):
                stopped = self.end("error")
                yield message or stopped
                return
            if not isinstance(message, Heartbeat):
                yield message
                continue
            if message.is_waiting or message.work != self.progress.work:
                self._last_worked = time.monotonic()
            self.progress = message
            self._observer.progressed(
                self.task.job, self.task.executor.name, message.frames, message.total, message.fps
            )
        if time.monotonic() - self._last_worked > self.task.executor.keys.timeout + _GRACE_SECONDS:
            yield self.end("timeout")

    def end(self, status: Status = "interrupted") -> Ended:
        """Kills it, and says what can be said from outside."""
        executor = self.task.executor
        death, log = self.child.end()
        self._relay(log)
        hang = f"timed out: no frame or build finished in {executor.keys.timeout:g} s, so it was killed"
        cause = {"timeout": hang, "error": death}.get(status)
        result = ExecutorResult(executor.name, status, cause + executor.stages.suspects() if cause else "")
        self.progress.describe(result, self.task, self.child.pid)
        # That signal is how a mapped input shows that it has shrunk, and a bad input is not tried again.
        return Ended(result, is_crash=bool(cause) and self.child.exit_code != -signal.SIGBUS)

    def _relay(self, lines: list[str]) -> None:
        for line in lines:
            if not _COMPILER_COUNT.fullmatch(line):
                self._observer.printed(self.task.job, self.task.executor.name, line)


def wait_for_news(watched: Iterable[Watched]) -> None:
    children = [each.child for each in watched]
    wait(
        [*(child.connection for child in children), *(child.log for child in children if child.log_is_open)],
        POLL_SECONDS,
    )


def run_executor(parent: Parent, task: Task) -> None:
    """Runs in the child, which alone may import the driver's bindings."""
    from runner.executor import main as executor

    executor.run_executor(parent, task)
