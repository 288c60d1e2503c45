"""Memory that a batch uses must last until the batch is done, and must be freed after that."""

import gc
import threading
import weakref
from contextlib import contextmanager

import numpy as np
import pytest

from runner.compute.execution_object import ExecutionObject
from runner.compute.opencl import cl
from runner.frames.spec import TensorSpec
from tests import files, harness
from tests.nn.models import Onnx, normal, real_schedules
from tests.streaming import streamed

BLUR = [{"recursive_gaussian": {"sigma": 3}}]
SCHEDULES = [name for name in harness.schedules() if name != "cpu-narrow"]
ADD_ONE = """
__kernel void add_one(__global const uchar *in, __global uchar *out) {
    out[get_global_id(0)] = in[get_global_id(0)] + 1;
}
"""


def convolutional_network(project):
    """Has enough layers for a CPU to run two batches at once, and weights large enough for pages of their own."""
    g = Onnx(x=[1, 3, "height", "width"])
    made = g.Conv("x", normal(0, 8, 3, 1, 1))
    for layer in range(8):
        made = g.Relu(g.Conv(made, normal(layer, 8, 8, 1, 1) / 2, normal(layer, 8)))
    wide = g.Conv(g.Conv(g.GlobalAveragePool(made), normal(1, 768, 8, 1, 1)), normal(2, 768, 768, 1, 1) / 32)
    return ["to_tensor", {"network": {"model": g.save(project / "net.onnx", g.Mul(made, g.ReduceMean(wide)))}}]


def own_kernel(project):
    return [
        "flip",
        {"kernel": {"source": str(project.write("add.cl", ADD_ONE)), "name": "add_one", "local_size": [1]}},
        *BLUR,
    ]


PIPELINES = {
    "blur": lambda project: BLUR,
    "chain": lambda project: ["transpose", *BLUR, "flip", *BLUR],
    "kernel": own_kernel,
    "network": convolutional_network,
}


def start_batches_late(monkeypatch, seconds):
    """Planning for a small frame can take longer than running it, and then no two batches would be in flight."""
    submit = ExecutionObject.submit

    def submit_behind_a_gate(device, *args):
        gate = cl.UserEvent(device._context)
        for stream in device._kernel_queues:
            cl.enqueue_barrier(stream.queue, [gate])
        threading.Timer(seconds, gate.set_status, [cl.command_execution_status.COMPLETE]).start()
        submit(device, *args)

    monkeypatch.setattr(ExecutionObject, "submit", submit_behind_a_gate)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("name", PIPELINES)
def test_any_batch_and_depth_give_the_bytes_of_depth_one_for_random_sizes(project, monkeypatch, name, schedule):
    if name == "network" and schedule not in real_schedules():
        pytest.skip("PoCL takes long to build a GPU's convolutions")
    rng = np.random.default_rng(list(name.encode()))
    # There are more sizes than plans are kept. They mostly rise, so that memory grows while batches are in flight.
    sizes = np.linspace(16, 200 if name == "network" else 420, 20)[:, None] * rng.uniform(0.8, 1.2, (20, 2))
    for number, size in enumerate([*sizes, *rng.permutation(sizes)[:4]]):
        np.save(f"{number:02}.npy", rng.integers(0, 256, (rng.integers(1, 4), *size.astype(int), 3), np.uint8))
    pipeline = PIPELINES[name](project)

    def run(batch, depth):
        return streamed(pipeline, files.source(path="*.npy"), [schedule], batch=int(batch), depth=int(depth))[0]

    expected = run(1, 1)
    if not schedule.startswith("card"):
        start_batches_late(monkeypatch, 0.04 if name == "network" else 0.015)
    for batch, depth in zip(rng.permutation([1, 2, 5])[:2], rng.integers(2, 9, 2), strict=True):
        for made, wanted in zip(run(batch, depth), expected, strict=True):
            np.testing.assert_array_equal(made, wanted, f"batch {batch}, depth {depth}")


@contextmanager
def stalled(device):
    """Keeps the device from starting kernels."""
    gate = cl.UserEvent(device._context)
    cl.enqueue_barrier(device._kernel_queues[0].queue, [gate])
    try:
        yield
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)


def start_blur(device, slot, side):
    """Submits one frame, and returns the right result."""
    spec = TensorSpec("uint8", (side, side, 3))
    plan, frame = harness.parse(BLUR).plan(spec, device.device, 1), harness.noise(spec)
    device.reserve(slot, plan)
    slot.input.host[: frame.size] = frame.reshape(-1)
    device.submit(slot, plan, 1, frame.size)
    return harness.reference(BLUR, spec, frame).reshape(-1)


@pytest.mark.parametrize("schedule", ["cpu", "gpu-on-cpu"])
def test_a_batch_keeps_its_plan_after_the_cache_has_dropped_it(schedule):
    device = ExecutionObject(harness.schedules()[schedule], depth=20)
    start_blur(device, device.slots[0], 64)  # Scratch memory then has no need to grow.
    device.wait(device.slots[0])
    with stalled(device):
        expected = [start_blur(device, slot, 64 - number) for number, slot in enumerate(device.slots)]
        gc.collect()
        assert len({id(batch.plan) for batch in device._in_flight.values()}) == 20
    for slot, wanted in zip(device.slots, expected, strict=True):
        device.wait(slot)
        np.testing.assert_array_equal(slot.output.host[: wanted.size], wanted)
    assert not device._in_flight


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_device_that_is_dropped_finishes_its_batches_first(schedule):
    device = ExecutionObject(harness.schedules()[schedule], depth=1)
    slot = device.slots[0]
    expected = start_blur(device, slot, 400)
    del device
    gc.collect()
    np.testing.assert_array_equal(slot.output.host[: expected.size], expected)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_outgrown_memory_is_freed_without_waiting_for_its_batch_to_be_taken_out(schedule):
    device = ExecutionObject(harness.schedules()[schedule], depth=2)
    first, second = device.slots
    expected = start_blur(device, first, 100)
    outgrown = [weakref.ref(memory) for memory in device._kernel_queues[0].scratch]
    start_blur(device, second, 200)
    assert outgrown and not any(memory() for memory in outgrown)
    device.wait(first)
    np.testing.assert_array_equal(first.output.host[: expected.size], expected)
    pages = weakref.ref(first.input.host)
    start_blur(device, first, 200)
    assert pages() is None
