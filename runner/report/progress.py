"""The Observer interface, through which a supervisor reports the progress of a run."""

import os
import sys
from typing import IO

from runner.report.text import printable
from runner.result import ExecutorResult

BUILDING = "building kernels, which later runs load from the cache"


class Observer:
    """Receives the events of a run. This base class shows only what executors print, and what a job waits for."""

    def started(self, job: str, name: str, devices: list[str], where: str = "") -> None:
        pass

    def building(self, job: str, name: str) -> None:
        """Follows each `progressed` for as long as the executor builds kernels that are not in the cache."""

    def progressed(self, job: str, name: str, frames: int, total: int | None, fps: float) -> None:
        pass

    def finished(self, job: str, result: ExecutorResult) -> None:
        pass

    def printed(self, job: str, name: str, line: str) -> None:
        to_standard_error(f"{job}/{name}: {line}")

    def noted(self, job: str, name: str, note: str) -> None:
        pass

    def waiting(self, job: str, awaited: str) -> None:
        to_standard_error(f"{job}: waiting for {awaited}")


def to_standard_error(line: str) -> None:
    try:
        print(printable(line), file=sys.stderr, flush=True)
    except OSError:
        silence(sys.stderr)


def silence(stream: IO[str]) -> None:
    """Redirects a stream to /dev/null, so that a long run survives a closed pipe or a full disk for its log."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
