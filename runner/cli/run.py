import json
import os
from importlib import import_module
from typing import TYPE_CHECKING, Annotated

import typer

from runner.cli.options import Cluster, Devices, Jobs, Only, Quiet, Restart, Resume, Settings, variables
from runner.cli.signals import SignalHandler
from runner.errors import JobError, Place

if TYPE_CHECKING:
    from runner.result import Result
    from runner.supervisor.base import BaseSupervisor


def run(
    context: typer.Context,
    jobs: Jobs,
    settings: Settings = None,
    only: Only = None,
    devices: Devices = None,
    fail_fast: Annotated[
        bool, typer.Option("--fail-fast", help="Stops at the first executor that does not pass.")
    ] = False,
    resume: Resume = False,
    restart: Restart = False,
    update_golden: Annotated[
        bool, typer.Option("--update-golden", help="Creates missing goldens, and replaces those that do not match.")
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Checks each stage on the first frames, before the run.")
    ] = False,
    dump: Annotated[
        str | None, typer.Option(metavar="DIR", help="Writes each stage's output for the first frames to this folder.")
    ] = None,
    trace: Annotated[
        str | None, typer.Option(metavar="F.json", help="Writes a timeline of the run, for Perfetto.")
    ] = None,
    report: Annotated[str | None, typer.Option(metavar="F.json", help="Writes the result as JSON.")] = None,
    junit: Annotated[str | None, typer.Option(metavar="F.xml", help="Writes the result as JUnit XML.")] = None,
    html: Annotated[str | None, typer.Option(metavar="F.html", help="Writes the result as a web page.")] = None,
    cluster: Cluster = None,
    quiet: Quiet = False,
) -> None:
    """Runs jobs, and reports pass or fail for each executor."""
    from runner.api.launch import prepared
    from runner.job.loader import load_jobs
    from runner.report import terminal
    from runner.report.files import checked_files, write_all
    from runner.supervisor.path_conflicts import refuse_overwriting
    from runner.supervisor.preflight import device_limit
    from runner.task.task import Options

    reports = checked_files({"--report": report, "--junit": junit, "--html": html, "--trace": trace})
    options = Options(
        fail_fast=fail_fast,
        update_golden=update_golden,
        verify=verify,
        dump=dump and os.path.abspath(os.path.expanduser(dump)),
        wants_pictures=bool(html),
        resume=resume,
        restart=restart,
        trace=bool(trace),
    )
    limit, loaded = device_limit(devices), load_jobs(jobs, variables(settings), only or ())
    refuse_overwriting([(file.flag, file.path) for file in reports], loaded)
    outputs = (output for job in loaded for executor in job.executors for output in executor.outputs)
    pipes_frames = any(output.path.is_standard_stream for output in outputs)
    piped_report = next((file for file in reports if file.path == "-"), None)
    if pipes_frames and piped_report:
        raise JobError("standard output is also an executor's output; name a file", Place(piped_report.flag))
    out = terminal.console(stderr=pipes_frames or bool(piped_report))
    with (
        prepared(context.obj if cluster is None else cluster, loaded, limit, options) as ready,
        terminal.watching(out, quiet) as observer,
    ):
        supervisor = ready.supervisor(observer)
        signals = SignalHandler(supervisor.interrupt)
        result = supervisor.run(ready.jobs)
    try:
        write_all(reports, lambda flag: _render(flag, result, supervisor))
    finally:
        terminal.show_result(out, result)
    raise typer.Exit(signals.exit_code(result.passed))


def _render(flag: str, result: "Result", supervisor: "BaseSupervisor") -> str:
    if flag == "--report":
        return json.dumps(result.to_dict(), indent=2, allow_nan=False) + "\n"
    view = import_module(f"runner.report.{flag.removeprefix('--')}")
    return view.render(supervisor.spans if flag == "--trace" else result)
