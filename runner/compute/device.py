"""Devices as plain data, usable where no driver is loaded."""

from dataclasses import dataclass, replace
from typing import Literal

from runner.compute.advice import card_driver_advice, cpu_driver_advice

DeviceKind = Literal["cpu", "gpu", "accel"]


@dataclass(frozen=True)
class DeviceInfo:
    kind: DeviceKind
    name: str
    driver: str
    address: tuple[int, int]  # The index of its platform, and its own index there.
    units: int
    memory: int
    max_buffer: int
    alignment: int  # In bytes, of the start of a part of a buffer.
    max_group: int
    identity: frozenset[str] = frozenset()  # Two listings that share an entry are one chip.
    avx512: bool = False  # With the byte permutes of Ice Lake and Zen 4.
    avx512f: bool = False  # With or without those.
    capability: tuple[int, int] = (0, 0)  # NVIDIA's compute capability, where the driver takes inline PTX.
    max_items: tuple[int, ...] = (1024, 1024, 1024)  # The work items of a group along each of its axes.
    local_memory: int = 32 << 10
    is_known_driver: bool = True  # Whether the built-in kernels were written for it, and are tested on it.

    @property
    def is_cpu(self) -> bool:
        return self.kind == "cpu"

    @property
    def uses_cpu_schedules(self) -> bool:
        """Whether it gets the kernels that need Clang's extensions and work on the host's memory in place.

        A CPU under any other driver is run like a GPU, with the portable schedules and with copies.
        """
        return self.is_cpu and self.is_known_driver

    def group_size(self, most: int, axis: int = 0) -> int:
        """Returns the largest power of two, up to `most`, that a work group may measure along an axis."""
        return power_of_two_within(min(most, self.max_group, self.max_items[axis]))


def power_of_two_within(limit: int) -> int:
    """Returns the largest power of two that does not exceed `limit`, and at least 1."""
    return 1 << max(limit, 1).bit_length() - 1


@dataclass(frozen=True)
class Inventory:
    """The machine's hardware, each chip once."""

    cores: tuple[int, ...]  # The OS numbers of those that this process may use.
    cpu: DeviceInfo | None
    cards: tuple[DeviceInfo, ...]
    problems: tuple[str, ...] = ()
    unusable: tuple[DeviceInfo, ...] = ()  # Those that cannot run the built-in kernels, as `problems` explains.
    quota: int | None = None  # The cores' worth of CPU time that a container allows.

    def of_kind(self, kind: str) -> list[DeviceInfo]:
        return [card for card in self.cards if card.kind == kind]

    def with_unusable(self, device: DeviceInfo, reason: str) -> "Inventory":
        """Returns the inventory in which `device` is listed with its problem, and is given to no executor."""
        advice = cpu_driver_advice() if device.is_cpu else card_driver_advice(device.driver)
        problem = f"{device.name} ({device.driver}) cannot run the built-in kernels: {reason}. {advice}"
        return replace(
            self,
            cpu=None if device == self.cpu else self.cpu,
            cards=tuple(card for card in self.cards if card != device),
            problems=(*self.problems, problem),
            unusable=(*self.unusable, device),
        )
