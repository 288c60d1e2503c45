"""The Plan of a batch and the steps that it consists of, as plain data that needs no driver."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from runner.errors import Place
from runner.frames.spec import Array, FrameSpec


@dataclass(frozen=True, eq=False)
class Buffer:
    """Device memory with `pitch` bytes for each frame of a batch."""

    pitch: int
    margin: int = 0  # Guard bytes at each end of a frame's part, which a user's kernel is not given.


@dataclass(frozen=True, eq=False)
class Constant:
    """Read-only data for a kernel, such as a table or weights.

    `data` is called only when the array is needed, since many plans never run, and weights take time to pack.
    """

    nbytes: int
    data: Callable[[], Array]

    @classmethod
    def of(cls, array: Array) -> "Constant":
        return cls(array.nbytes, lambda: array)


@dataclass(frozen=True)
class Program:
    """OpenCL C source and the options to build it with."""

    source: str
    options: tuple[str, ...] = ()
    include_folder: str | None = None
    is_self_contained: bool = True  # Whether a build depends only on `source` and `options`.
    binary: bytes | None = field(default=None, compare=False, repr=False)  # An earlier build for the same device.
    # An architecture that NVIDIA's OpenCL compiler does not offer, such as "sm_90a". The source writes the instructions
    # that need it as PTX comments that begin with `//@`.
    ptx_target: str | None = None


@dataclass(frozen=True)
class Untyped:
    """A user's number or list of numbers, which takes the type that its parameter is declared with."""

    value: int | float | tuple[int | float, ...]


Argument: TypeAlias = Buffer | Constant | Untyped | np.generic


@dataclass(frozen=True)
class Launch:
    """One kernel launch for a whole batch. The number of frames is appended to `global_size` as a last axis."""

    label: str
    program: Program
    kernel: str
    args: tuple[Argument, ...]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    flops: int = field(default=0, kw_only=True)  # For one frame. Set only where the launch is compute-bound.
    # Makes the same launch, on the same Buffers, with at most the given number of work items in a group.
    regrouped: Callable[[int], "Launch"] | None = field(default=None, kw_only=True, compare=False, repr=False)
    # The launch to use, on the same Buffers, if the driver refuses this one's program.
    fallback: "Launch | None" = field(default=None, kw_only=True, compare=False, repr=False)


def regroupable(launch_within: Callable[[int], Launch], most: int) -> Launch:
    """Returns `launch_within(most)`, marked so that BoundPlan can make it again with smaller work groups.

    `most` is the limit on the work items in a group. A driver may allow a kernel less than the device's maximum, and
    says so only once the kernel is built.
    """
    return replace(launch_within(most), regrouped=launch_within)


def with_buffers(launch: Launch, substitute: Callable[[Buffer], Buffer]) -> Launch:
    """Returns the same launch on other Buffers."""
    args, regrouped = (substitute(arg) if isinstance(arg, Buffer) else arg for arg in launch.args), launch.regrouped
    again = (lambda most: with_buffers(regrouped(most), substitute)) if regrouped else None
    fallback = launch.fallback and with_buffers(launch.fallback, substitute)
    return replace(launch, args=tuple(args), regrouped=again, fallback=fallback)


@dataclass(frozen=True)
class TiledLaunch(Launch):
    """A one-dimensional launch over the rows of all of a batch's frames together, cut into tiles.

    A frame has `rows` rows, and each `tile` rows get `global_size` work items. The kernel gets the number of frames as
    a last argument.
    """

    rows: int
    tile: int


@dataclass(frozen=True)
class UserLaunch(Launch):
    """A user's kernel, which is launched once for each frame and sees only that frame's part of every Buffer."""

    place: Place


@dataclass(frozen=True)
class Copy:
    """A step that copies each frame between two buffers, whose pitches may differ."""

    label: str
    source: Buffer
    target: Buffer
    offset: int = 0  # The bytes to skip at the start of each source frame.


