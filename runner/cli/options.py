"""The flags that several commands share."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from runner.keys.tree import ConfigNode

Jobs = Annotated[list[str], typer.Argument(metavar="JOB...", help="Job files, or folders of them.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="K=V", help="Sets a job's variable. May be repeated.")
]
Only = Annotated[
    list[str] | None, typer.Option(metavar="EXECUTOR", help="Selects only the executors of this name. May be repeated.")
]
Devices = Annotated[
    str | None,
    typer.Option(metavar="LIST", help="Limits the devices that 'devices: auto' may choose, such as gpu or cpu:0-3."),
]
Cluster = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Runs on the workers of this Dask scheduler.")]


def variables(settings: list[str] | None) -> "dict[str, ConfigNode]":
    from runner.job.variables import parse_setting

    return dict(map(parse_setting, settings or ()))
