"""The flags and the output that `sweep` and `report` share."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from runner.errors import JobError, Place

if TYPE_CHECKING:
    from runner.job.model import Job
    from runner.sweep.baseline import Baseline
    from runner.sweep.database import Database
    from runner.sweep.records import Sweep

_DEFAULT_SLOWDOWN = 10
_LABELS_IN_HISTORY = 30

Db = Annotated[str, typer.Option(metavar="F", help="The SQLite database that stores the sweeps.")]
BaselineLabel = Annotated[
    str | None,
    typer.Option(
        metavar="LABEL", help="Compares with this earlier sweep, and fails unless every point is within --max-slowdown."
    ),
]
MaxSlowdown = Annotated[
    str | None,
    typer.Option(metavar="PERCENT", help=f"The slowdown to allow against --baseline; {_DEFAULT_SLOWDOWN} by default."),
]
Html = Annotated[str | None, typer.Option(metavar="F", help="Writes a web page with plots.")]
Csv = Annotated[str | None, typer.Option(metavar="F", help="Writes a CSV file with a row for each point.")]
Json = Annotated[str | None, typer.Option(metavar="F", help="Writes the points as JSON.")]


class SweepViews:
    """Opens the database and the baseline that the flags name, and shows a sweep in the terminal and in files."""

    def __init__(self, db: str, html: str | None, csv: str | None, json: str | None, jobs: "Sequence[Job]") -> None:
        from runner.report import terminal
        from runner.report.files import checked_files
        from runner.supervisor.path_conflicts import refuse_overwriting

        self._db, self._files = db, checked_files({"--html": html, "--csv": csv, "--json": json})
        refuse_overwriting([("--db", db), *((file.flag, file.path) for file in self._files)], jobs)
        self.out = terminal.console(stderr=any(file.path == "-" for file in self._files))

    def open_database(self, create: bool) -> "Database":
        from runner.sweep.database import Database

        return Database(self._db, create)

    def baseline(self, database: "Database", label: str | None, max_slowdown: str | None) -> "Baseline | None":
        from runner.sweep.baseline import Baseline

        percent = re.fullmatch(r"(\d\d?(?:\.\d*)?|\.\d+) ?%?", max_slowdown or str(_DEFAULT_SLOWDOWN))
        if percent is None:
            raise JobError(f"expected a percentage below 100, such as 5, not '{max_slowdown}'", Place("--max-slowdown"))
        if label is None and max_slowdown is not None:
            raise JobError("needs a --baseline to compare with", Place("--max-slowdown"))
        return None if label is None else Baseline(database.labelled(label, "--baseline"), float(percent[1]))

    def show(self, database: "Database", sweep: "Sweep", baseline: "Baseline | None") -> None:
        from runner.report.files import write_all
        from runner.sweep.views.data import as_csv, as_json
        from runner.sweep.views.terminal import show_sweep

        def render(flag: str) -> str:
            if flag != "--html":
                return (as_csv if flag == "--csv" else as_json)(sweep, baseline)
            from runner.sweep.views import html as sweep_html

            return sweep_html.render(sweep, baseline, database.history(sweep, _LABELS_IN_HISTORY))

        try:
            write_all(self._files, render)
        finally:
            show_sweep(self.out, sweep, baseline)