@dataclass(frozen=True)
class Fill:
    """A step that sets the bytes of a buffer to `value`."""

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


class PlanSection(NamedTuple):
    """The transfers and steps that are enqueued together. The host may work on the batch between two sections."""

    uploads: tuple[Buffer, ...]
    steps: slice
    downloads: tuple[Buffer, ...]


@dataclass(frozen=True, eq=False)
class Plan:
    """The steps that one device runs on a batch of up to `batch` frames, and the buffers between those steps.

    A PlanBuilder makes it from the stages, the Planner keeps one for each kind of frame, and an ExecutionObject
    runs it. It holds no driver objects, so the supervisor can make and inspect one too.
    """

    input_spec: FrameSpec
    output_spec: FrameSpec
    batch: int
    input: Buffer
    output: Buffer
    steps: tuple[Step, ...]
    sections: tuple[PlanSection, ...]
    # The buffer and the spec of each value that outlasts a section or that the host touches, by its number.
    values: Mapping[int, tuple[Buffer, FrameSpec]] = field(default_factory=dict)
    host_buffers: frozenset[Buffer] = frozenset()  # Those that the host reads or writes.
    outer: Buffer | None = None  # In an inner pipeline's plan: the outer batch's frames, from which regions are cut.
    moves_input: bool = False  # Whether the input's frames may be moved, to close the gaps of dropped ones.
    # Set if the plan takes frames of any size. It returns the sizes and tables that the first kernel needs for a frame.
    geometry_of: Callable[[FrameSpec], Array] | None = None
    streams: int = 1  # How many batches may have their kernels interleaved, each on a queue of its own.

    @cached_property
    def slot_buffers(self) -> list[Buffer]:
        """The buffers that each batch in flight has its own of. The input is the first, and the output the second."""
        return list(dict.fromkeys([self.input, self.output, *(buffer for buffer, _ in self.values.values())]))

    @cached_property
    def scratch(self) -> dict[Buffer, int]:
        """The index of the allocation that each intermediate buffer uses. Those with disjoint lifetimes share one."""
        last_use = {buffer: at for at, step in enumerate(self.steps) for buffer in buffers_of(step)}
        places: dict[Buffer, int] = {}
        busy_until: list[int] = []
        own = {*self.slot_buffers, self.outer}
        for at, step in enumerate(self.steps):
            for buffer in buffers_of(step):
                if buffer in places or buffer in own:
                    continue
                free = next((i for i, until in enumerate(busy_until) if until < at), len(busy_until))
                busy_until[free : free + 1] = [last_use[buffer]]  # This appends if none is free.
                places[buffer] = free
        return places

    @cached_property
    def scratch_bytes(self) -> list[int]:
        """The size of each allocation that `scratch` refers to."""
        sizes = [0] * len(set(self.scratch.values()))
        for buffer, place in self.scratch.items():
            sizes[place] = max(sizes[place], buffer.pitch * self.batch)
        return sizes

    @cached_property
    def user_launches(self) -> list[UserLaunch]:
        return [step for step in self.steps if isinstance(step, UserLaunch)]

    @cached_property
    def reads_in_place(self) -> bool:
        """Whether the input may be a read-only file at any alignment. A user's kernel needs an ordinary buffer."""
        is_fixed = self.geometry_of is None and not self.moves_input
        return is_fixed and not any(self.input in step.args for step in self.user_launches)

    def allocations(self, depth: int) -> list[int]:
        """Returns the size of every buffer that the plan needs with `depth` batches in flight."""
        launches = (step for step in self.steps if isinstance(step, Launch))
        constants = {arg for step in launches for arg in step.args if isinstance(arg, Constant)}
        slots = [buffer.pitch * self.batch for buffer in self.slot_buffers] * depth
        return slots + self.scratch_bytes * min(self.streams, depth) + [constant.nbytes for constant in constants]
