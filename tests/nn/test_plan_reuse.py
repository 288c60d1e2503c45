"""Plans for frames of different sizes share a network's launches and weights."""

import numpy as np
import pytest

from runner.compute.plan import Constant, buffers_of
from runner.frames.spec import TensorSpec, image_spec
from tests import harness
from tests.nn.models import Onnx

WEIGHTS = np.random.default_rng(0).normal(size=(3, 3, 1, 1))
NETWORK = {"network": {"model": "mix.onnx"}}


@pytest.fixture(autouse=True)
def model(project):
    g = Onnx(x=[1, 3, 8, 8])
    g.save("mix.onnx", g.Conv("x", WEIGHTS))


def network_steps(stages, spec, schedule):
    steps = stages.plan(spec, harness.schedules()[schedule], 2).steps
    return [step for step in steps if step.label.startswith("network")]


def test_a_new_frame_size_reuses_the_weights():
    stages = harness.parse([{"resize": {"size": "8x8"}}, "to_tensor", NETWORK, {"resize": {"like": "source"}}])
    one, other = (
        {arg for step in network_steps(stages, spec, "cpu") for arg in step.args if isinstance(arg, Constant)}
        for spec in (image_spec("rgb24", 30, 20), image_spec("rgb24", 17, 41))
    )
    assert one and one == other


def test_a_launch_with_smaller_groups_stays_on_its_plans_buffers():
    steps = network_steps(harness.parse([NETWORK]), TensorSpec("float32", (3, 8, 8)), "gpu-on-cpu")
    regroupable = [step for step in steps if step.regrouped]
    assert regroupable
    for step in regroupable:
        assert list(buffers_of(step.regrouped(16))) == list(buffers_of(step))


def test_one_plan_may_run_the_same_network_twice():
    spec = TensorSpec("float32", (3, 8, 8))
    frame, matrix = harness.noise(spec), WEIGHTS[:, :, 0, 0]
    expected = np.einsum("ab,bhw->ahw", matrix @ matrix, frame)
    np.testing.assert_allclose(harness.run_one([NETWORK, NETWORK], spec, frame), expected, atol=1e-5)
