"""A 1x1 convolution and the depthwise one after it, which a CPU runs as one launch."""

import math

import numpy as np
import pytest

from runner.frames.spec import TensorSpec
from tests import harness
from tests.nn import models
from tests.nn.models import Onnx, normal
from tests.nn.test_blocks import conv

CPUS = [name for name in harness.schedules() if name.startswith("cpu")]
# Their other inputs are none, single numbers, a number for each channel, and the sum itself.
ACTIVATIONS = (
    lambda g, x, channels: x,
    lambda g, x, channels: g.Clip(x, -0.5, 1.0),
    lambda g, x, channels: g.PRelu(x, normal(5, channels, 1, 1)),
    lambda g, x, channels: g.Mul(x, g.Sigmoid(x)),
)


def kernels(path, frames, schedule="cpu"):
    spec, device = TensorSpec(frames.dtype.name, frames.shape[1:]), harness.schedules()[schedule]
    return [step.kernel for step in harness.parse([{"network": {"model": path}}]).plan(spec, device, 1).steps]


@pytest.mark.parametrize("schedule", CPUS)
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 24))])
def test_any_geometry_agrees_with_onnxruntime(tmp_path, seed, schedule):
    rng = np.random.default_rng(seed)
    given, channels = int(rng.integers(1, 40)), int(rng.choice([16, 21, 48, 72, 100]))
    size = int(rng.choice([5, 13, 31, 64])), int(rng.choice([5, 9, 57, 113, 130]))
    sides = rng.integers(2, 6, 2).tolist()
    pads, strides = rng.integers(0, sides * 2).tolist(), [int(rng.integers(1, 4)), int(rng.integers(1, 3))]
    first, second = (ACTIVATIONS[at] for at in rng.integers(len(ACTIVATIONS), size=2))
    g = Onnx(x=(1, given, *size))
    x = first(g, conv(g, "x", given, channels), channels)
    filters = normal(2, channels, 1, *sides) / math.sqrt(math.prod(sides))
    x = g.Conv(x, filters, normal(3, channels), group=channels, pads=pads, strides=strides)
    path, frames = g.save(tmp_path / "m.onnx", second(g, x, channels)), normal(seed, 3, given, *size)
    assert "conv_expansion" in kernels(path, frames, schedule)
    models.check(path, frames, schedule)


def test_it_reads_a_slice_of_several_images_and_writes_into_a_concatenation(tmp_path):
    g = Onnx(x=(1, 16, 6, 9))
    wide = conv(g, g.Reshape("x", [2, 8, 6, 9]), 8, 44)
    kept, changed = g.Split(wide, [24, 20], axis=1, outputs=2)
    changed = g.Add(conv(g, g.Relu(conv(g, changed, 20, 24, 1, 2)), 24, 24, 3, 4, group=24), kept)
    joined = conv(g, g.Concat(conv(g, kept, 24, 5, 1, 6), changed, axis=1), 29, 4, 1, 8)
    path, frames = g.save(tmp_path / "m.onnx", g.Reshape(joined, [1, -1])), normal(0, 3, 16, 6, 9)
    assert "conv_expansion" in kernels(path, frames)
    models.check(path, frames)
    assert models.first_wrong_layer(path, frames[0]) is None


@pytest.mark.slow
@pytest.mark.parametrize("reason", ["read twice", "residual", "dilated", "strided", "only padding"])
def test_other_pairs_stay_two_launches(tmp_path, reason):
    g = Onnx(x=(1, 16, 12, 14))
    x = conv(g, "x", 16, 16, strides=[1, 1 + (reason == "strided")])
    x = g.Add(x, "x") if reason == "residual" else x
    keys = {"dilated": {"dilations": [2, 2]}, "only padding": {"pads": [1, 3, 1, 4]}}.get(reason, {})
    made = conv(g, x, 16, 16, 3, 2, group=16, **keys)
    made = g.Mul(made, x) if reason == "read twice" else made
    path, frames = g.save(tmp_path / "m.onnx", made), normal(0, 2, 16, 12, 14)
    assert "conv_expansion" not in kernels(path, frames)
    models.check(path, frames)
