import os
import signal
from contextlib import closing
from typing import Annotated

import typer

from runner.cli.options import Devices, Jobs, Settings
from runner.cli.sweep_views import BaselineLabel, Csv, Db, Html, Json, MaxSlowdown, Views


def sweep(
    context: typer.Context,
    jobs: Jobs,
    settings: Settings = None,
    devices: Devices = None,
    resume: Annotated[bool, typer.Option("--resume", help="Measures only what an earlier sweep left out.")] = False,
    db: Db = "sweeps.db",
    label: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its name in the database. By default the time.")
    ] = None,
    baseline: BaselineLabel = None,
    max_slowdown: MaxSlowdown = None,
    html: Html = None,
    csv: Csv = None,
    json: Json = None,
) -> None:
    """Measures jobs over their 'sweep:' matrices, and stores the result."""
    from runner.execution.inventory import take_inventory
    from runner.execution.locks import opened_locks
    from runner.execution.preflight import device_limit
    from runner.job.variables import parse_setting
    from runner.report.sweep_progress import SweepProgress
    from runner.sweep.baseline import has_passed
    from runner.sweep.matrix import load_combinations
    from runner.sweep.preparation import new_sweep, prepare
    from runner.sweep.sweeper import Sweeper

    combinations = load_combinations(jobs, dict(map(parse_setting, settings or ())))
    views = Views(os.path.expanduser(db), html, csv, json, [each.job for each in combinations])
    inventory = take_inventory(context.obj)
    trials, signals = prepare(combinations, inventory, device_limit(devices)), []
    with closing(views.open_database(create=baseline is None)) as database:
        against = views.baseline(database, baseline, max_slowdown)
        with closing(opened_locks()) as locks, SweepProgress(views.out) as progress:
            sweeper = Sweeper(context.obj, locks, database, progress)

            def on_signal(number: int, _: object) -> None:
                signals.append(number)
                sweeper.interrupt()

            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, on_signal)
            measured = sweeper.run(
                new_sweep(trials, label, combinations[0].job.file), trials, inventory, against, resume
            )
        views.show(database, measured, against)
    raise typer.Exit(128 + signals[0] if signals else int(not has_passed(measured, against)))
