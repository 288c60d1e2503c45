import json
import os
import signal
from importlib import import_module
from typing import TYPE_CHECKING, Annotated

import typer

from runner.cli.options import Devices, Jobs, Only, Settings, checked_jobs

if TYPE_CHECKING:
    from runner.execution.supervisor import Supervisor
    from runner.report.result import Result


def run(
    context: typer.Context,
    jobs: Jobs,
    settings: Settings = None,
    only: Only = None,
    devices: Devices = None,
    fail_fast: Annotated[
        bool, typer.Option("--fail-fast", help="Stops at the first executor that does not pass.")
    ] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Goes on from where an earlier run stopped.")] = False,
    restart: Annotated[bool, typer.Option("--restart", help="Starts over, whatever work that discards.")] = False,
    update_golden: Annotated[
        bool, typer.Option("--update-golden", help="Creates or replaces goldens that do not pass.")
    ] = False,
    verify: Annotated[bool, typer.Option("--verify", help="First checks each stage on the first frames.")] = False,
    dump: Annotated[
        str | None, typer.Option(metavar="DIR", help="Writes each stage's output for the first frames.")
    ] = None,
    trace: Annotated[str | None, typer.Option(metavar="F.json", help="Writes a timeline that Perfetto opens.")] = None,
    report: Annotated[str | None, typer.Option(metavar="F.json", help="Writes the result as JSON.")] = None,
    junit: Annotated[str | None, typer.Option(metavar="F.xml", help="Writes the result as JUnit XML.")] = None,
    html: Annotated[str | None, typer.Option(metavar="F.html", help="Writes the result as a web page.")] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Shows no progress, only the result.")] = False,
) -> None:
    """Runs jobs, and reports pass or fail for each executor."""
    from runner.execution.overlaps import refuse_overwriting
    from runner.execution.supervisor import Supervisor
    from runner.execution.task import Options
    from runner.report import terminal
    from runner.report.files import checked_files, write_all

    asked = {"--report": report, "--junit": junit, "--html": html, "--trace": trace}
    reports = checked_files(asked)
    options = Options(
        fail_fast, update_golden, verify, dump and os.path.abspath(dump), bool(html), resume, restart, bool(trace)
    )
    checked = checked_jobs(context.obj, jobs, settings, only, devices, options)
    refuse_overwriting([(file.flag, file.path) for file in reports], [each.job for each in checked])
    outputs = (executor.output for each in checked for executor in each.job.executors)
    is_piping = any(output and output.path.is_standard_stream for output in outputs) or "-" in asked.values()
    out, signals = terminal.console(stderr=is_piping), []

    with terminal.watching(out, quiet) as observer:
        supervisor = Supervisor(context.obj, observer)

        def on_signal(number: int, _: object) -> None:
            signals.append(number)
            supervisor.interrupt(signal.Signals(number).name)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, on_signal)
        result = supervisor.run(checked)
    try:
        write_all(reports, lambda flag: _render(flag, result, supervisor))
    finally:
        terminal.show_result(out, result)
    raise typer.Exit(128 + signals[0] if signals else int(not result.passed))


def _render(flag: str, result: "Result", supervisor: "Supervisor") -> str:
    if flag == "--report":
        return json.dumps(result.to_dict(), indent=2, allow_nan=False) + "\n"
    view = import_module(f"runner.report.{flag.removeprefix('--')}")
    return view.render(supervisor.spans if flag == "--trace" else result)
