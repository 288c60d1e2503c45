"""Lane: one of an executor's devices, with its free slots and its pace."""

import math
from collections import deque
from collections.abc import Callable

from runner.compute.execution_object import ExecutionObject
from runner.compute.plan import Plan
from runner.frames.spec import FrameSpec
from runner.task.planner import Planner

_MOST_BATCH_SECONDS = 1


class DeviceQueue:
    def __init__(self, planner: Planner, on_build: Callable[[], None]) -> None:
        self.planner = planner
        self.device = ExecutionObject(planner.device, planner.depth, on_build, is_cached=True)
        self.free = deque(self.device.slots)
        self.seconds_a_frame = 0.0  # Of its slowest step, in its latest batch.

    def plan_for(self, spec: FrameSpec) -> Plan:
        plan = self.planner.plan_for(spec)
        while len(self.device.slots) > self.planner.depth and self.free:
            self.device.slots.remove(self.free.pop())
        return plan

    def frames_to_take(self, plan: Plan) -> int:
        """A default batch is cut short where frames are slow, or checkpoints and a drain would have to wait for it."""
        if self.planner.is_batch_given or not (self.seconds_a_frame or plan.user_launches):
            return plan.batch
        return min(max(int(_MOST_BATCH_SECONDS / (self.seconds_a_frame or math.inf)), 1), plan.batch)

    @property
    def load(self) -> tuple[float, int]:
        """How soon it would be done with one more batch. Output is in order, so a slow device holds up a fast one."""
        queued = len(self.device.slots) - len(self.free)
        return (queued + 1) * self.seconds_a_frame, queued
