"""The buffers and events of one batch in flight."""

from dataclasses import dataclass, field
from typing import Any

from runner.compute.memory import SharedMemory, StagedMemory
from runner.compute.opencl import cl
from runner.compute.plan import Step


@dataclass(eq=False)
class Slot:
    """The input and output memory of one batch in flight, and the OpenCL events of that batch.

    An ExecutionObject owns `depth` slots and reuses them. The Batcher reads frames into `input.host` and submits the
    slot. After `ExecutionObject.wait`, the engine passes `output.host` on to the sinks, and the slot is free again.
    """

    input: SharedMemory | StagedMemory
    output: SharedMemory | StagedMemory
    # Freeing the event of a host copy would wait for it, so the slot holds each until its batch is done.
    uploads: list[Any] = field(default_factory=list)
    launches: list[Any] = field(default_factory=list)
    downloads: list[Any] = field(default_factory=list)
    steps: tuple[Step, ...] = ()
    count: int = 0
    submitted_at: float = 0.0

    def launches_done(self) -> int:
        """Returns how many of the batch's launches have completed, without waiting."""
        complete = cl.command_execution_status.COMPLETE
        try:
            return sum(event.command_execution_status == complete for event in self.launches)
        except cl.Error:  # The device has failed, which waiting for the batch reports.
            return 0
