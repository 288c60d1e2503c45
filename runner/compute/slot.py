"""The buffers and events of one batch in flight."""

from dataclasses import dataclass, field
from typing import Any

from runner.compute.memory import DeviceMemory, HostVisible
from runner.compute.opencl import cl
from runner.compute.plan import Buffer, Plan, Step
from runner.frames.spec import Array


@dataclass(eq=False)
class Slot:
    """The memory of one batch in flight, and the OpenCL events of that batch.

    An ExecutionObject owns `depth` slots and reuses them. The Batcher reads frames into `input.host` and submits the
    slot. After `ExecutionObject.wait`, the engine passes `output.host` on to the sinks, and the slot is free again.
    """

    memory: list[DeviceMemory] = field(default_factory=list)  # For each of the plan's `slot_buffers`.
    plan: Plan | None = None
    in_place: Array | None = None  # The batch's frames, if they stay in the source's own memory.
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
