"""Tests single convolutions whose sizes reach every algorithm, every tile shape, and the partial tiles at the edges."""

import math
from dataclasses import replace

import numpy as np
import pytest

from runner.nn.kernels import algorithms, tiles
from tests.nn import models
from tests.nn.models import Onnx, normal

# Channels in and out, the input's height and width, and the kernel's size, stride, padding and groups.
LAYERS = {
    "first": (3, 40, (37, 45), 7, 2, 3, 1),
    "pointwise": (128, 264, (15, 13), 1, 1, 0, 1),
    "narrow pointwise": (24, 16, (30, 31), 1, 1, 0, 1),
    "strided pointwise": (320, 72, (11, 9), 1, 2, 0, 1),
    "grouped pointwise": (128, 70, (9, 9), 1, 1, 0, 2),
    "3x3": (48, 80, (27, 30), 3, 1, 1, 1),
    "small 3x3": (144, 136, (7, 6), 3, 1, 1, 1),
    "unpadded 3x3": (35, 37, (18, 21), 3, 1, 0, 1),
    "strided 3x3": (64, 130, (14, 15), 3, 2, 1, 1),
    "depthwise": (40, 40, (19, 23), 3, 1, 1, 40),
    "strided depthwise": (32, 32, (20, 21), 5, 2, 2, 32),
}
CASES = [
    (schedule, precision)
    for schedule in models.real_schedules()
    for precision in ("fp32", "fp16")
    if schedule != "cpu" or precision == "fp32"
]


def residual_layers(folder, layer):
    """Saves a model that adds two such convolutions, and returns its path and input frames.

    Except for a network's first layer, a pool comes first, so that the input is laid out as it would be inside a
    network.
    """
    channels, out_channels, sides, size, stride, pad, groups = LAYERS[layer]
    g, keys = Onnx(x=(1, channels, *sides)), {"strides": [stride] * 2, "pads": [pad] * 4, "group": groups}
    x = "x" if layer == "first" else g.MaxPool("x", kernel_shape=[2, 2], pads=[0, 0, 1, 1])
    filters = normal(1, 2, out_channels, channels // groups, size, size) / math.sqrt(channels // groups * size**2)
    first, second = (g.Conv(x, each, normal(2, out_channels), **keys) for each in filters)
    return g.save(folder / "model.onnx", g.Relu(g.Add(first, second))), normal(3, 5, channels, *sides)


@pytest.mark.parametrize(("schedule", "precision"), CASES)
@pytest.mark.parametrize("layer", LAYERS)
def test_layers_agree_with_onnxruntime_whatever_the_batch(tmp_path, layer, schedule, precision):
    path, frames = residual_layers(tmp_path, layer)
    made = models.run(path, frames, schedule, precision=precision)
    for frame, found in zip(frames, made, strict=True):
        (expected,) = models.by_onnxruntime(path, {"x": frame[None]}).values()
        assert np.abs(found - expected[0]).max() < (1e-4 if precision == "fp32" else 2e-2)
    assert np.array_equal(models.run(path, frames[3:4], schedule, precision=precision)[0], made[3])


def test_a_launch_whose_program_is_refused_runs_its_fallback(tmp_path, monkeypatch):
    def refused(conv):
        (launch,) = tiles.launches(conv)
        return [replace(launch, program=replace(launch.program, source="not OpenCL"), fallback=launch)]

    monkeypatch.setattr(algorithms, "ALGORITHMS", (algorithms.Algorithm(lambda conv: True, refused),))
    path, frames = residual_layers(tmp_path, "narrow pointwise")
    (expected,) = models.by_onnxruntime(path, {"x": frames[:1]}).values()
    assert models.error(models.run(path, frames[:1], "gpu-on-cpu"), expected) < 1e-5
