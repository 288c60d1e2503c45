"""Asks a child about the devices, since a driver can abort the process that loads it."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from runner.compute.device import DeviceInfo, Inventory
from runner.errors import JobError, RunnerError
from runner.process.launcher import Launcher
from runner.process.parent import Parent
from runner.version import __version__

_PATIENCE_SECONDS = 120


def take_inventory(launcher: Launcher, try_all: bool = False) -> Inventory:
    """Returns the devices, less those that were tried and failed.

    Unless told to `try_all`, it tries only cards under an unknown driver, and each only until it has passed once.
    """
    inventory = ask(launcher, _list_devices)
    if not isinstance(inventory, Inventory):
        raise JobError(f"an OpenCL driver failed while listing its devices: {inventory}")
    for device in filter(None, (*inventory.cards, inventory.cpu)):
        receipt = None if device.is_cpu or device.is_known_driver else _receipt_of(device)
        if try_all or (receipt and not os.path.exists(receipt)):
            if problem := ask(launcher, _try_device, device):
                inventory = inventory.with_unusable(device, problem)
            if receipt:
                _record(receipt, has_passed=not problem)
    return inventory


def ask(launcher: Launcher, function: Callable[..., None], *args: Any, seconds: float = _PATIENCE_SECONDS) -> Any:
    """What `function` sends from a process of its own, or else why it sent nothing."""
    child = launcher.spawn(function, *args)
    answer = child.receive() if child.connection.poll(seconds) else f"no answer in {seconds} s"
    death, _ = child.end()
    return death if answer is None else answer


def _receipt_of(device: DeviceInfo) -> Path:
    """Returns the empty file whose presence says that this model of device has passed with this driver."""
    import platformdirs
    import xxhash

    key = repr((device.name, device.driver, __version__)).encode()
    return platformdirs.user_cache_path("runner") / "working-devices" / xxhash.xxh3_128_hexdigest(key)


def _record(receipt: Path, has_passed: bool) -> None:
    with suppress(OSError):  # Without a cache, the device is tried each time.
        if has_passed:
            receipt.parent.mkdir(parents=True, exist_ok=True)
            receipt.touch()
        else:
            receipt.unlink(missing_ok=True)


def _list_devices(parent: Parent) -> None:
    from runner.compute import probe

    parent.send(probe.take_inventory())


def _try_device(parent: Parent, device: DeviceInfo) -> None:
    from runner.executor.device_trial import try_device

    try:
        try_device(device)
        parent.send("")
    except RunnerError as error:
        parent.send(str(error))
