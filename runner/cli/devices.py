import json
from contextlib import closing, suppress
from typing import Annotated, Any

import typer

from runner.compute.device import DeviceInfo, Inventory
from runner.errors import counted, in_units


def devices(
    context: typer.Context, as_json: Annotated[bool, typer.Option("--json", help="Prints the list as JSON.")] = False
) -> None:
    """Lists the devices, tests built-in kernels on each, and says how to fix one that fails."""
    from runner.supervisor.inventory import take_inventory

    inventory = take_inventory(context.obj, try_all=True)
    problems, listed = list(inventory.problems), []
    # Devices that fail come last, so that the others have the numbers by which jobs name them.
    found = list(filter(None, (*inventory.cards, inventory.cpu, *inventory.unusable)))
    for kind in ("gpu", "accel", "cpu"):
        for number, device in enumerate(each for each in found if each.kind == kind):
            entry = _entry(device, works=device not in inventory.unusable)
            cores = [{"id": f"cpu:{n}", **entry, "units": 1, "core": core} for n, core in enumerate(inventory.cores)]
            listed += cores if device.is_cpu else [{"id": f"{kind}:{number}", **entry}]
    _add_holders(listed, inventory)
    if as_json:
        print(json.dumps({"version": 1, "devices": listed, "problems": problems}, indent=2))
    else:
        _show(listed, [*problems, *_quota_note(inventory)])
    raise typer.Exit(int(not any(entry["works"] for entry in listed)))


def _quota_note(inventory: Inventory) -> list[str]:
    if not inventory.quota or inventory.quota >= len(inventory.cores):
        return []
    return [f"A CPU quota limits this process to the time of {counted(inventory.quota, 'core')}."]


def _add_holders(listed: list[dict[str, Any]], inventory: Inventory) -> None:
    from runner.supervisor.locks import Locks, describe_process
    from runner.task.devices import lock_names

    holders = {}
    with suppress(OSError), closing(Locks()) as locks:
        holders = {
            str(device_id): pid for device_id, name in lock_names(inventory).items() if (pid := locks.holder(name))
        }
    for entry in listed:
        entry["in_use_by"] = describe_process(holders[entry["id"]]) if entry["id"] in holders else None


def _entry(device: DeviceInfo, works: bool) -> dict[str, Any]:
    facts = {name: getattr(device, name) for name in ("kind", "name", "driver", "units", "memory")}
    return facts | {"works": works}


def _show(listed: list[dict[str, Any]], problems: list[str]) -> None:
    from runner.report import terminal
    from runner.report.text import printable

    out, rows = terminal.console(), terminal.table("device", "name", "hardware", "memory", "driver", "state")
    for entry in listed:
        hardware = f"core {entry['core']}" if "core" in entry else f"{entry['units']} units"
        holder = entry["in_use_by"] and f"in use by {printable(entry['in_use_by'])}"
        state = (holder or "works") if entry["works"] else "fails"
        rows.add_row(entry["id"], entry["name"], hardware, in_units(entry["memory"]), entry["driver"], state)
    if listed:
        out.print(rows)
    else:
        terminal.say(out, "No OpenCL device was found.")
    for problem in problems:
        terminal.say(out, f"\n{problem}")
