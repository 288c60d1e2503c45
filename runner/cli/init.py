import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer

from runner.errors import JobError, os_problem

_EXAMPLE = Path(__file__).parent.parent / "example"


def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to write the example to.")]) -> None:
    """Writes a working example: a job, a pipeline, a kernel and their goldens."""
    names = [path.relative_to(_EXAMPLE) for path in sorted(_EXAMPLE.rglob("*")) if path.is_file()]
    if taken := next((name for name in names if (folder / name).exists()), None):
        raise JobError(f"{folder / taken} exists already, so nothing was written; choose another folder")
    try:
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(_EXAMPLE / name, folder / name)
    except OSError as error:
        raise JobError(os_problem(error)) from None
    print(f"Wrote an example. To run it: runner run {shlex.quote(str(folder / 'jobs'))}")
