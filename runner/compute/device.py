"""Devices as plain data, usable where no driver is loaded."""

from dataclasses import dataclass, replace
from typing import Literal

from runner.compute.advice import card_driver_advice, cpu_driver_advice

DeviceKind = Literal["cpu", "gpu", "accel"]


@dataclass(frozen=True)
class DeviceInfo:
    """The properties and limits of one OpenCL device, as `probe` found them."""

    kind: DeviceKind
    name: str
    driver: str
    address: tuple[int, int]  # The index of its platform, and its own index there.
    units: int  # Compute units. For a CPU, at most the cores that this process may use.
    memory: int
    max_buffer: int
    alignment: int  # The offset of a sub-buffer must be a multiple of this many bytes.
    max_group: int  # The most work items in a work group.
    identity: frozenset[str] = frozenset()  # Its name, UUID and bus address, which `same_chip` compares.
    avx512: bool = False  # AVX-512 with VBMI, the byte permutes of Ice Lake and Zen 4.
    avx512f: bool = False  # AVX-512, with or without VBMI.
    capability: tuple[int, int] = (0, 0)  # NVIDIA's compute capability, where the driver takes inline PTX.
    max_items: tuple[int, ...] = (1024, 1024, 1024)  # The most work items along each axis of a work group.
    local_memory: int = 32 << 10
    is_known_driver: bool = True  # Whether the built-in kernels were written for its driver, and are tested there.
    vnni: bool = False  # Whether its AVX-512 has dot products of bytes.
    uses_wgmma: bool = False  # Whether products use the instructions that only compute capability 9.0 has.
    can_divide_exactly: bool = False  # Whether a build option makes its division of floats correctly rounded.

    @property
    def is_cpu(self) -> bool:
        return self.kind == "cpu"

    @property
    def uses_cpu_schedules(self) -> bool:
        """Whether the device gets the kernels that need Clang's extensions and work on host memory in place.

        A CPU under an unknown driver is run like a GPU, with the portable schedules and with copies.
        """
        return self.is_cpu and self.is_known_driver

    @property
    def has_ptx(self) -> bool:
        """Whether kernels may use the instructions of NVIDIA's GPUs from Ampere on."""
        return self.capability >= (8, 0)

    @property
    def has_slow_events(self) -> bool:
        """Whether a launch's event leaves the device idle, as it does for about 3 µs under NVIDIA's driver."""
        return self.driver.startswith("NVIDIA")

    @property
    def is_fast_at_tf32(self) -> bool:
        """Whether the three TF32 products that replace one of float32 are faster. On most cards they are not."""
        return self.capability in ((8, 0), (9, 0), (10, 0))

    def group_size(self, most: int, axis: int = 0) -> int:
        """Returns the largest power of two, up to `most`, that a work group may measure along an axis."""
        return power_of_two_within(min(most, self.max_group, self.max_items[axis]))


def power_of_two_within(limit: int) -> int:
    """Returns the largest power of two that does not exceed `limit`, and at least 1."""
    return 1 << (max(limit, 1).bit_length() - 1)


@dataclass(frozen=True)
class Inventory:
    """The machine's cores and OpenCL devices. A chip that several drivers offer is listed once."""

    cores: tuple[int, ...]  # The OS numbers of the cores that this process may use.
    cpu: DeviceInfo | None
    cards: tuple[DeviceInfo, ...]  # GPUs and other accelerators.
    problems: tuple[str, ...] = ()
    unusable: tuple[DeviceInfo, ...] = ()  # Devices that cannot run the built-in kernels, as `problems` explains.
    quota: int | None = None  # A container's limit on CPU time, in cores.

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
