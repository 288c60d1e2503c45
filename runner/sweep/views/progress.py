"""A sweep's progress: a bar on a terminal, and a line for each run in a log."""

import time
from collections.abc import Iterable
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from runner.report.terminal import say
from runner.report.text import printable, rate, scores_text, values_text
from runner.sweep.records import Point


class SweepProgress:
    def __init__(self, out: Console) -> None:
        columns = (
            BarColumn(),
            TextColumn("{task.fields[left]}", markup=False),
            TextColumn("{task.description}", markup=False),
        )
        self._out = out
        self._bar = Progress(
            *columns, console=out, transient=True, refresh_per_second=2, disable=not out.is_interactive
        )
        self._id = self._bar.add_task("", total=None, left="")
        self._done = self._total = 0
        self._began: float | None = None

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def say(self, text: str) -> None:
        say(self._out, text)

    def expect(self, runs_left: int) -> None:
        self._total = self._done + runs_left

    def begin(self, point: Point, action: str) -> str:
        """Shows that a run has begun, and returns the title to pass to `end`."""
        self._began = self._began or time.monotonic()
        title = f"{point.job} {values_text(point.vars)}".strip() + f", {action}"
        self._bar.update(
            self._id, description=printable(title), completed=self._done, total=self._total, left=self._left()
        )
        return title

    def end(self, title: str, points: Iterable[Point]) -> None:
        self._done += 1
        self._total = max(self._total, self._done)
        if not self._out.is_interactive:
            self.say(f"{title}: {', '.join(map(_latest, points))} ({self._left()})")

    def _left(self) -> str:
        spent = time.monotonic() - (self._began or 0)
        left = (
            f", {timedelta(seconds=round(spent / self._done * (self._total - self._done)))} left" if self._done else ""
        )
        return f"{self._done}/{self._total} runs{left}"


def _latest(point: Point) -> str:
    if point.samples and not point.failure:
        return f"{rate(point.samples[-1].fps)} frames/s"
    return point.failure or scores_text(point.scores) or "pass"
