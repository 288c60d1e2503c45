import json
from typing import Annotated

import typer

from runner.errors import JobError, choose_from


def stages(
    name: Annotated[str | None, typer.Argument(metavar="STAGE", help="A stage whose keys to show in full.")] = None,
    schema: Annotated[bool, typer.Option("--schema", help="Prints a JSON Schema of job files, for editors.")] = False,
) -> None:
    """Lists the stages and their keys."""
    from runner.job.schema import json_schema
    from runner.report import terminal
    from runner.stages.registry import STAGES

    if schema:
        print(json.dumps(json_schema(), indent=2))
        return
    out = terminal.console()
    if name is None:
        rows = terminal.table("stage", "keys", "does")
        for stage in STAGES.values():
            rows.add_row(stage.label, ", ".join(row[0] for row in stage.help()), stage.__doc__)
    elif name.lower() in STAGES:
        stage, rows = STAGES[name.lower()], terminal.table("key", "takes", "default", "meaning")
        terminal.say(out, f"{stage.label}: {stage.__doc__}\n")
        for row in stage.help():
            rows.add_row(*row)
    else:
        raise JobError(f"unknown stage '{name}'; {choose_from(name, STAGES)}")
    out.print(rows if rows.rows else "It has no keys.")
