"""The commands. Each imports what it needs only when it runs, so that `--help` is quick."""

import typer

from runner.cli import compile, devices, diff, init, plan, report, run, serve, stages, sweep

app = typer.Typer(
    help="Runs batch jobs on frames, with OpenCL.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    run.run,
    plan.plan,
    sweep.sweep,
    report.report,
    devices.devices,
    stages.stages,
    init.init,
    diff.diff,
    compile.compile,
    serve.serve,
):
    app.command()(command)
