"""Gives each executor of a job its share of the machine."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from runner.compute.device import DeviceInfo, Inventory
from runner.errors import JobError, Place, counted
from runner.job.device_names import DeviceName
from runner.job.model import ExecutorConfig


class DeviceId(NamedTuple):
    """One core or one card."""

    kind: str
    number: int

    def __str__(self) -> str:
        return f"{self.kind}:{self.number}"


@dataclass(frozen=True)
class DeviceAssignment:
    device_ids: tuple[DeviceId, ...]
    devices: tuple[DeviceInfo, ...]  # Its cores are one device together.
    cores: tuple[int, ...]  # The OS numbers of those that its process runs on.

    @property
    def labels(self) -> list[str]:
        return list(map(str, self.device_ids))

    @property
    def models(self) -> list[str]:
        """What decides how its results are rounded."""
        return sorted({f"{device.name} ({device.driver})" for device in self.devices})

    @property
    def kernel_threads(self) -> int:
        return max((device.units for device in self.devices if device.is_cpu), default=1)


def assign_devices(
    requests: Sequence[tuple[str, Sequence[DeviceName], Place]],
    inventory: Inventory,
    limit: Sequence[DeviceName],
    busy: Collection[DeviceId] = (),
) -> list[DeviceAssignment]:
    """For each executor's name, devices and their place. Only those left to `auto` can end up sharing a unit.

    They keep off the `busy` units of a kind, unless those are all of it: a GPU is worth waiting for.
    """
    owners: dict[DeviceId, str] = {}
    shares = [_units(devices, inventory, place) for _, devices, place in requests]
    for (name, _, place), units in zip(requests, shares, strict=True):
        for unit in units:
            if owners.setdefault(unit, name) != name:
                raise JobError(
                    f"{unit} is taken by both '{owners[unit]}' and '{name}'; a job's executors share no device", place
                )
    allowed = _units(limit, inventory, Place("--devices")) or [*_all("gpu", inventory), *_all("cpu", inventory)]
    automatic = [at for at, units in enumerate(shares) if not units]
    if automatic and not allowed:
        lack = f"no {'working ' if inventory.unusable else ''}OpenCL device was found."
        raise JobError(" ".join([lack, *inventory.problems]), requests[automatic[0]][2])
    if automatic:
        parts = _shared_out(_freest([unit for unit in allowed if unit not in owners] or allowed, busy), len(automatic))
        for turn, at in enumerate(automatic):
            shares[at] = parts[turn % len(parts)]
    cores = [DeviceId("cpu", number) for number in range(len(inventory.cores))]
    idle = [core for core in cores if not any(core in units for units in shares)]
    spare = _freest(idle or [core for core in cores if core not in owners] or cores, busy)
    in_use = len({unit for units in shares for unit in units if unit.kind == "cpu"})
    return [_assignment(units, spare, inventory, _kernel_threads(units, in_use, inventory.quota)) for units in shares]


def moved(share: DeviceAssignment, source: Inventory, target: Inventory) -> DeviceAssignment:
    """The same on a machine of the same hardware."""
    spare = [DeviceId("cpu", source.cores.index(core)) for core in share.cores]
    return _assignment(
        list(share.device_ids), spare, target, min(share.kernel_threads, target.quota or share.kernel_threads)
    )


def device_requests(executors: Sequence[ExecutorConfig]) -> list[tuple[str, Sequence[DeviceName], Place]]:
    return [(executor.name, executor.keys.devices, executor.keys.place("devices")) for executor in executors]


def lock_names(inventory: Inventory) -> dict[DeviceId, str]:
    """By the system's number for a core and a card's UUID, which are the same for every process."""
    names = {DeviceId("cpu", number): f"core {core}" for number, core in enumerate(inventory.cores)}
    for kind in ("gpu", "accel"):
        # Of a name, a bus address and a UUID, the surest sorts last.
        names |= {
            DeviceId(kind, at): max(card.identity, default=card.name) for at, card in enumerate(inventory.of_kind(kind))
        }
    return names


def _freest(units: list[DeviceId], busy: Collection[DeviceId]) -> list[DeviceId]:
    kinds_with_room = {unit.kind for unit in units if unit not in busy}
    return [unit for unit in units if unit not in busy or unit.kind not in kinds_with_room]


def _all(kind: str, inventory: Inventory) -> list[DeviceId]:
    count = len(inventory.of_kind(kind)) if kind != "cpu" else len(inventory.cores) if inventory.cpu else 0
    return [DeviceId(kind, number) for number in range(count)]


def _units(names: Sequence[DeviceName], inventory: Inventory, place: Place) -> list[DeviceId]:
    units: list[DeviceId] = []
    for name in names:
        present = _all(name.kind, inventory)
        if not present or (name.numbers and name.numbers[-1] >= len(present)):
            wanted = f"{name.kind}:{name.numbers[-1]}" if name.numbers else name.kind
            noun = "core" if name.kind == "cpu" else name.kind
            found = f"this process has {counted(len(present), noun)}, numbered from 0"
            is_unusable = any(device.kind == name.kind for device in inventory.unusable)
            reason = (
                f"{found}{', and more that do not work' if is_unusable else ''}; see 'runner devices'"
                if present
                else " ".join(
                    [f"no such{' working' if is_unusable else ''} OpenCL device was found.", *inventory.problems]
                )
            )
            raise JobError(f"there is no {wanted}: {reason}", place)
        units += [present[number] for number in name.numbers] if name.numbers else present
    return list(dict.fromkeys(units))


def _shared_out(free: list[DeviceId], takers: int) -> list[list[DeviceId]]:
    cards = _split([unit for unit in free if unit.kind != "cpu"], takers)
    return cards + _split([unit for unit in free if unit.kind == "cpu"], takers - len(cards))


def _split(units: list[DeviceId], takers: int) -> list[list[DeviceId]]:
    parts = min(takers, len(units))
    edges = [-(-len(units) * part // parts) for part in range(parts + 1)] if parts else []
    return [units[start:end] for start, end in itertools.pairwise(edges)]


def _kernel_threads(units: list[DeviceId], in_use: int, quota: int | None) -> int:
    """One for each of an executor's cores, unless the cores `in_use` by its job have a smaller quota to share."""
    own = sum(unit.kind == "cpu" for unit in units)
    return -(-own * quota // in_use) if quota and quota < in_use else own


def _assignment(
    units: list[DeviceId], spare: list[DeviceId], inventory: Inventory, kernel_threads: int
) -> DeviceAssignment:
    own = [unit for unit in units if unit.kind == "cpu"]
    devices = [inventory.of_kind(unit.kind)[unit.number] for unit in units if unit.kind != "cpu"]
    if own and inventory.cpu:
        devices.append(replace(inventory.cpu, units=kernel_threads))
    return DeviceAssignment(tuple(units), tuple(devices), tuple(inventory.cores[unit.number] for unit in own or spare))
