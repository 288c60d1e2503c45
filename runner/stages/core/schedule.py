"""Cuts a pipeline's graph into sections, and decides which values cross between the host and the device."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from runner.stages.core.base import DeviceStage
from runner.stages.core.regions import RegionStage
from runner.stages.core.values import SOURCE
from runner.stages.core.wiring import StageNode
from runner.stages.delay import DELAYED, Delay


@dataclass
class Section:
    """One visit of a batch to its device, and the host's work after that. Each list holds the numbers of values.

    A chain with at most a last stage on the host is a single section.
    """

    uploads: list[int] = field(default_factory=list)
    on_device: list[int] = field(default_factory=list)
    downloads: list[int] = field(default_factory=list)
    # The host's steps, in order. A recursive delay, whose value a later stage makes, has a second step that saves that
    # value for the next frame. That step has the delay's number, negated.
    on_host: list[int] = field(default_factory=list)
    # The stored values that later sections read, by where they are valid. Their rows move up when frames are dropped.
    kept_on_host: set[int] = field(default_factory=set)
    kept_on_device: set[int] = field(default_factory=set)


@dataclass
class Schedule:
    sections: list[Section]
    # For each delay's step, by its number in `on_host`: the values that it must read or write in the device's memory.
    device_side: dict[int, set[int]]


def is_recursive(number: int, node: StageNode) -> bool:
    """Whether the node is a delay of a value that a later node makes."""
    return isinstance(node.stage, Delay) and node.others[DELAYED] >= number


def schedule(
    nodes: Mapping[int, StageNode], stored: Collection[int], wanted: Collection[int], is_inner: bool
) -> Schedule:
    """Keeps the stages in their listed order, so that none runs for a frame that an earlier one drops.

    A value crosses at most once, and only when the other side first needs it.
    """
    scheduler = _Scheduler(nodes, stored, is_inner)
    for number, node in nodes.items():
        scheduler.add(number, node)
    scheduler.finish(wanted)
    return Schedule(scheduler.sections, scheduler.device_side)


class _Scheduler:
    def __init__(self, nodes: Mapping[int, StageNode], stored: Collection[int], is_inner: bool) -> None:
        self.sections, self.device_side = [Section()], dict[int, set[int]]()
        self._nodes, self._stored = nodes, stored
        # For each value that is valid on a side: the section from which on it is. A region is cut on the device.
        self._on_host, self._on_device = ({}, {SOURCE: 0}) if is_inner else ({SOURCE: 0}, {})
        self._last_read: dict[int, int] = {}  # The last section that reads each value.
        self._unstored_delays: list[int] = []

    def add(self, number: int, node: StageNode) -> None:
        if isinstance(node.stage, DeviceStage):
            if self.sections[-1].on_host:
                self.sections.append(Section())
            self._bring(node.inputs, to_device=True)
            self.sections[-1].on_device.append(number)
            self._on_device[number] = len(self.sections) - 1
            return
        self._store_delayed_values(before=number)
        is_on_device = False
        if isinstance(node.stage, Delay):
            is_on_device = number in self._stored and self._is_read_on_device(number)
            if is_recursive(number, node):
                self._unstored_delays.append(number)
            else:
                self._bring([node.others[DELAYED]], is_on_device)
            self._read(node.given)
            self.device_side[number] = self._on_device.keys() | {number} if is_on_device else self._only_on_device()
        elif isinstance(node.stage, RegionStage):
            self._bring([node.given], to_device=True)
            self._bring(node.others.values(), to_device=False)
            # Its regions are submitted as the section before ends, so its own section must have no kernels.
            self.sections.append(Section())
            for value in node.inputs:
                self._read(value)
        else:
            self._bring(node.inputs, to_device=False)
        self.sections[-1].on_host.append(number)
        (self._on_device if is_on_device else self._on_host)[number] = len(self.sections) - 1

    def finish(self, wanted: Collection[int]) -> None:
        self._store_delayed_values(before=len(self._nodes) + 1)
        self._bring(wanted, to_device=False)
        for at, section in enumerate(self.sections):
            for valid, kept in ((self._on_host, section.kept_on_host), (self._on_device, section.kept_on_device)):
                live = (value for value, since in valid.items() if since <= at < self._last_read.get(value, 0))
                kept.update(value for value in live if value in self._stored)

    def _store_delayed_values(self, before: int) -> None:
        """Has each recursive delay store its value at the first turn of the host after that is made."""
        for number in [each for each in self._unstored_delays if self._nodes[each].others[DELAYED] < before]:
            self._unstored_delays.remove(number)
            self._read(self._nodes[number].others[DELAYED])
            self.device_side[-number] = self._only_on_device()
            self.sections[-1].on_host.append(-number)

    def _bring(self, values: Collection[int], to_device: bool) -> None:
        """Adds the uploads or the downloads of those of the values that are not on that side yet."""
        valid = self._on_device if to_device else self._on_host
        missing = [value for value in dict.fromkeys(values) if value not in valid]
        section = self.sections[-1]
        # A section's transfers come before its host steps, so a value that those make crosses in the next section.
        if any(value in section.on_host for value in missing):
            self.sections.append(section := Section())
        (section.uploads if to_device else section.downloads).extend(missing)
        valid.update(dict.fromkeys(missing, len(self.sections) - 1))
        for value in values:
            self._read(value)

    def _read(self, value: int) -> None:
        self._last_read[value] = len(self.sections) - 1

    def _only_on_device(self) -> set[int]:
        return self._on_device.keys() - self._on_host.keys()

    def _is_read_on_device(self, value: int) -> bool:
        return any(
            value in node.inputs and isinstance(node.stage, DeviceStage | RegionStage) for node in self._nodes.values()
        )
