"""The portable schedules give the same bytes whatever the limits on their work groups."""

import math
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from runner.compute import bound_plan
from runner.compute.execution_object import ExecutionObject
from runner.compute.plan import Launch
from runner.errors import RunnerError
from runner.frames.spec import TensorSpec, image_spec
from tests import harness
from tests.nn import models
from tests.nn.models import Onnx, normal

IMAGE_STAGES = [{"lut": {"gamma": 2.2}}, {"recursive_gaussian": {"sigma": 2.5}}, "transpose"]
IMAGE, TENSOR = image_spec("rgb24", 75, 41), TensorSpec("float32", (6, 9, 11))
PORTABLE = ["gpu-on-cpu", *(name for name in harness.schedules() if name.startswith("card"))]
needs_local_sizes = pytest.mark.skipif(
    not harness.schedules()["cpu"].driver.startswith("PoCL 3.0"),
    reason="later versions of PoCL say that no kernel uses local memory",
)


def network(folder):
    g = Onnx(x=(1, *TENSOR.shape))
    made = g.Relu(g.Conv("x", normal(1, 120, 6, 3, 3), normal(2, 120), pads=[1] * 4))
    return [{"network": {"model": g.save(folder / "model.onnx", made)}}]


def launches(pipeline, spec, device):
    return [step for step in harness.parse(pipeline).plan(spec, device, 1).steps if isinstance(step, Launch)]


def run_on_noise(device, pipeline, spec):
    """Returns the output for a frame of noise, and the largest work group that made it."""
    plan, execution_object = harness.parse(pipeline).plan(spec, device, 1), ExecutionObject(device, depth=1)
    made = (
        execution_object.run_one(plan, harness.noise(spec)).view(plan.output_spec.dtype).reshape(plan.output_spec.shape)
    )
    return made, max(math.prod(step.local_size) for step in execution_object.slots[0].steps)


@pytest.mark.parametrize("max_group", [8, 64, 100, 128, 192, 1024])
@pytest.mark.parametrize("max_items", [(1024, 1024, 64), (16, 2, 1), (64, 1, 1)])
def test_no_launch_is_planned_past_the_devices_limits(tmp_path, max_group, max_items):
    device = replace(harness.schedules()["gpu-on-cpu"], max_group=max_group, max_items=max_items)
    for step in (*launches(IMAGE_STAGES, IMAGE, device), *launches(network(tmp_path), TENSOR, device)):
        assert math.prod(step.local_size) <= max_group
        assert all(side <= most for side, most in zip(step.local_size, max_items, strict=False))
        assert not any(total % side for total, side in zip(step.global_size, step.local_size, strict=True))


@pytest.mark.parametrize("schedule", PORTABLE)
@pytest.mark.parametrize("limit", [50, *(pytest.param(limit, marks=pytest.mark.slow) for limit in (8, 16, 64, 128))])
def test_kernels_that_are_allowed_less_than_the_device_give_the_same_bytes(tmp_path, monkeypatch, schedule, limit):
    device, pipeline = replace(harness.schedules()[schedule], capability=(0, 0)), network(tmp_path)
    usual, usual_group = run_on_noise(device, pipeline, TENSOR)
    monkeypatch.setattr(bound_plan, "group_limit", lambda *_: limit)
    made, group = run_on_noise(device, pipeline, TENSOR)
    (expected,) = models.by_onnxruntime(pipeline[0]["network"]["model"], {"x": harness.noise(TENSOR)[None]}).values()
    assert group <= limit < usual_group and models.error(made, expected) < 1e-5
    np.testing.assert_array_equal(made, usual)
    made, group = run_on_noise(device, IMAGE_STAGES, IMAGE)
    assert group <= limit
    np.testing.assert_array_equal(made, harness.reference(IMAGE_STAGES, IMAGE, harness.noise(IMAGE)))


@needs_local_sizes
def test_kernels_fit_a_small_local_memory(tmp_path, monkeypatch):
    used, group_limit = [], bound_plan.group_limit

    def recording_local_memory(kernel, device):
        used.append(kernel.get_work_group_info(bound_plan.cl.kernel_work_group_info.LOCAL_MEM_SIZE, device))
        return group_limit(kernel, device)

    monkeypatch.setattr(bound_plan, "group_limit", recording_local_memory)
    device = replace(harness.schedules()["gpu-on-cpu"], local_memory=4096)
    run_on_noise(device, network(tmp_path), TENSOR)
    run_on_noise(device, IMAGE_STAGES, IMAGE)
    assert 2048 < max(used) <= 4096


def test_a_limit_that_no_schedule_meets_is_named(monkeypatch):
    monkeypatch.setattr(bound_plan, "group_limit", lambda *_: 2)
    with pytest.raises(RunnerError, match=r"recursive_gaussian needs work groups of 3 items, and .* allows it 2"):
        run_on_noise(harness.schedules()["gpu-on-cpu"], IMAGE_STAGES[1:], IMAGE)


@needs_local_sizes
def test_a_users_kernel_with_too_much_local_memory_is_refused(project):
    source = """
        __kernel void big(__global const uchar *in, __global uchar *out) {
            __local volatile uchar kept[20000];
            kept[in[0]] = 1;
            out[0] = kept[in[1]];
        }
    """
    device = replace(harness.schedules()["cpu"], local_memory=16 << 10)
    with pytest.raises(RunnerError, match=r"'big' needs 19.5\d* KiB of local memory, and the device has 16 KiB"):
        run_on_noise(device, [{"kernel": {"source": str(project.write("big.cl", source))}}], IMAGE)


@pytest.mark.parametrize("limit", [128, pytest.param(64, marks=pytest.mark.slow)])
def test_a_driver_that_enforces_a_small_limit(project, limit):
    script = """
        import pathlib, numpy as np
        from tests.compute.test_work_groups import *
        device = harness.schedules()["gpu-on-cpu"]
        made = [run_on_noise(device, *work)[0] for work in ((IMAGE_STAGES, IMAGE), (network(pathlib.Path()), TENSOR))]
        np.savez("made.npz", *made, device.max_group)
    """
    environment = os.environ | {"POCL_MAX_WORK_GROUP_SIZE": str(limit)}
    subprocess.run([sys.executable, project.write("small.py", script)], env=environment, check=True)
    image, tensor, max_group = np.load("made.npz").values()
    assert max_group == limit
    np.testing.assert_array_equal(image, harness.reference(IMAGE_STAGES, IMAGE, harness.noise(IMAGE)))
    np.testing.assert_array_equal(tensor, run_on_noise(harness.schedules()["gpu-on-cpu"], network(project), TENSOR)[0])
