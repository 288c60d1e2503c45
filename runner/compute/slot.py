"""The buffers and events of one batch in flight."""

from dataclasses import dataclass, field
from typing import Any

from runner.compute import ragged
from runner.compute.memory import DeviceMemory, HostVisible
from runner.compute.opencl import cl
from runner.compute.plan import Buffer, Plan, Step
from runner.frames.sources.pools.device_decoder import DevicePixels
from runner.frames.spec import Array


@dataclass(slots=True)
class DeviceCopy:
    """Frames that are copied into a slot's input from other memory of its device."""

    memory: DeviceMemory
    start: int
    offset: int  # In the input.
    nbytes: int


@dataclass(eq=False)
class Slot:
    """The memory of one batch in flight, and the OpenCL events of that batch.

    An ExecutionObject owns `depth` slots and reuses them. The Batcher reads frames into `input.host` and submits the
    slot. After `ExecutionObject.wait`, the engine passes `output.host` on to the sinks, and the slot is free again.
    """

    memory: list[DeviceMemory] = field(default_factory=list)  # For each of the plan's `slot_buffers`.
    plan: Plan | None = None
    in_place: Array | None = None  # The batch's frames, if they stay in the source's own memory.
    decoded: list[DeviceCopy] = field(default_factory=list)  # The frames that the device has decoded.
    # Freeing the event of a host copy would wait for it, so the slot holds each until its batch is done.
    uploads: list[Any] = field(default_factory=list)
    launches: list[Any] = field(default_factory=list)
    downloads: list[Any] = field(default_factory=list)
    steps: tuple[Step, ...] = ()
    count: int = 0
    submitted_at: float = 0.0

    @property
    def input(self) -> HostVisible:
        return self.memory[0]  # type: ignore[return-value]

    @property
    def output(self) -> HostVisible:
        assert self.plan is not None
        return self.memory_of(self.plan.output)  # type: ignore[return-value]

    def memory_of(self, buffer: Buffer) -> DeviceMemory:
        assert self.plan is not None
        return self.memory[self.plan.slot_buffers.index(buffer)]

    def replace_memory(self, buffer: Buffer, memory: DeviceMemory) -> None:
        """Makes the batch's later sections use `memory` for that buffer."""
        assert self.plan is not None
        self.memory[self.plan.slot_buffers.index(buffer)] = memory

    def add_decoded(self, picture: DevicePixels, offset: int, nbytes: int) -> None:
        """Lists a picture to be copied to that offset of the input. Adjacent pictures are merged into one copy."""
        last = self.decoded[-1] if self.decoded else None
        if last and last.memory is picture.memory:
            distance = offset - last.offset
            if picture.offset - last.start == distance and 0 <= distance - last.nbytes < self._frame_alignment:
                last.nbytes = distance + nbytes
                return
        self.decoded.append(DeviceCopy(picture.memory, picture.offset, offset, nbytes))

    @property
    def _frame_alignment(self) -> int:
        return ragged.UNIT if self.plan and self.plan.geometry_of else 1

    def rows(self, buffer: Buffer, count: int) -> Array:
        """Returns the host's view of a buffer, with a row of bytes for each frame."""
        assert self.plan is not None
        if buffer is self.plan.input and self.in_place is not None:
            return self.in_place[:count]
        memory = self.memory_of(buffer)
        assert isinstance(memory, HostVisible)
        return memory.host[: count * buffer.pitch].reshape(count, buffer.pitch)

    def launches_done(self) -> int:
        """Returns how many of the batch's launches have completed, without waiting."""
        complete = cl.command_execution_status.COMPLETE
        try:
            return sum(event.command_execution_status == complete for event in self.launches)
        except cl.Error:  # The device has failed, which waiting for the batch reports.
            return 0
