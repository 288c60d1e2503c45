import os
from contextlib import ExitStack, closing
from typing import Annotated

import typer

from runner.cli.options import Cluster, Devices, Jobs, Settings, variables
from runner.cli.signals import SignalHandler
from runner.cli.sweep_views import BaselineLabel, Csv, Db, Html, Json, MaxSlowdown, SweepViews


def sweep(
    context: typer.Context,
    jobs: Jobs,
    settings: Settings = None,
    devices: Devices = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continues a stopped sweep, measuring only what it left out.")
    ] = False,
    cluster: Cluster = None,
    db: Db = "sweeps.db",
    label: Annotated[
        str | None, typer.Option(metavar="NAME", help="The sweep's name in the database. By default its start time.")
    ] = None,
    baseline: BaselineLabel = None,
    max_slowdown: MaxSlowdown = None,
    html: Html = None,
    csv: Csv = None,
    json: Json = None,
) -> None:
    """Measures jobs over their 'sweep:' matrices, and stores the result."""
    from runner.supervisor.inventory import take_inventory
    from runner.supervisor.preflight import device_limit
    from runner.sweep.backend import Backend
    from runner.sweep.baseline import has_passed
    from runner.sweep.local_backend import LocalBackend
    from runner.sweep.matrix import load_combinations
    from runner.sweep.preparation import choose_machine, prepare_on_machines, this_machine
    from runner.sweep.sweeper import Sweeper
    from runner.sweep.views.progress import SweepProgress
    from runner.task.task import Options

    combinations, limit = load_combinations(jobs, variables(settings)), device_limit(devices)
    views = SweepViews(os.path.expanduser(db), html, csv, json, loaded := [each.job for each in combinations])
    progress = SweepProgress(views.out)
    with ExitStack() as stack:
        if cluster is None:
            machines = [this_machine(take_inventory(context.obj))]
        else:
            from runner.cluster.submission import connect
            from runner.cluster.sweep_backend import ClusterBackend, machines_by_kind

            nodes = stack.enter_context(connect(cluster, loaded, Options(is_sweep=True), progress.say))
            machines = machines_by_kind(nodes.nodes)
        candidates = prepare_on_machines(machines, combinations, limit, label, is_cluster=cluster is not None)
        database = stack.enter_context(closing(views.open_database(create=baseline is None)))
        against = views.baseline(database, baseline, max_slowdown)
        prepared = choose_machine(candidates, database.sweeps() if resume else [], against)
        backend: Backend = (
            LocalBackend(context.obj, prepared.machine.inventory, progress.say)
            if cluster is None
            else ClusterBackend(nodes, prepared.machine, progress.say)
        )
        signals = SignalHandler(lambda _: backend.interrupt())
        with progress:
            measured = Sweeper(backend, database, progress).run(prepared, against, resume)
        views.show(database, measured, against)
    raise typer.Exit(signals.exit_code(has_passed(measured, against)))
