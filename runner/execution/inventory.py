"""Asks a child about the devices, since a driver can abort the process that loads it."""

from collections.abc import Callable
from typing import Any

from runner.compute.device import DeviceInfo, Inventory
from runner.errors import JobError, RunnerError
from runner.execution.launcher import Launcher
from runner.execution.link import Link

_PATIENCE_SECONDS = 120


def take_inventory(launcher: Launcher) -> Inventory:
    answer = ask(launcher, _list_devices)
    if not isinstance(answer, Inventory):
        raise JobError(f"an OpenCL driver failed while listing its devices: {answer}")
    return answer


def problem_with(launcher: Launcher, device: DeviceInfo) -> str:
    """Why the device cannot build and run a kernel, or nothing if it can."""
    return str(ask(launcher, _try_device, device))


def ask(launcher: Launcher, function: Callable[..., None], *args: Any, seconds: float = _PATIENCE_SECONDS) -> Any:
    """What `function` sends from a process of its own, or else why it sent nothing."""
    child = launcher.spawn(function, *args)
    answer = child.receive() if child.connection.poll(seconds) else f"no answer in {seconds} s"
    death, _ = child.end()
    return death if answer is None else answer


def _list_devices(link: Link) -> None:
    from runner.compute import probe

    link.send(probe.take_inventory())


def _try_device(link: Link, device: DeviceInfo) -> None:
    from runner.compute import probe

    try:
        probe.try_device(device)
        link.send("")
    except RunnerError as error:
        link.send(str(error))
