"""Quantises models with onnxruntime's own tools, and compares quantised results."""

import logging
import math

import numpy as np
from onnxruntime import quantization

from tests.nn.models import Onnx, normal

TYPES = {"u8": "QUInt8", "s8": "QInt8", "u16": "QUInt16", "s16": "QInt16", "u4": "QUInt4", "s4": "QInt4"}
logging.getLogger().addFilter(lambda record: "pre-processing" not in record.getMessage())


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, frames):
        self._feeds = ({"x": frame[None]} for frame in frames)

    def get_next(self):
        return next(self._feeds, None)


def statically(path, frames, form="QDQ", activations="s8", weights="s8", **keys):
    """Returns the path of a copy of the model that is calibrated on `frames`."""
    types = {
        "activation_type": quantization.QuantType[TYPES[activations]],
        "weight_type": quantization.QuantType[TYPES[weights]],
    }
    made = path.replace(".onnx", ".static.onnx")
    quantization.quantize_static(path, made, _Calibration(frames), quantization.QuantFormat[form], **types, **keys)
    return made


def dynamically(path, weights, **keys):
    made = path.replace(".onnx", ".dynamic.onnx")
    quantization.quantize_dynamic(path, made, weight_type=quantization.QuantType[TYPES[weights]], **keys)
    return made


def filters(seed, *shape):
    """Returns weights whose channels differ in range, so that a scale for each channel matters."""
    gains = np.random.default_rng(seed).uniform(0.3, 1.7, (shape[0], *[1] * (len(shape) - 1)))
    return normal(seed, *shape) * gains / math.sqrt(math.prod(shape[1:]))


def classifier(path, batch=1):
    """Saves a small network with each operator that onnxruntime quantises, and returns its path and some frames."""
    g, same = Onnx(x=(batch, 3, 30, 26)), {"pads": [1] * 4}
    x = g.Relu(g.Conv("x", filters(1, 24, 3, 3, 3), normal(2, 24), **same))
    x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], **same)
    y = g.Clip(g.Conv(x, filters(3, 24, 1, 3, 3), group=24, **same), 0.0, 6.0)
    x = g.Relu(g.Add(g.Conv(y, filters(4, 24, 24, 1, 1), normal(5, 24)), x))
    y = g.Conv(g.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1]), filters(6, 16, 24, 3, 3))
    x = g.Concat(g.Mul(y, g.Sigmoid(y)), g.LeakyRelu(g.Conv(x, filters(7, 16, 24, 1, 1)), alpha=0.1), axis=1)
    x = g.AveragePool(g.Resize(x, "", [1.0, 1, 2, 2]), kernel_shape=[3, 3], strides=[3, 3])
    tokens = g.MatMul(g.Transpose(g.Reshape(x, [batch, 32, -1]), perm=[0, 2, 1]), filters(8, 20, 32).T, name="tokens")
    scores = g.Gemm(g.Flatten(g.GlobalAveragePool(x)), filters(9, 10, 32), normal(10, 10), transB=1)
    model = g.model(tokens, g.Softmax(scores, name="scores"))
    for each in model.graph.output:
        each.type.tensor_type.elem_type = 1
    path.write_bytes(model.SerializeToString())
    return str(path), normal(11, 4, 3, 30, 26)
