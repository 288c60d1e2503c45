"""Asks a child about the devices, since a driver can abort the process that loads it."""

import os
from contextlib import suppress
from pathlib import Path

from runner.compute.device import DeviceInfo, Inventory
from runner.errors import JobError, RunnerError
from runner.process.launcher import Launcher
from runner.supervisor.watcher import ask
from runner.version import __version__


def take_inventory(launcher: Launcher, try_all: bool = False) -> Inventory:
    """Returns the devices, less those that were tried and failed.

    Unless told to `try_all`, it tries only cards under an unknown driver, and each only until it has passed once.
    """
    try:
        inventory: Inventory = ask(launcher, "runner.executor.queries:list_devices")
    except RunnerError as error:
        raise JobError(f"an OpenCL driver failed while listing its devices: {error}") from None
    for device in filter(None, (*inventory.cards, inventory.cpu)):
        marker = None if device.is_cpu or device.is_known_driver else _marker_of(device)
        if try_all or (marker and not os.path.exists(marker)):
            if problem := _problem_with(launcher, device):
                inventory = inventory.with_unusable(device, problem)
            if marker:
                _record(marker, has_passed=not problem)
    return inventory


def _problem_with(launcher: Launcher, device: DeviceInfo) -> str:
    """Returns why the device cannot run the built-in kernels, or nothing if it can."""
    try:
        ask(launcher, "runner.executor.queries:try_kernels", device)
    except RunnerError as error:
        return str(error)
    return ""


def _marker_of(device: DeviceInfo) -> Path:
    """Returns the empty file whose presence says that this model of device has passed with this driver."""
    import platformdirs
    import xxhash

    key = repr((device.name, device.driver, __version__)).encode()
    return platformdirs.user_cache_path("runner") / "working-devices" / xxhash.xxh3_128_hexdigest(key)


def _record(marker: Path, has_passed: bool) -> None:
    with suppress(OSError):  # Without a cache, the device is tried each time.
        if has_passed:
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
        else:
            marker.unlink(missing_ok=True)
