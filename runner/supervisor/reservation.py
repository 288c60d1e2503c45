"""The one place that takes locks on devices and output paths, for `run`, `sweep`, `serve` and clusters."""

import time
from collections.abc import Callable, Collection
from typing import NamedTuple, Self

from runner.compute.device import Inventory
from runner.errors import shown
from runner.report.text import device_list
from runner.supervisor.child import POLL_SECONDS
from runner.supervisor.locks import describe_process, opened_locks
from runner.task.devices import DeviceId, lock_names


class Resources(NamedTuple):
    """Devices and real paths that some work needs to itself."""

    devices: Collection[DeviceId] = ()
    paths: Collection[str] = ()


class Reservation:
    """Locks that are held until they are released or the `with` block ends.

    It has a descriptor of its own, so it also excludes other Reservations in this process.
    """

    def __init__(self, inventory: Inventory | None = None) -> None:
        """Without an `inventory`, only paths are locked. Raises JobError if the lock file cannot be opened."""
        self._locks = opened_locks()
        self._device_names = lock_names(inventory) if inventory else {}
        self._held: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.keep_only(Resources())
        self._locks.close()

    @property
    def descriptor(self) -> int:
        """A child that inherits this keeps the locks until it has exited, should its parent be killed."""
        return self._locks.descriptor

    def busy_devices(self) -> set[DeviceId]:
        """Returns the devices that others have reserved."""
        return {device for device, name in self._device_names.items() if self._locks.holder(name)}

    def take(self, wanted: Resources) -> bool:
        """Takes all of the resources or none, without waiting. Returns whether it took them."""
        names = self._names(wanted) - self._held
        if has_taken := self._locks.take(names):
            self._held |= names
        return has_taken

    def wait_for(
        self, choose: Callable[[], Resources], is_stopped: Callable[[], object], say: Callable[[str], None]
    ) -> bool:
        """Tries to take what `choose` returns until that works or `is_stopped`. Returns whether it worked.

        It chooses again for each try, so that `auto` gets whatever comes free. `say` is told who holds the rest.
        """
        said = ""
        while not is_stopped():
            if self.take(wanted := choose()):
                return True
            if (holders := self.holders_of(wanted)) and holders != said:
                say(said := holders)
            time.sleep(POLL_SECONDS)
        return False

    def release(self, resources: Resources) -> None:
        self._release(self._held & self._names(resources))

    def keep_only(self, resources: Resources) -> None:
        self._release(self._held - self._names(resources))

    def holders_of(self, resources: Resources) -> str:
        """Describes those of the resources that others hold, and by whom. The text is empty if there are none."""
        by_holder: dict[int, list[str]] = {}
        for device in sorted(self._device_names.keys() & set(resources.devices)):
            if pid := self._locks.holder(self._device_names[device]):
                by_holder.setdefault(pid, []).append(str(device))
        held = [(device_list(labels), pid) for pid, labels in by_holder.items()]
        held += [(shown(path), pid) for path in resources.paths if (pid := self._locks.holder(path))]
        return "; ".join(f"{name}, in use by {describe_process(pid)}" for name, pid in held)

    def _names(self, resources: Resources) -> set[str]:
        devices = (self._device_names[device] for device in resources.devices if self._device_names)
        return {*devices, *resources.paths}

    def _release(self, names: set[str]) -> None:
        self._locks.release(names)
        self._held -= names
