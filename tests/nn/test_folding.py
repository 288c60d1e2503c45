"""Tests folding and fusion. Each case lists the layers that should remain, and the result must match onnxruntime's."""

import numpy as np
import pytest

from runner.frames.spec import TensorSpec
from tests import harness
from tests.nn import models
from tests.nn.models import Onnx, normal

SHAPE = (4, 9, 7)
FILTERS, OTHER_FILTERS = normal(1, 4, 4, 3, 3), normal(2, 4, 4, 3, 3)
SCALE, SHIFT = np.reshape([0.5, -2.0, 3.0, 7.0], (4, 1, 1)), np.reshape([1.0, -3.0, 0.25, 9.0], (4, 1, 1))
PADDED = {"pads": [1, 1, 1, 1]}


def norm(g, x):
    return g.BatchNormalization(x, SCALE.ravel(), SHIFT.ravel(), normal(3, 4), np.array([1.0, 2.0, 0.5, 4.0]))


def shared_weights(g):
    filters = g.constant(FILTERS)
    return [g.Mul(g.Conv("x", filters), SCALE), g.Conv(g.Mul("x", SHIFT), filters), g.Conv("x", filters)]


def interleaved_branches(g):
    first, second = g.Conv("x", FILTERS), g.Conv("x", OTHER_FILTERS)
    return [g.Mul(first, SCALE), g.Add(second, SHIFT)]


def second_reader(g):
    sums = g.Conv("x", FILTERS)
    return [norm(g, sums), g.Relu(sums)]


def second_reader_before(g):
    scaled = g.Mul("x", SCALE)
    return [g.Conv(scaled, FILTERS), g.Relu(scaled)]


def output_in_between(g):
    sums = g.Conv("x", FILTERS)
    return [sums, norm(g, sums)]


def silu(g):
    sums = g.Conv("x", FILTERS, normal(4, 4))
    return g.Mul(sums, g.Sigmoid(sums))


CASES = {
    "norm after": (lambda g: norm(g, g.Conv("x", FILTERS, **PADDED)), ["Conv + BatchNormalization"]),
    "norm before": (lambda g: g.Conv(norm(g, "x"), FILTERS), ["BatchNormalization + Conv"]),
    "forward scales input channels": (lambda g: g.Conv(g.Mul("x", SCALE), FILTERS, **PADDED), ["Mul + Conv"]),
    "forward by groups": (
        lambda g: g.Conv(g.Sub(SHIFT, g.Div("x", SCALE)), FILTERS[:, :2], group=2),
        ["Div + Sub + Conv"],
    ),
    "no shift into padding": (lambda g: g.Conv(g.Add("x", SHIFT), FILTERS, **PADDED), ["Add", "Conv"]),
    "nor into padding at the end": (lambda g: g.Conv(g.Add("x", SHIFT), FILTERS, pads=[0, 0, 0, 1]), ["Add", "Conv"]),
    "second reader": (second_reader, ["Conv", "BatchNormalization", "BatchNormalization", "Relu"]),
    "second reader before": (second_reader_before, ["Mul", "Conv", "Relu"]),
    "output stays": (output_in_between, ["Conv", "BatchNormalization", "BatchNormalization"]),
    "shared weights": (shared_weights, ["Conv + Mul", "Mul + Conv", "Conv"]),
    "data flow": (interleaved_branches, ["Conv + Mul", "Conv + Add"]),
    "negative scale after pool": (
        lambda g: g.Mul(g.MaxPool(g.Conv("x", FILTERS), kernel_shape=[2, 2]), SCALE),
        ["Conv", "MaxPool", "Mul"],
    ),
    "negative scale before pool": (
        lambda g: g.Conv(g.MaxPool(g.Mul("x", SCALE), kernel_shape=[2, 2]), FILTERS),
        ["Mul", "MaxPool", "Conv"],
    ),
    "not by channel": (lambda g: g.Mul(g.Conv("x", FILTERS[..., :1], strides=[1, 2]), SCALE.ravel()), ["Conv", "Mul"]),
}
FUSED = {
    "residual": (
        lambda g: g.Relu(g.Add(norm(g, g.Conv("x", FILTERS, **PADDED)), "x")),
        ["Conv + BatchNormalization + Add + Relu"],
    ),
    "branches that meet": (silu, ["Conv + Sigmoid + Mul"]),
    "depthwise": (lambda g: g.PRelu(g.Conv("x", FILTERS[:, :1], group=4), SCALE), ["Conv + PRelu"]),
    "second reader": (second_reader, ["Conv", "BatchNormalization", "Relu"]),
}


def fitted_and_checked(tmp_path, build):
    g = Onnx(x=(1, *SHAPE))
    outputs = build(g)
    path, frame = g.save(tmp_path / "m.onnx", *[outputs] if isinstance(outputs, str) else outputs), normal(0, *SHAPE)
    (made,) = models.run(path, [frame])
    for name, expected in models.by_onnxruntime(path, {"x": frame[None]}).items():
        assert models.error(made[name] if isinstance(made, dict) else made, expected) < 1e-5
    return harness.parse([{"network": {"model": path}}]).on_device[0].fitted(TensorSpec("float32", SHAPE))


@pytest.mark.parametrize("name", CASES)
def test_folding(tmp_path, name):
    build, kinds = CASES[name]
    assert [layer.kind for layer in fitted_and_checked(tmp_path, build).folded.layers] == kinds


@pytest.mark.parametrize("name", FUSED)
def test_fusion(tmp_path, name):
    build, kinds = FUSED[name]
    assert [layer.kind for layer in fitted_and_checked(tmp_path, build).fused.layers] == kinds


def test_activations_share_buffers_by_lifetime(tmp_path):
    g, x = Onnx(x=(1, *SHAPE)), "x"
    for _ in range(20):
        x = g.Relu(g.Add(g.Conv(g.Conv(x, FILTERS, **PADDED), FILTERS, **PADDED), x))
    stages = harness.parse([{"network": {"model": g.save(tmp_path / "m.onnx", x)}}])
    plan = stages.plan(TensorSpec("float32", SHAPE), harness.schedules()["cpu"], 1)
    assert len(plan.scratch) > 40
    assert plan.scratch_bytes == [plan.input.pitch] * 3
