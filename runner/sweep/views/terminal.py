"""A sweep's tables in a terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from runner.report.terminal import say, table
from runner.report.text import printable
from runner.sweep.baseline import Baseline, has_passed
from runner.sweep.records import Sweep, without_zone
from runner.sweep.views.text import NUMERIC, remarks_on, summary_of, table_of

_SWEEPS_LISTED = 15
_DROPPED_TO_FIT = ("p50 ms", "memory", "p99 ms")


def show_sweep(out: Console, sweep: Sweep, baseline: Baseline | None) -> None:
    for (job, executor), points in sweep.by_executor().items():
        headings, rows = _fit_to_width(*table_of(points, baseline), out.width)
        shown = table(*map(printable, headings), numeric=NUMERIC)
        for row in rows:
            shown.add_row(
                *(Text(printable(cell)) for cell in row), style="bold" if row[0] == "1" else "" if row[0] else "red"
            )
        say(out, f"\n{job}/{executor}, on {'; '.join(dict.fromkeys(point.device_model for point in points))}", "bold")
        out.print(shown)
        for remark in remarks_on(points, baseline):
            say(out, remark.replace("\n", "\n  "))
    say(out, f"\n{summary_of(sweep, baseline)}", "bold green" if has_passed(sweep, baseline) else "bold red")


def _fit_to_width(headings: list[str], rows: list[list[str]], width: int) -> tuple[list[str], list[list[str]]]:
    columns = list(zip(headings, *rows, strict=True))
    for dropped in _DROPPED_TO_FIT:
        if sum(2 + max(map(len, column)) for column in columns) - 2 > width:
            columns = [column for column in columns if column[0] != dropped]
    headings, *rows = map(list, zip(*columns, strict=True))
    return headings, rows


def show_stored(out: Console, sweeps: Sequence[Sweep]) -> None:
    shown = table("label", "started", "host", "commit", "state")
    for sweep in sweeps[-_SWEEPS_LISTED:]:
        commit = (sweep.git_commit or "")[:10] + (sweep.git_commit or "")[40:]  # The end may be "-dirty".
        shown.add_row(
            printable(sweep.label),
            without_zone(sweep.started),
            printable(sweep.host),
            commit,
            "complete" if sweep.finished else "unfinished",
        )
    out.print(shown)
