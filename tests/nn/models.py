"""Writes small models, and runs them in runner and in onnxruntime."""

from functools import cache

import nnef
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from runner.frames.spec import NamedSpec, TensorSpec
from tests import harness
from tests.conftest import ROOT

SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the public models are not beside the checkout")
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}
onnxruntime.set_default_logger_severity(4)


class Onnx:
    """Builds a graph: `g.Relu(g.Conv("x", weights, pads=[1, 1, 1, 1]))`. Arrays become initializers."""

    def __init__(self, opset=17, **inputs):
        self.opset, self.nodes, self.constants = opset, [], []
        self.inputs = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in inputs.items()
        ]

    def __getattr__(self, kind):
        def add(*inputs, name=None, outputs=1, **attributes):
            made = [name or f"t{len(self.nodes)}_{at}" for at in range(outputs)]
            self.nodes.append(helper.make_node(kind, list(map(self.constant, inputs)), made, **attributes))
            return made if outputs > 1 else made[0]

        return add

    def constant(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def model(self, *outputs):
        graph = helper.make_graph(
            self.nodes, "g", self.inputs, list(map(helper.make_empty_tensor_value_info, outputs)), self.constants
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def save(self, path, *outputs, **options):
        onnx.save(self.model(*outputs), path, **options)
        return str(path)


def write_nnef(folder, text, weights):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "graph.nnef").write_text(text)
    for label, array in weights.items():
        (path := folder / f"{label.lstrip('/')}.dat").parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            nnef.write_tensor(file, np.asarray(array, np.float32))
    return str(folder)


def by_onnxruntime(model, feeds):
    """Returns onnxruntime's outputs by name. Its optimisations are off, so the reference has no folding of its own."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString() if isinstance(model, onnx.ModelProto) else model, options
    )
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, feeds), strict=True))


def run(model, frames, schedule="cpu", **keys):
    """Runs the model on `frames` and returns their outputs. A frame or an output may be a dict of arrays."""
    first = frames[0]
    if isinstance(first, dict):
        spec = NamedSpec.of({name: TensorSpec(array.dtype.name, array.shape) for name, array in first.items()})
        packed = np.zeros((len(frames), spec.nbytes), np.uint8)
        for row, frame in zip(packed, frames, strict=True):
            for name, part in spec.arrays(row).items():
                part[...] = frame[name]
        frames = packed
    else:
        spec = TensorSpec(first.dtype.name, first.shape)
    pipeline = [{"network": {"model": model, **keys}}]
    made, results = harness.device_output(pipeline, spec), harness.run(pipeline, spec, frames, schedule)
    return list(map(made.arrays, results)) if isinstance(made, NamedSpec) else results


def error(made, expected):
    """Returns the L2 norm of the difference over that of `expected`."""
    made, expected = np.asarray(made, float), np.asarray(expected, float)
    assert made.size == expected.size
    return np.linalg.norm(made.reshape(-1) - expected.reshape(-1)) / max(np.linalg.norm(expected), 1e-30)


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@cache
def real_schedules():
    """Returns the names of the schedules that run on the kind of device that they are written for.

    PoCL is slow to build the GPU's convolutions, so fewer tests run the GPU schedules on the CPU.
    """
    return [name for name in harness.schedules() if name == "cpu" or name.startswith("card")]
