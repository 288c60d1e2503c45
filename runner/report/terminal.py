"""Shows a run in a terminal or a log: its progress, and the table at the end."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TextIO, cast

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn
from rich.table import Table
from rich.text import Text

from runner.errors import counted
from runner.report.progress import BUILDING, Observer, silence
from runner.report.text import device_list, golden_summary, place_of, printable, rate, remarks, totals
from runner.result import ExecutorResult, Result

_STYLES = {"pass": "bold green", "skipped": "bold yellow", "interrupted": "bold yellow"}
_LOG_SECONDS = 10
_LOG_WIDTH = 10_000
_MOST_REMARKS = 20
_MOST_SECONDS_LEFT = 10 * 365 * 24 * 3600  # A longer run is meant to be endless, and could overflow a timedelta.


class _FailSafeStream:
    """A wrapper of a text stream that discards output after a write error, so that the run continues."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        try:
            print(text, end="", file=self._stream, flush=True)
        except OSError:
            silence(self._stream)


def console(stderr: bool = False) -> Console:
    """Returns a Console that never takes users' text for markup, and never wraps the lines of a log."""
    made = Console(
        file=cast(TextIO, _FailSafeStream(sys.stderr if stderr else sys.stdout)),
        markup=False,
        emoji=False,
        highlight=False,
    )
    if not made.is_terminal:
        made.width = _LOG_WIDTH
    return made


def say(out: Console, text: str, style: str = "") -> None:
    out.print(Text(printable(text), style), soft_wrap=True)


def table(*headings: str, numeric: tuple[str, ...] = ()) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        made.add_column(heading, justify="right" if heading in numeric else "left", overflow="fold")
    return made


@contextmanager
def watching(out: Console, quiet: bool) -> Iterator[Observer]:
    if quiet:
        yield Observer()
    elif not out.is_interactive:
        yield _LogObserver(out)
    else:
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[state]}", markup=False),
        )
        with Progress(*columns, console=out, transient=True, refresh_per_second=5) as bars:
            yield _ProgressBarObserver(bars)


def _state(frames: int, total: int | None, fps: float) -> str:
    if not fps:
        return "starting"
    left = ""
    if total and (seconds := max(total - frames, 0) / fps) <= _MOST_SECONDS_LEFT:
        left = f", {timedelta(seconds=round(seconds))} left"
    done = f"{frames}/{total} frames" if total else counted(frames, "frame")
    return f"{done}, {rate(fps)} frames/s{left}"


class _LogObserver(Observer):
    def __init__(self, out: Console) -> None:
        self._out = out
        self._last_said: dict[tuple[str, str], float] = {}
        self._builders = set[tuple[str, str]]()

    def building(self, job: str, name: str) -> None:
        if (job, name) not in self._builders:
            self._builders.add((job, name))
            self._say(job, name, BUILDING)

    def started(self, job: str, name: str, devices: list[str], where: str = "") -> None:
        self._say(job, name, f"started on {device_list(devices)}{where}")

    def progressed(self, job: str, name: str, frames: int, total: int | None, fps: float) -> None:
        if time.monotonic() - self._last_said[job, name] > _LOG_SECONDS:
            self._say(job, name, _state(frames, total, fps))

    def finished(self, job: str, result: ExecutorResult) -> None:
        speed = f", {_state(result.frames, None, result.fps)}" if result.fps else ""
        self._say(job, result.name, result.status + speed)

    def noted(self, job: str, name: str, note: str) -> None:
        self._say(job, name, note)

    def _say(self, job: str, name: str, text: str) -> None:
        self._last_said[job, name] = time.monotonic()
        say(self._out, f"{job}/{name}: {text}")


class _ProgressBarObserver(Observer):
    def __init__(self, bars: Progress) -> None:
        self._bars = bars
        self._ids: dict[tuple[str, str], TaskID] = {}

    def started(self, job: str, name: str, devices: list[str], where: str = "") -> None:
        description = printable(f"{job}/{name} ({device_list(devices)}{where})")
        if (job, name) not in self._ids:
            self._ids[job, name] = self._bars.add_task(description, total=None, state="starting")
        self._bars.update(self._ids[job, name], description=description)

    def noted(self, job: str, name: str, note: str) -> None:
        say(self._bars.console, f"{job}/{name}: {note}", "dim")

    def progressed(self, job: str, name: str, frames: int, total: int | None, fps: float) -> None:
        self._bars.update(self._ids[job, name], completed=frames, total=total, state=_state(frames, total, fps))

    def building(self, job: str, name: str) -> None:
        self._bars.update(self._ids[job, name], state="building kernels")

    def finished(self, job: str, result: ExecutorResult) -> None:
        if (job, result.name) in self._ids:
            self._bars.remove_task(self._ids.pop((job, result.name)))
        say(self._bars.console, f"{job}/{result.name}: {result.status}", "dim")


def show_result(out: Console, result: Result) -> None:
    rows = table("job", "executor", "devices", "status", "frames", "frames/s", "golden", numeric=("frames", "frames/s"))
    named = [(job.name, executor) for job in result.jobs for executor in job.executors]
    for job, executor in named:
        status = Text(executor.status.upper(), _STYLES.get(executor.status, "bold red"))
        names = printable(job), printable(executor.name), printable(place_of(executor))
        rows.add_row(*names, status, str(executor.frames), rate(executor.fps), golden_summary(executor))
    out.print()
    out.print(rows)
    for job, executor in named:
        lines = remarks(executor)
        if len(lines) > _MOST_REMARKS:
            lines[_MOST_REMARKS:] = [f"and {len(lines) - _MOST_REMARKS} more, which --report lists"]
        if lines := executor.message.splitlines() + lines:
            say(out, f"\n{job}/{executor.name}:", "bold")
            say(out, "\n".join(f"  {line}" for line in lines))
    say(out, f"\n{totals(result)}", _STYLES.get(result.status, "bold red"))
