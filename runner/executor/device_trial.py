"""Runs built-in kernels on a device, to learn whether it works. This loads its driver."""

import numpy as np

from runner.compute.device import DeviceInfo
from runner.compute.execution_object import ExecutionObject
from runner.compute.probe import try_compiler
from runner.errors import Place, RunnerError
from runner.frames.spec import Array, FrameSpec, image_spec
from runner.keys.tree import from_python
from runner.stages.core.pipeline import Stages

# One of each kind of image kernel: a table alone, a filter that uses local memory, and generated code.
_PIPELINE = [{"lut": {"gamma": 2.2}}, {"recursive_gaussian": {"sigma": 2}}, {"resize": {"size": "40x24"}}]


def try_device(device: DeviceInfo) -> None:
    """Raises RunnerError, with a reason of one line, unless the device makes the bytes of the stages' references."""
    try_compiler(device)
    stages = Stages.parse(from_python(_PIPELINE, Place("the test pipeline")))
    spec: FrameSpec = image_spec("gray", 67, 35)
    frame = np.random.default_rng(0).integers(0, 256, spec.shape, np.uint8)
    try:
        made = ExecutionObject(device, depth=1, is_cached=True).run_one(stages.plan(spec, device, 1), frame)
    except RunnerError as error:
        lines = str(error).splitlines()
        raise RunnerError(next((line for line in lines if "error" in line), lines[0])) from None
    expected: Array | None = frame
    for stage in stages.on_device:
        assert expected is not None
        spec, expected = stage.output_spec(spec), stage.reference(spec, expected)
    if expected is None or made.tobytes() != expected.tobytes():
        raise RunnerError("they gave wrong pixels")
