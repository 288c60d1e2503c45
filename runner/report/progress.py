"""Who hears of a run as it goes."""

import sys

from runner.report.result import ExecutorResult
from runner.report.text import printable


class Observer:
    """Shows nothing but what executors print."""

    def started(self, job: str, name: str, devices: list[str]) -> None:
        pass

    def progressed(self, job: str, name: str, frames: int, total: int | None, seconds: float) -> None:
        pass

    def finished(self, job: str, result: ExecutorResult) -> None:
        pass

    def printed(self, job: str, name: str, line: str) -> None:
        print(printable(f"{job}/{name}: {line}"), file=sys.stderr)
