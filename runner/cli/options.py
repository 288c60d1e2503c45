"""The flags that several commands share."""

import re
from typing import TYPE_CHECKING, Annotated

import typer

from runner.errors import JobError, Place

if TYPE_CHECKING:
    from runner.keys.tree import ConfigNode

Jobs = Annotated[list[str], typer.Argument(metavar="JOB...", help="Job files, or folders of them.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="K=V", help="Sets a job's variable, or pins an axis of its matrix. May be repeated."),
]
Only = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PATTERN",
        help="Selects only the executors, jobs or cases that match, such as blur, 'cam*' or clip=day. May be repeated.",
    ),
]
Devices = Annotated[
    str | None,
    typer.Option(metavar="LIST", help="Limits the devices that 'devices: auto' may choose, such as gpu or cpu:0-3."),
]
Cluster = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Runs on the workers of this Dask scheduler.")]
Resume = Annotated[bool, typer.Option("--resume", help="Continues from the checkpoints of an earlier run.")]
Restart = Annotated[bool, typer.Option("--restart", help="Discards any checkpoints, and starts from the first frame.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Shows no progress, only the result.")]
Shapes = Annotated[
    list[str] | None, typer.Option(metavar="[NAME=]C,H,W", help="A frame's shape, if the model leaves it open.")
]


def named_shapes(shapes: list[str] | None) -> dict[str, tuple[int, ...]]:
    return dict(map(_named_shape, shapes or ()))


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sides = text.rpartition("=")
    if not re.fullmatch(r"[\[(]? *[1-9]\d{0,9}( *[,xX] *[1-9]\d{0,9}){0,7} *[\])]?", sides):
        raise JobError(f"expected lengths such as 3,224,224, not '{sides}'", Place("--shape"))
    return name, tuple(map(int, re.findall(r"\d+", sides)))


def variables(settings: list[str] | None) -> "dict[str, ConfigNode]":
    from runner.job.variables import parse_setting

    return dict(map(parse_setting, settings or ()))
