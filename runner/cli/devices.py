import json
from contextlib import closing, suppress
from typing import Annotated, Any

import typer

from runner.compute.advice import cpu_driver_advice
from runner.compute.device import DeviceInfo, Inventory
from runner.errors import in_units
from runner.execution.inventory import problem_with, take_inventory


def devices(
    context: typer.Context, as_json: Annotated[bool, typer.Option("--json", help="Prints JSON.")] = False
) -> None:
    """Lists the devices, tries a kernel on each, and says how to mend one that fails."""
    inventory = take_inventory(context.obj)
    problems, listed = list(inventory.problems), []
    cards = [(f"{kind}:{n}", card) for kind in ("gpu", "accel") for n, card in enumerate(inventory.of_kind(kind))]
    for label, device in [*cards, *([("cpu", inventory.cpu)] if inventory.cpu else [])]:
        if problem := problem_with(context.obj, device):
            advice = cpu_driver_advice() if device.is_cpu else "Reinstall or update its driver."
            problems.append(f"{label} ({device.driver}) cannot run a kernel: {problem}\n{advice}")
        entry = _entry(device, works=not problem)
        cores = [{"id": f"cpu:{n}", **entry, "units": 1, "core": core} for n, core in enumerate(inventory.cores)]
        listed += cores if device.is_cpu else [{"id": label, **entry}]
    _add_holders(listed, inventory)
    if as_json:
        print(json.dumps({"version": 1, "devices": listed, "problems": problems}, indent=2))
    else:
        _show(listed, problems)
    raise typer.Exit(int(not any(entry["works"] for entry in listed)))


def _add_holders(listed: list[dict[str, Any]], inventory: Inventory) -> None:
    from runner.execution.allotment import lock_names
    from runner.execution.locks import Locks, described

    holders = {}
    with suppress(OSError), closing(Locks()) as locks:
        holders = {str(unit): pid for unit, name in lock_names(inventory).items() if (pid := locks.holder(name))}
    for entry in listed:
        entry["in_use_by"] = described(holders[entry["id"]]) if entry["id"] in holders else None


def _entry(device: DeviceInfo, works: bool) -> dict[str, Any]:
    facts = {name: getattr(device, name) for name in ("kind", "name", "driver", "units", "memory")}
    return facts | {"works": works}


def _show(listed: list[dict[str, Any]], problems: list[str]) -> None:
    from runner.report import terminal
    from runner.report.text import printable

    out, rows = terminal.console(), terminal.table("device", "name", "hardware", "memory", "driver", "state")
    for entry in listed:
        hardware = f"core {entry['core']}" if "core" in entry else f"{entry['units']} units"
        state = (
            f"in use by {printable(entry['in_use_by'])}"
            if entry["in_use_by"]
            else "works"
            if entry["works"]
            else "fails"
        )
        rows.add_row(entry["id"], entry["name"], hardware, in_units(entry["memory"]), entry["driver"], state)
    if listed:
        out.print(rows)
    else:
        terminal.say(out, "No OpenCL device was found.")
    for problem in problems:
        terminal.say(out, f"\n{problem}")
