"""The entry points of children that answer one question for which a driver must be loaded."""

import os

from runner.compute.device import DeviceInfo
from runner.compute.execution_object import ExecutionObject
from runner.compute.opencl import pin_to_cores
from runner.compute.probe import take_inventory
from runner.errors import RunnerError
from runner.executor.device_trial import try_device
from runner.frames.spec import FrameSpec
from runner.process.messages import Answered
from runner.process.parent import Parent
from runner.stages.core.pipeline import Stages
from runner.stages.network import Network


def list_devices(parent: Parent) -> Answered:
    return Answered(take_inventory())


def try_kernels(parent: Parent, device: DeviceInfo) -> Answered:
    """Raises RunnerError unless the device runs the built-in kernels correctly."""
    try_device(device)
    return Answered(None)


def build_binaries(parent: Parent, stage: Network, spec: FrameSpec, info: DeviceInfo) -> Answered:
    """Answers with a network's built kernels. Each is launched once, since only then does PoCL generate its code."""
    pin_to_cores(tuple(os.sched_getaffinity(0)), info.units)
    try:
        plan, device = Stages([stage]).plan(spec, info, 1), ExecutionObject(info, depth=1)
        device.prepare(plan)
    except MemoryError:
        raise RunnerError("one frame does not fit its memory") from None
    return Answered(device.binaries(plan))
