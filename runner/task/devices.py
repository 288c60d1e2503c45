"""Assigns the machine's cores and cards to the executors of a job."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from runner.compute.device import DeviceInfo, Inventory
from runner.errors import JobError, Place, counted
from runner.job.device_names import DeviceName
from runner.job.model import ExecutorConfig
from runner.rounding import ceil_div


class DeviceId(NamedTuple):
    """One core or one card."""

    kind: str
    number: int

    def __str__(self) -> str:
        return f"{self.kind}:{self.number}"


@dataclass(frozen=True)
class DeviceAssignment:
    """The devices of one executor, and the cores that its process runs on."""

    device_ids: tuple[DeviceId, ...]
    devices: tuple[DeviceInfo, ...]  # Its OpenCL devices. All its cores together are one of these.
    cores: tuple[int, ...]  # As the operating system numbers them.

    @property
    def labels(self) -> list[str]:
        return list(map(str, self.device_ids))

    @property
    def models(self) -> list[str]:
        """The names and drivers of its devices, which decide how results are rounded."""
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
    """Returns an assignment for each request, which is an executor's name, its `devices` and their place in the job.

    Only executors left to `auto` can end up sharing a device. They avoid the `busy` devices of a kind unless all of
    that kind are busy, since a GPU is worth waiting for.
    """
    owners: dict[DeviceId, str] = {}
    chosen = [_ids_of(devices, inventory, place) for _, devices, place in requests]
    for (name, _, place), ids in zip(requests, chosen, strict=True):
        for device in ids:
            if owners.setdefault(device, name) != name:
                raise JobError(
                    f"{device} is taken by both '{owners[device]}' and '{name}'; a job's executors share no device",
                    place,
                )
    allowed = _ids_of(limit, inventory, Place("--devices")) or [*_all("gpu", inventory), *_all("cpu", inventory)]
    automatic = [at for at, ids in enumerate(chosen) if not ids]
    if automatic and not allowed:
        lack = f"no {'working ' if inventory.unusable else ''}OpenCL device was found."
        raise JobError(" ".join([lack, *inventory.problems]), requests[automatic[0]][2])
    if automatic:
        parts = _divide(
            _prefer_free([device for device in allowed if device not in owners] or allowed, busy), len(automatic)
        )
        for turn, at in enumerate(automatic):
            chosen[at] = parts[turn % len(parts)]
    cores = [DeviceId("cpu", number) for number in range(len(inventory.cores))]
    idle = [core for core in cores if not any(core in ids for ids in chosen)]
    spare = _prefer_free(idle or [core for core in cores if core not in owners] or cores, busy)
    in_use = len({device for ids in chosen for device in ids if device.kind == "cpu"})
    return [_assignment(ids, spare, inventory, _kernel_threads(ids, in_use, inventory.quota)) for ids in chosen]


def share_devices(
    alone: Sequence[DeviceAssignment], inventory: Inventory, busy: Collection[DeviceId], cases: int, running: int
) -> tuple[Inventory, list[DeviceName]] | None:
    """Returns the inventory and the limit with which `assign_devices` gives one case its share of the free devices.

    `alone` is what the case's `auto` executors would get with the machine to themselves. They keep to those kinds of
    device, so that no result depends on what else is running. `cases` could start now, counting this one, and
    `running` have started. Returns None if the case should wait for one of those.
    """
    free: dict[str, list[DeviceId]] = {}
    least = Counter(each.device_ids[0].kind for each in alone)
    pool = sorted({device for each in alone for device in each.device_ids})
    for kind in {device.kind for device in pool}:
        of_kind = [device for device in pool if device.kind == kind]
        free[kind], least[kind] = [each for each in of_kind if each not in busy], min(least[kind], len(of_kind))
        if running and len(free[kind]) < max(least[kind], 1):
            return None
        free[kind] = free[kind] or of_kind
    room = min([cases, *(len(free[kind]) // count for kind, count in least.items() if count)])
    if inventory.quota and least["cpu"]:
        room = min(room, inventory.quota // least["cpu"] - running)
        if running and room < 1:
            return None
        inventory = replace(inventory, quota=max(inventory.quota // (running + max(room, 1)), 1))
    return inventory, names_of(device for ids in free.values() for device in _split(ids, max(room, 1))[0])


def part_of_machine(inventory: Inventory, kind: str, part: int, parts: int) -> tuple[Inventory, list[DeviceName]]:
    """Returns the inventory and the limit that give `auto` one of several even parts of the devices of a kind."""
    shares = _split(_all(kind, inventory), parts)
    quota = inventory.quota and max(inventory.quota // parts, 1)
    return replace(inventory, quota=quota), names_of(shares[part % len(shares)])


def names_of(devices: Iterable[DeviceId]) -> list[DeviceName]:
    return [DeviceName(device.kind, range(device.number, device.number + 1)) for device in sorted(devices)]


def moved_to_node(assignment: DeviceAssignment, source: Inventory, target: Inventory) -> DeviceAssignment:
    """Returns the same assignment for another machine with the same hardware, whose cores may have other numbers."""
    spare = [DeviceId("cpu", source.cores.index(core)) for core in assignment.cores]
    return _assignment(
        list(assignment.device_ids),
        spare,
        target,
        min(assignment.kernel_threads, target.quota or assignment.kernel_threads),
    )


def device_requests(executors: Sequence[ExecutorConfig]) -> list[tuple[str, Sequence[DeviceName], Place]]:
    return [(executor.name, executor.keys.devices, executor.keys.place("devices")) for executor in executors]


def lock_names(inventory: Inventory) -> dict[DeviceId, str]:
    """Returns each device's lock name: a core's system number or a card's UUID, alike for every process."""
    names = {DeviceId("cpu", number): f"core {core}" for number, core in enumerate(inventory.cores)}
    for kind in ("gpu", "accel"):
        # A UUID sorts after a bus address, and that after a name, so this takes the most reliable.
        names |= {
            DeviceId(kind, at): max(card.identity, default=card.name) for at, card in enumerate(inventory.of_kind(kind))
        }
    return names


