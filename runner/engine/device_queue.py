"""One of an executor's devices, with its free slots and its measured speed."""

import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from runner.compute.execution_object import ExecutionObject
from runner.compute.plan import Plan
from runner.compute.slot import Slot
from runner.frames.spec import FrameSpec
from runner.stages.core.regions import RegionStage
from runner.task.planner import Planner

_MOST_BATCH_SECONDS = 1


class DeviceQueue:
    """The batches that one device has room for. `stream` makes one for each device, and the Batcher fills them."""

    def __init__(
        self, planner: Planner, on_build: Callable[[], None], number: int = 0, device: ExecutionObject | None = None
    ) -> None:
        """`number` says which of the executor's devices it is. An inner pipeline's queue shares its outer `device`."""
        self.planner, self.number, self._on_build, self._is_inner = planner, number, on_build, device is not None
        self.device = device or ExecutionObject(planner.device, planner.depth, on_build, is_cached=True)
        self.slots = [Slot() for _ in range(planner.depth)] if device else self.device.slots
        self.free = deque(self.slots)
        self.seconds_a_frame = 0.0  # In the slowest step of its latest batch.
        self.kernel_seconds = 0.0  # For each frame, in its latest batch.
        self.takes_decoded = False  # Whether its batches take frames that it has decoded, without the host seeing them.

    def for_inner(self, stage: RegionStage) -> "DeviceQueue":
        return DeviceQueue(self.planner.for_inner(stage), self._on_build, self.number, self.device)

    def prepare(self, spec: FrameSpec) -> None:
        """Builds and allocates for such frames. If other programs hold memory, it tries smaller batches."""
        while True:
            with suppress(MemoryError):
                self.device.prepare(self.plan_for(spec), self.slots)
                return
            if not self.planner.shrink(spec):
                raise MemoryError
            for slot in self.slots:
                slot.memory.clear()
            if not self._is_inner:
                self.device.release()

    def plan_for(self, spec: FrameSpec) -> Plan:
        """Returns the plan for such frames, and gives up free slots if the planner has had to lower the depth."""
        plan = self.planner.plan_for(spec)
        while len(self.slots) > self.planner.depth and self.free:
            self.slots.remove(self.free.pop())
        return plan

    def frames_to_take(self, plan: Plan) -> int:
        """Returns the size of the next batch.

        A default batch is cut short where frames are slow, since checkpoints and a drain have to wait for it.
        """
        if self.planner.is_batch_given or not (self.seconds_a_frame or plan.user_launches or self.planner.may_be_slow):
            return plan.batch
        frames, unit = int(_MOST_BATCH_SECONDS / (self.seconds_a_frame or math.inf)), self.planner.frames_at_once
        return min(max(frames - frames % unit, unit), plan.batch)

    @property
    def load(self) -> tuple[float, int]:
        """How soon it would be done with one more batch. Output is in order, so a slow device holds up a fast one."""
        queued = len(self.slots) - len(self.free)
        return (queued + 1) * self.seconds_a_frame, queued
