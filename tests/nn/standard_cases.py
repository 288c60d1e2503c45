"""The ONNX standard's own test cases for the supported operators."""

import warnings
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from runner.nn.importers.onnx_model import OnnxModel

OPERATORS = OnnxModel.supported

# For each operator, the index from which its inputs configure the layer, and so are constants in a real model.
CONSTANT_FROM = {
    **dict.fromkeys(("ConstantOfShape", "Range"), 0),
    **dict.fromkeys(("Conv", "ConvTranspose", "Dropout", "Expand", "Pad", "Reshape", "Resize", "Slice"), 1),
    **dict.fromkeys(("Split", "Squeeze", "Tile", "Unsqueeze", "Upsample", "TopK", "CumSum", "Trilu", "OneHot"), 1),
    **{"If": 0, "AffineGrid": 1, "NonMaxSuppression": 2},
    **{name: 1 for name in OPERATORS if name.startswith("Reduce")},
}


@cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = load_model_tests(kind="node")
    return {
        case.name.removeprefix("test_"): case
        for case in found
        if len(nodes := case.model.graph.node) == 1 and nodes[0].op_type in OPERATORS and "_expanded" not in case.name
    }


def prepared(case):
    """Returns the case's model with its constant inputs as initializers, the input frame, and the expected outputs."""
    model, (node,) = onnx.ModelProto(), case.model.graph.node
    model.CopyFrom(case.model)
    model.opset_import[0].version = max(model.opset_import[0].version, 7)  # Some have not changed since opset 1.
    given, expected = ([_array(each) for each in side] for side in case.data_sets[0])
    constants, frame = node.input[CONSTANT_FROM.get(node.op_type, len(node.input)) :], {}
    for port, array in zip(model.graph.input, given, strict=True):
        if isinstance(array, np.ndarray) and (port.name in constants or not array.size):
            model.graph.initializer.append(numpy_helper.from_array(array, port.name))
        else:
            frame[port.name] = array
    frame = {
        name: array.astype("f4") if str(getattr(array, "dtype", "")) == "bfloat16" else array
        for name, array in frame.items()
    }
    if not frame:
        model.graph.input.append(onnx.helper.make_tensor_value_info("unread", onnx.TensorProto.FLOAT, [1]))
        frame["unread"] = np.zeros(1, np.float32)
    return model, frame, dict(zip((port.name for port in model.graph.output), expected, strict=True))


def _array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


# The reasons for refusing a case, as docs/networks.md lists them, each with the phrases that mark its error messages.
EXCLUSIONS = {
    "types other than floats, integers of up to 63 bits, and booleans": ("has a tensor of type",),
    "empty tensors": ("makes nothing of", "zero-size array", "shape [-1, 0]", "has a window of 1"),
    "sequences and optional values": ("not supported: SequenceConstruct", "not supported: Optional"),
    "training mode": ("is in training mode",),
    "the indices of `MaxPool`": ("only an output that is not supported",),
}
