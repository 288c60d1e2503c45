from dataclasses import replace

import numpy as np

from runner.compute.execution_object import ExecutionObject
from runner.frames.spec import image_spec
from tests import harness


def test_nvidias_driver_is_asked_for_few_events_unless_a_timeline_is_kept():
    device = ExecutionObject(replace(harness.schedules()["gpu-on-cpu"], driver="NVIDIA CUDA 580"), depth=1)
    pipeline, spec, slot = [{"dilate": {"size": "2x1"}}] * 40, image_spec("gray", 90, 5), device.slots[0]
    plan, frame = harness.parse(pipeline).plan(spec, device.device, 1), harness.noise(spec)
    for device.keeps_timeline, events in ((False, 3), (True, 40)):
        device.reserve(slot, plan)
        slot.input.host[: frame.size], slot.output.host[:] = frame.reshape(-1), 0
        device.submit(slot, plan, 1, frame.size)
        assert len(slot.launches) == events
        assert device.wait(slot).compute > 0
        expected = [[row[max(x - 40, 0) : x + 1].max() for x in range(90)] for row in frame]
        np.testing.assert_array_equal(slot.output.host[: frame.size].reshape(frame.shape), expected)
