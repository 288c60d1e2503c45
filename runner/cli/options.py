"""The flags that several commands have."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from runner.keys.tree import ConfigNode

Jobs = Annotated[list[str], typer.Argument(metavar="JOB...", help="Job files, or folders of them.")]
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="K=V", help="Sets a variable. May be repeated.")]
Only = Annotated[list[str] | None, typer.Option(metavar="EXECUTOR", help="Takes only this executor. May be repeated.")]
Devices = Annotated[str | None, typer.Option(metavar="LIST", help="Limits what 'auto' may take, as in gpu or cpu:0-3.")]
Cluster = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Runs on the workers of this Dask scheduler.")]


def variables(settings: list[str] | None) -> "dict[str, ConfigNode]":
    from runner.job.variables import parse_setting

    return dict(map(parse_setting, settings or ()))
