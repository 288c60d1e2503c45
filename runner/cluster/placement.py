"""Which nodes have the devices for some work, and which of them has room for it now."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from runner.cluster.connection import Cluster
from runner.cluster.nodes import Node
from runner.compute.device import Inventory
from runner.errors import JobError
from runner.job.device_names import DeviceName
from runner.job.model import ExecutorConfig, Job
from runner.task.devices import DeviceAssignment, DeviceId, assign_devices, device_requests, lock_names


class Placement(NamedTuple):
    node: Node
    shares: list[DeviceAssignment]  # One for each executor.

    @property
    def device_ids(self) -> set[DeviceId]:
        return {unit for share in self.shares for unit in share.device_ids}


class Occupancy:
    """The devices that work has been given. Workers of one machine have their own cores, but may see the same cards."""

    def __init__(self) -> None:
        self._held: set[object] = set()

    def add(self, node: Node, units: Iterable[DeviceId]) -> None:
        self._held.update(map(_device_keys(node).get, units))

    def of(self, node: Node) -> set[DeviceId]:
        return {unit for unit, key in _device_keys(node).items() if key in self._held}


@lru_cache(1024)
def _device_keys(node: Node) -> dict[DeviceId, tuple[str, str]]:
    names = lock_names(node.machine.inventory)
    return {unit: (node.address if unit.kind == "cpu" else node.machine.host, name) for unit, name in names.items()}


def inventory_for(job: Job, nodes: Sequence[Node], limit: Sequence[DeviceName]) -> Inventory:
    """That of the best node to check the job against. Raises JobError if none has its devices."""
    problems = []
    for node in sorted(nodes, key=_weakness):
        try:
            assign_devices(device_requests(job.executors), node.machine.inventory, limit)
            return node.machine.inventory
        except JobError as problem:
            problems.append(JobError(f"no node can run this; on {node}, {problem.message}", problem.place))
    raise problems[0]


def possible(
    executors: Sequence[ExecutorConfig], nodes: Sequence[Node], limit: Sequence[DeviceName], busy: Occupancy
) -> Iterator[Placement]:
    for node in nodes:
        with suppress(JobError):
            yield Placement(
                node, assign_devices(device_requests(executors), node.machine.inventory, limit, busy.of(node))
            )


def nodes_with_room(cluster: Cluster) -> list[Node]:
    """The best first."""
    loads = {node: cluster.load(node) for node in cluster.nodes}
    free = (node for node, (tasks, threads) in loads.items() if tasks < threads)
    return sorted(free, key=lambda node: (loads[node][0], _weakness(node)))


def _weakness(node: Node) -> tuple[int, int]:
    return -len(node.machine.inventory.cards), -len(node.machine.inventory.cores)
