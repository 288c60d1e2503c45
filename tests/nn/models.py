"""Writes small models, and runs them in runner and in onnxruntime."""

from functools import cache

import nnef
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from runner.frames.spec import NamedSpec, TensorSpec
from runner.nn import layer_check
from runner.nn.compiled import write_compiled
from tests import harness
from tests.conftest import ROOT

SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the public models are not beside the checkout")
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}
onnxruntime.set_default_logger_severity(4)


class Onnx:
    """Builds a graph: `g.Relu(g.Conv("x", weights, pads=[1, 1, 1, 1]))`. Arrays become initializers."""

    def __init__(self, opset=17, prefix="", **inputs):
        self.opset, self.prefix, self.nodes, self.constants = opset, prefix, [], []
        self.inputs = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in inputs.items()
        ]

    def __getattr__(self, kind):
        def add(*inputs, name=None, outputs=1, **attributes):
            made = [name or f"{self.prefix}t{len(self.nodes)}_{at}" for at in range(outputs)]
            self.nodes.append(helper.make_node(kind, list(map(self.constant, inputs)), made, **attributes))
            return made if outputs > 1 else made[0]

        return add

    def constant(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"{self.prefix}c{len(self.constants)}"))
        return self.constants[-1].name

    def model(self, *outputs):
        graph = helper.make_graph(
            self.nodes, "g", self.inputs, list(map(helper.make_empty_tensor_value_info, outputs)), self.constants
        )
        versions = {node.domain: 1 for node in self.nodes} | {"": self.opset}
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid(*each) for each in versions.items()], ir_version=10
        )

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


def check(path, frames, schedule="cpu", tolerance=1e-5, is_padded=False, model=None, **keys):
    """Checks each output for each frame against onnxruntime's. `model` may be a compiled form of the file at `path`."""
    for frame, made in zip(frames, run(model or path, frames, schedule, **keys), strict=True):
        for name, expected in by_onnxruntime(path, {"x": frame[None]}).items():
            found = made[name] if isinstance(made, dict) else made
            found = found if found.ndim == expected.ndim else found[None]
            found = without_padding(found, expected.shape) if is_padded else found
            assert found.shape == expected.shape, name
            assert error(found, expected) <= (tolerance if expected.dtype.kind == "f" else 0), name


def fitted(model, frame):
    return harness.parse([{"network": {"model": model}}]).on_device[0].fitted(TensorSpec(frame.dtype.name, frame.shape))


def first_wrong_layer(model, frame, schedule="cpu", precision="fp32"):
    """Returns what `--verify` says of the model's layers, which is None if they are all right."""
    graphs, device = fitted(model, frame), harness.execution_object(schedule)
    results = layer_check.layer_results(graphs, device.device, precision, lambda plan: device.run_one(plan, frame))
    return layer_check.first_wrong_layer(graphs, precision, frame, results)


def compiled(model, frame, folder):
    """Writes the model as `runner compile` does, but without kernels, and returns `folder`."""
    write_compiled(folder, fitted(model, frame).folded, harness.schedules()["cpu"], {})
    return folder


def without_padding(made, shape):
    """Returns the first rows of `made`, in the shape `shape`. All the others must be marked as padding."""
    used = tuple(slice(length) for length in shape)
    is_padding = np.ones(made.shape, bool)
    is_padding[used] = False
    np.testing.assert_array_equal(made[is_padding], np.nan if made.dtype.kind == "f" else -1)
    return made[used]


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@cache
def real_schedules():
    """Returns the names of the schedules that run on the kind of device that they are written for.

    PoCL is slow to build the GPU's convolutions, so fewer tests run the GPU schedules on the CPU.
    """
    return [name for name in harness.schedules() if name == "cpu" or name.startswith("card")]
