"""One of an executor's devices, with its free slots and its measured speed."""

import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from runner.compute.execution_object import ExecutionObject
from runner.compute.plan import Plan
from runner.frames.spec import FrameSpec
from runner.task.planner import Planner

_MOST_BATCH_SECONDS = 1


class DeviceQueue:
    """The batches that one device has room for. `stream` makes one for each device, and the Batcher fills them."""

    def __init__(self, planner: Planner, on_build: Callable[[], None]) -> None:
        self.planner = planner
        self.device = ExecutionObject(planner.device, planner.depth, on_build, is_cached=True)
        self.free = deque(self.device.slots)
        self.seconds_a_frame = 0.0  # In the slowest step of its latest batch.

    def prepare(self, spec: FrameSpec) -> None:
        """Builds and allocates for such frames. If other programs hold memory, it tries smaller batches."""
        while True:
            with suppress(MemoryError):
                self.device.prepare(self.plan_for(spec))
                return
            if not self.planner.shrink(spec):
                raise MemoryError
            self.device.release()

    def plan_for(self, spec: FrameSpec) -> Plan:
        """Returns the plan for such frames, and gives up free slots if the planner has had to lower the depth."""
        plan = self.planner.plan_for(spec)
        while len(self.device.slots) > self.planner.depth and self.free:
            self.device.slots.remove(self.free.pop())
        return plan

    def frames_to_take(self, plan: Plan) -> int:
        """Returns the size of the next batch.

        A default batch is cut short where frames are slow, since checkpoints and a drain have to wait for it.
        """
        if self.planner.is_batch_given or not (self.seconds_a_frame or plan.user_launches):
            return plan.batch
        return min(max(int(_MOST_BATCH_SECONDS / (self.seconds_a_frame or math.inf)), 1), plan.batch)

    @property
    def load(self) -> tuple[float, int]:
        """How soon it would be done with one more batch. Output is in order, so a slow device holds up a fast one."""
        queued = len(self.device.slots) - len(self.free)
        return (queued + 1) * self.seconds_a_frame, queued
