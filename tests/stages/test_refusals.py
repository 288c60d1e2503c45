"""A stage that cannot take its input says why, and names the stage that would convert it."""

import re

import pytest

from runner.errors import JobError
from runner.frames.spec import TensorSpec, image_spec
from tests import harness

NV12, RGB, CHW = image_spec("nv12", 64, 48), image_spec("rgb24", 64, 48), TensorSpec("float32", (3, 48, 64))


@pytest.mark.parametrize(
    ("spec", "stage", "message"),
    [
        (NV12, "to_tensor", "convert: {format: rgb24}"),
        (CHW, {"resize": {"size": "8x8"}}, "to_image"),
        (CHW, {"convert": {"format": "gray"}}, "to_image"),
        (CHW, {"lut": {"gamma": 2}}, "to_image"),
        (RGB, "to_image", "convert"),
        (image_spec("yuyv422", 64, 48), "transpose", "convert"),
        (NV12, {"recursive_gaussian": {"sigma": 1, "order": 1}}, "convert"),
        (NV12, {"convert": {"format": "rgb24", "matrix": "bt709"}}, "write 'matrix: bt709' on the input"),
        (NV12, {"crop": {"size": "8x8", "x": 3}}, "splits a chroma sample"),
        (RGB, {"crop": {"size": "65x8"}}, "65x8 does not fit inside 64x48"),
        (RGB, {"pad": {"size": "70x70", "x": 7}}, "x up to 6"),
        (RGB, {"pad": {"size": "70x70", "fill": 256}}, "from 0 to 255"),
        (RGB, {"to_tensor": {"mean": [1, 2]}}, "each of 3 channels"),
        (RGB, {"to_tensor": {"mean": 1, "scale": 2}}, "either scale and bias, or mean and std"),
        (RGB, {"to_tensor": {"std": 0}}, "cannot be 0"),
        (RGB, {"to_tensor": {"mean": 1e10, "std": 1e-29}}, "float32 cannot hold mean / std"),
        (RGB, {"recursive_gaussian": {"sigma": 0.05}}, "from 0.1"),
        (RGB, {"recursive_gaussian": {"sigma": "2,5"}}, "decimals with a point"),
        (RGB, {"lut": {"table": [0, 256]}}, "256 at entry 1"),
        (RGB, {"lut": {"table": [0], "gamma": 2}}, "gamma"),
        (RGB, {"resize": {"size": "32768x32768"}}, "the limit is"),
        (RGB, {"resize": {"size": "32769x1"}}, "1 to 32768"),
    ],
)
def test_refusal(spec, stage, message):
    with pytest.raises(JobError, match=re.escape(message)):
        harness.parse([stage]).values(spec)
