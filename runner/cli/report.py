import os
from contextlib import closing
from typing import Annotated

import typer

from runner.cli.sweep_views import BaselineLabel, Csv, Db, Html, Json, MaxSlowdown, SweepViews
from runner.errors import JobError, Place


def report(
    db: Db = "sweeps.db",
    label: Annotated[str | None, typer.Option(metavar="NAME", help="The sweep to show. By default the latest.")] = None,
    baseline: BaselineLabel = None,
    max_slowdown: MaxSlowdown = None,
    html: Html = None,
    csv: Csv = None,
    json: Json = None,
) -> None:
    """Lists the stored sweeps, and shows the results of one."""
    from runner.sweep.baseline import has_passed
    from runner.sweep.views.terminal import show_stored

    views = SweepViews(os.path.expanduser(db), html, csv, json, [])
    with closing(views.open_database(create=False)) as database:
        against, stored = views.baseline(database, baseline, max_slowdown), database.sweeps()
        if not stored:
            raise JobError(f"{db} has no sweeps yet", Place("--db"))
        sweep = database.with_points(stored[-1]) if label is None else database.labelled(label, "--label")
        if against and against.sweep.id == sweep.id:
            raise JobError("is the same sweep as the one that is shown; name another with --label", Place("--baseline"))
        if label is None:
            show_stored(views.out, stored)
        views.show(database, sweep, against)
    raise typer.Exit(int(bool(against) and not has_passed(sweep, against)))
