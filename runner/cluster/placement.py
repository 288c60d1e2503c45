"""Finds the nodes that have the devices for some work, and those that have room for it now."""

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
    """A node, and the devices that some executors would get on it."""

    node: Node
    assignments: list[DeviceAssignment]  # One for each executor.

    @property
    def device_ids(self) -> set[DeviceId]:
        return {device for assignment in self.assignments for device in assignment.device_ids}


class BusyDevices:
    """The devices that running work uses. Workers on one machine have their own cores, but may see the same GPUs."""

    def __init__(self) -> None:
        self._keys: set[object] = set()

    def add(self, node: Node, devices: Iterable[DeviceId]) -> None:
        self._keys.update(map(_device_keys(node).get, devices))

    def on(self, node: Node) -> set[DeviceId]:
        return {device for device, key in _device_keys(node).items() if key in self._keys}


@lru_cache(1024)
def _device_keys(node: Node) -> dict[DeviceId, tuple[str, str]]:
    """Returns a key for each of the node's devices. Nodes that share a device have the same key for it."""
    names = lock_names(node.machine.inventory)
    return {
        device: (node.address if device.kind == "cpu" else node.machine.host, name) for device, name in names.items()
    }


def inventory_for(job: Job, nodes: Sequence[Node], limit: Sequence[DeviceName]) -> Inventory:
    """Returns the inventory of the largest node that has the job's devices. Raises JobError if none has them."""
    problems = []
    for node in sorted(nodes, key=_largest_first):
        try:
            assign_devices(device_requests(job.executors), node.machine.inventory, limit)
            return node.machine.inventory
        except JobError as problem:
            problems.append(JobError(f"no node can run this; on {node}, {problem.message}", problem.place))
    raise problems[0]


def possible_placements(
    executors: Sequence[ExecutorConfig], nodes: Sequence[Node], limit: Sequence[DeviceName], busy: BusyDevices
) -> Iterator[Placement]:
    """Yields a placement for each node that has the executors' devices. `auto` avoids busy devices where it can."""
    for node in nodes:
        with suppress(JobError):
            yield Placement(
                node, assign_devices(device_requests(executors), node.machine.inventory, limit, busy.on(node))
            )


def nodes_with_room(cluster: Cluster) -> list[Node]:
    """Returns the nodes that have a free thread, with the least loaded first, and then the largest."""
    loads = {node: cluster.load(node) for node in cluster.nodes}
    free = (node for node, (tasks, threads) in loads.items() if tasks < threads)
    return sorted(free, key=lambda node: (loads[node][0], _largest_first(node)))


def _largest_first(node: Node) -> tuple[int, int]:
    """Returns a sort key that puts nodes with more GPUs first, and then those with more cores."""
    return -len(node.machine.inventory.cards), -len(node.machine.inventory.cores)
