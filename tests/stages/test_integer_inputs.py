"""The advice for a model that takes integers, which must work when it is followed."""

import re

import numpy as np
import onnx
import pytest
import yaml

from runner.errors import JobError
from runner.frames.spec import image_spec
from tests import harness
from tests.nn.models import Onnx

SOURCE = image_spec("yuv420p", 40, 30)


@pytest.mark.parametrize("before", [[], [{"convert": {"format": "rgb24"}}, "to_tensor"]])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32"])
@pytest.mark.parametrize("shape", [(6, 8, 3), (3, 6, 8), (1, 6, 8), (6, 8, 1), ("h", "w", 3), (3, "h", "w")])
def test_the_advice_works(tmp_path, before, dtype, shape):
    g = Onnx(x=(1, *shape))
    g.inputs[0].type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    network = {"network": {"model": g.save(tmp_path / "m.onnx", g.Cast("x", to=onnx.TensorProto.FLOAT))}}
    with pytest.raises(JobError) as refusal:
        harness.device_output([*before, network], SOURCE)
    advised = [yaml.safe_load(stage) for stage in re.findall(r"'(\w+: \{.*?\})'", refusal.value.message)]
    made = harness.device_output([*advised, network], SOURCE)
    assert made.shape == tuple({"h": 30, "w": 40}.get(side, side) for side in shape)
    assert ("bgr24" in refusal.value.message) == (shape[2] == 3)
