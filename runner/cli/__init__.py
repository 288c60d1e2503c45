"""The command line. Each command imports what it needs only when it runs, so that `--help` is quick."""

import io
import os
import signal
import sys

import typer

from runner.cli import devices, diff, init, plan, run, stages
from runner.errors import JobError, RunnerError

app = typer.Typer(
    help="Runs batch jobs on frames, with OpenCL.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (run.run, plan.plan, devices.devices, stages.stages, init.init, diff.diff):
    app.command()(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # This process does no linear algebra, and BLAS's idle threads would spin on the executors' cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app(prog_name="runner")
    except RunnerError as error:
        from runner.report.text import printable

        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, JobError) else 1)
