"""What `run` and `plan` share."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from runner.execution.launcher import Launcher
    from runner.execution.preflight import CheckedJob
    from runner.execution.task import Options

Jobs = Annotated[list[str], typer.Argument(metavar="JOB...", help="Job files, or folders of them.")]
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="K=V", help="Sets a variable. May be repeated.")]
Only = Annotated[list[str] | None, typer.Option(metavar="EXECUTOR", help="Takes only this executor. May be repeated.")]
Devices = Annotated[str | None, typer.Option(metavar="LIST", help="Limits what 'auto' may take, as in gpu or cpu:0-3.")]


def checked_jobs(
    launcher: "Launcher",
    files: list[str],
    settings: list[str] | None,
    only: list[str] | None,
    devices: str | None,
    options: "Options",
) -> "list[CheckedJob]":
    from runner.execution.preflight import load_and_check
    from runner.job.variables import parse_setting

    return load_and_check(launcher, files, dict(map(parse_setting, settings or ())), only or (), devices, options)