def _prefer_free(ids: list[DeviceId], busy: Collection[DeviceId]) -> list[DeviceId]:
    kinds_with_room = {device.kind for device in ids if device not in busy}
    return [device for device in ids if device not in busy or device.kind not in kinds_with_room]


def _all(kind: str, inventory: Inventory) -> list[DeviceId]:
    cores = inventory.cores if inventory.cpu else ()
    count = len(cores if kind == "cpu" else inventory.of_kind(kind))
    return [DeviceId(kind, number) for number in range(count)]


def _ids_of(names: Sequence[DeviceName], inventory: Inventory, place: Place) -> list[DeviceId]:
    ids: list[DeviceId] = []
    for name in names:
        present = _all(name.kind, inventory)
        if not present or (name.numbers and name.numbers[-1] >= len(present)):
            wanted = f"{name.kind}:{name.numbers[-1]}" if name.numbers else name.kind
            raise JobError(f"there is no {wanted}: {_why_missing(name.kind, inventory)}", place)
        ids += [present[number] for number in name.numbers] if name.numbers else present
    return list(dict.fromkeys(ids))


def _why_missing(kind: str, inventory: Inventory) -> str:
    """Says what the machine has of a kind, for a job that names a device that it lacks."""
    has_unusable = any(device.kind == kind for device in inventory.unusable)
    if not (present := _all(kind, inventory)):
        return " ".join([f"no such{' working' if has_unusable else ''} OpenCL device was found.", *inventory.problems])
    found = counted(len(present), "core" if kind == "cpu" else kind)
    others = ", and more that do not work" if has_unusable else ""
    return f"this process has {found}, numbered from 0{others}; see 'runner devices'"


def _divide(free: list[DeviceId], executors: int) -> list[list[DeviceId]]:
    """Divides the cards among the executors, and the cores among those that get no card."""
    cards = _split([device for device in free if device.kind != "cpu"], executors)
    return cards + _split([device for device in free if device.kind == "cpu"], executors - len(cards))


def _split(ids: list[DeviceId], executors: int) -> list[list[DeviceId]]:
    """Returns an even share for each executor, or fewer shares if there are too few devices."""
    parts = min(executors, len(ids))
    edges = [ceil_div(len(ids) * part, parts) for part in range(parts + 1)] if parts else []
    return [ids[start:end] for start, end in itertools.pairwise(edges)]


def _kernel_threads(ids: list[DeviceId], in_use: int, quota: int | None) -> int:
    """Returns an executor's kernel threads: one a core, or its share of a quota that is below the cores `in_use`."""
    own = sum(device.kind == "cpu" for device in ids)
    return ceil_div(own * quota, in_use) if quota and quota < in_use else own


def _assignment(
    ids: list[DeviceId], spare: list[DeviceId], inventory: Inventory, kernel_threads: int
) -> DeviceAssignment:
    own = [device for device in ids if device.kind == "cpu"]
    devices = [inventory.of_kind(device.kind)[device.number] for device in ids if device.kind != "cpu"]
    if own and inventory.cpu:
        devices.append(replace(inventory.cpu, units=kernel_threads))
    return DeviceAssignment(
        tuple(ids), tuple(devices), tuple(inventory.cores[device.number] for device in own or spare)
    )
