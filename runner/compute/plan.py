"""Plan: what a device does to one batch, as plain data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from runner.errors import Place
from runner.frames.spec import Array, FrameSpec


@dataclass(frozen=True, eq=False)
class Buffer:
    """Device memory with `pitch` bytes for each frame of a batch."""

    pitch: int
    margin: int = 0  # The bytes at each end of a frame's part that a user's kernel is not shown.


@dataclass(frozen=True, eq=False)
class Constant:
    """Its data is made only to be uploaded, since many plans are just looked at, and weights take time to pack."""

    nbytes: int
    data: Callable[[], Array]

    @classmethod
    def of(cls, array: Array) -> "Constant":
        return cls(array.nbytes, lambda: array)


@dataclass(frozen=True)
class Program:
    source: str
    options: tuple[str, ...] = ()
    include_folder: str | None = None
    is_whole: bool = True  # Whether its source and options are all that a build of it depends on.
    binary: bytes | None = field(default=None, compare=False, repr=False)  # An earlier build for the same device.


@dataclass(frozen=True)
class Untyped:
    """A user's number or list of numbers, which takes the type that its parameter is declared with."""

    value: int | float | tuple[int | float, ...]


Argument: TypeAlias = Buffer | Constant | Untyped | np.generic


@dataclass(frozen=True)
class Launch:
    """One launch for a whole batch, whose number of frames is appended to `global_size`."""

    label: str
    program: Program
    kernel: str
    args: tuple[Argument, ...]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    flops: int = field(default=0, kw_only=True)  # Of a frame, where arithmetic is what bounds it.
    # Makes the same launch, on the same Buffers, with at most so many work items in a group.
    regrouped: Callable[[int], "Launch"] | None = field(default=None, kw_only=True, compare=False, repr=False)


def regroupable(launch_within: Callable[[int], Launch], most: int) -> Launch:
    """Returns the launch for groups of at most `most` work items, which can be made again for smaller ones.

    A driver may give a kernel less than the device's maximum, and says so only once the kernel is built.
    """
    return replace(launch_within(most), regrouped=launch_within)


@dataclass(frozen=True)
class TiledLaunch(Launch):
    """Takes the `rows` of all of a batch's frames together, with `global_size` work items for each `tile` of them.

    It has one dimension, and gets the number of frames as a last argument.
    """

    rows: int
    tile: int


@dataclass(frozen=True)
class UserLaunch(Launch):
    """A launch for each frame, which sees only that frame's part of every Buffer."""

    place: Place


@dataclass(frozen=True)
class Copy:
    """Copies each frame between buffers of any pitch."""

    label: str
    source: Buffer
    target: Buffer


@dataclass(frozen=True)
class Fill:
    label: str
    target: Buffer
    value: int = 0
    with_margins: bool = False


Step: TypeAlias = Launch | Copy | Fill


def buffers_of(step: Step) -> Iterator[Buffer]:
    if isinstance(step, Launch):
        yield from (arg for arg in step.args if isinstance(arg, Buffer))
    else:
        if isinstance(step, Copy):
            yield step.source
        yield step.target


@dataclass(frozen=True, eq=False)
class Plan:
    input_spec: FrameSpec
    output_spec: FrameSpec
    batch: int
    input: Buffer
    output: Buffer
    steps: tuple[Step, ...]
    # Set where the plan takes frames of any size: the words that its first kernel needs to read such a frame.
    geometry_of: Callable[[FrameSpec], Array] | None = None
    streams: int = 1  # The batches whose kernels may take turns.

    @cached_property
    def scratch(self) -> dict[Buffer, int]:
        """The allocation that each intermediate buffer uses. Those that are never live together share one."""
        last_use = {buffer: at for at, step in enumerate(self.steps) for buffer in buffers_of(step)}
        places: dict[Buffer, int] = {}
        busy_until: list[int] = []
        for at, step in enumerate(self.steps):
            for buffer in buffers_of(step):
                if buffer in places or buffer in (self.input, self.output):
                    continue
                free = next((i for i, until in enumerate(busy_until) if until < at), len(busy_until))
                busy_until[free : free + 1] = [last_use[buffer]]
                places[buffer] = free
        return places

    @cached_property
    def scratch_bytes(self) -> list[int]:
        sizes = [0] * len(set(self.scratch.values()))
        for buffer, place in self.scratch.items():
            sizes[place] = max(sizes[place], buffer.pitch * self.batch)
        return sizes

    @cached_property
    def user_launches(self) -> list[UserLaunch]:
        return [step for step in self.steps if isinstance(step, UserLaunch)]

    @cached_property
    def reads_in_place(self) -> bool:
        """Whether the input may be a read-only file at any alignment. A user's kernel expects better."""
        return self.geometry_of is None and not any(self.input in step.args for step in self.user_launches)

    def allocations(self, depth: int) -> list[int]:
        """The size of every buffer that a ring of `depth` slots needs."""
        launches = (step for step in self.steps if isinstance(step, Launch))
        constants = {arg for step in launches for arg in step.args if isinstance(arg, Constant)}
        ring = [self.input.pitch * self.batch, self.output.pitch * self.batch] * depth
        return ring + self.scratch_bytes * min(self.streams, depth) + [constant.nbytes for constant in constants]
