"""Devices as plain data, usable where no driver is loaded."""

from dataclasses import dataclass
from typing import Literal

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

    @property
    def is_cpu(self) -> bool:
        """Such a device shares the host's memory, and gets the CPU schedules."""
        return self.kind == "cpu"


@dataclass(frozen=True)
class Inventory:
    """The machine's hardware, each chip once."""

    cores: tuple[int, ...]  # The OS numbers of those that this process may use.
    cpu: DeviceInfo | None
    cards: tuple[DeviceInfo, ...]
    problems: tuple[str, ...] = ()

    def of_kind(self, kind: str) -> list[DeviceInfo]:
        return [card for card in self.cards if card.kind == kind]
