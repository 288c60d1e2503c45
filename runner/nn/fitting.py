"""Builds a model's graph for the shape of the frames that it is given, and explains any mismatch."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from runner.frames.spec import Array, FrameSpec, NamedSpec, TensorSpec
from runner.nn.batch import without_batch
from runner.nn.builder import checked_shape
from runner.nn.graph import REAL, Graph, ModelError, Shape, Tensor
from runner.nn.importers.model import Model, Port
from runner.nn.passes.attention_fusion import fuse_attention
from runner.nn.passes.folding import fold
from runner.nn.passes.fusion import fuse
from runner.nn.passes.gathering import gather_rows
from runner.nn.passes.hoisting import hoist
from runner.nn.passes.integer_folding import fold_integers
from runner.nn.passes.row_fusion import fuse_rows

_CACHE_SIZE = 4


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A model's graph for one frame spec, with its folded and fused forms. `fit` creates it for the `network` stage."""

    graph: Graph  # As imported, before folding and fusion.
    given: FrameSpec  # The spec of the input frames.
    is_batched: bool  # Whether the graph's tensors start with a batch axis, which frames lack.

    @cached_property
    def folded(self) -> Graph:
        return fold(hoist(fold_integers(self.graph)))

    @cached_property
    def fused(self) -> Graph:
        return gather_rows(fuse_rows(fuse(fuse_attention(self.folded))))

    @cached_property
    def made(self) -> TensorSpec:
        """The spec of the output frames: named tensors if the graph has several outputs."""
        specs = {name: self.spec_of(tensor) for name, tensor in self.graph.outputs.items()}
        return NamedSpec.of(specs) if len(specs) > 1 else next(iter(specs.values()))

    def spec_of(self, tensor: Tensor) -> TensorSpec:
        """Returns the spec of a frame that holds `tensor`, without the batch axis and with booleans as uint8."""
        shape = tensor.shape[1:] if self.is_batched and tensor.shape[:1] == (1,) else tensor.shape
        return TensorSpec("uint8" if tensor.dtype == "bool" else tensor.dtype, shape or (1,), self.given.playback)


def split_frame(tensors: Mapping[str, Tensor], spec: FrameSpec, frame: Array) -> dict[Tensor, Array]:
    """Splits a frame that holds a graph's inputs or outputs into an array for each tensor."""
    arrays = spec.arrays(frame) if isinstance(spec, NamedSpec) else dict.fromkeys(tensors, frame)
    return {tensor: arrays[name].reshape(tensor.shape) for name, tensor in tensors.items()}


@lru_cache(_CACHE_SIZE)
def fit(model: Model, spec: FrameSpec, outputs: tuple[str, ...]) -> FittedModel:
    """Returns the graph that computes `outputs`, or by default the model's own, from frames of `spec`.

    Raises ModelError if the model cannot take such frames or cannot compute those outputs.
    """
    frames = _frames_by_port(model, spec)
    batched_ports = [port for port, frame in frames.items() if port.shape is None or len(frame.shape) < len(port.shape)]
    stored_batches = {(port.shape[0] or 1) if port.shape else 1 for port in batched_ports}
    batch = max(stored_batches) if len(batched_ports) == len(frames) else 1
    inputs = {
        port.name: Tensor(port.name, _input_shape(port, frame, batch), port.dtype) for port, frame in frames.items()
    }
    graph = model.graph(inputs, outputs or model.outputs)
    for name, tensor in graph.outputs.items():
        if not tensor.size:
            raise ModelError(f"makes nothing of {spec}: its output '{name}' has the shape {list(tensor.shape)}")
    return FittedModel(without_batch(graph, batch) if batch > 1 else graph, spec, bool(batched_ports))


def wanted(port: Port) -> str:
    """Describes the frame that `port` takes, for messages: for example `float32 [3, any, any]`."""
    if port.shape is None:
        return port.dtype
    has_batch = len(port.shape) > 1
    return f"{port.dtype} [{', '.join(str(dim or 'any') for dim in port.shape[has_batch:])}]"


def _frames_by_port(model: Model, spec: FrameSpec) -> dict[Port, FrameSpec]:
    given = {part.name: part.spec for part in spec.parts} if isinstance(spec, NamedSpec) else {}
    if len(model.inputs) == 1 and not given:
        return {model.inputs[0]: spec}
    if not model.inputs:
        raise ModelError("has no inputs")
    if any(port.name not in given for port in model.inputs):
        ports = ", ".join(f"'{port.name}': {wanted(port)}" for port in model.inputs)
        raise ModelError(f"takes the named tensors {ports}, as an .npz file holds them, and gets {spec}")
    return {port: given[port.name] for port in model.inputs}


def _input_shape(port: Port, frame: FrameSpec, batch: int) -> Shape:
    """Returns the frame's shape with the leading axes that `port` adds. Raises ModelError on a mismatch."""
    declared = (None,) * (len(frame.shape) + 1) if port.shape is None else port.shape
    missing = len(declared) - len(frame.shape)
    shape = (batch, *[1] * (missing - 1), *frame.shape) if missing > 0 else frame.shape
    shape = () if (declared, shape) == ((), (1,)) else shape
    is_float = np.dtype(frame.dtype).kind == "f"
    type_matches = is_float if port.dtype == REAL else np.can_cast(frame.dtype, port.dtype.replace("bool", "uint8"))
    shape_matches = len(shape) == len(declared) and all(
        dim in (None, actual) for dim, actual in zip(declared, shape, strict=True)
    )
    if type_matches and shape_matches:
        return checked_shape(shape)
    advice = ""
    if port.dtype != REAL and (is_float or not isinstance(frame, TensorSpec)):
        advice = _advice_for_integers(port.dtype, declared[-3:])
    elif not isinstance(frame, TensorSpec) or (port.dtype == REAL and not is_float):
        advice = "; put to_tensor before it"
    elif not shape_matches and len(frame.shape) == 3 == len(declared) - 1:
        is_permuted = sorted(frame.shape) == sorted(dim or 0 for dim in declared[1:])
        advice = (
            "; see to_tensor's 'layout', and resize's 'size' (width first)" if is_permuted else "; resize sets the size"
        )
    raise ModelError(f"takes {wanted(port)} for '{port.name}', and gets {frame}{advice}")


def _advice_for_integers(dtype: str, sides: tuple[int | None, ...]) -> str:
    """Names the stages that make an image into a model's integer input, which to_tensor's floats cannot be."""
    channels_last = len(sides) == 3 and sides[2] in (1, 3, 4) and sides[0] not in (1, 3)
    if len(sides) < 3 or not (channels_last or sides[0] in (1, 3)):
        return ""
    channels, height, width = (sides[2], *sides[:2]) if channels_last else sides
    stages = [f"resize: {{size: {width}x{height}}}"] if width and height else []
    formats = {1: "gray", 3: "rgb24" if channels_last else "rgbp", 4: "rgba"}
    stages.append(f"convert: {{format: {formats[channels or 3]}}}")
    if dtype == "int8" or (channels_last and channels == 1):  # No pixel format has signed bytes, or a last axis of 1.
        stages.append(f"to_tensor: {{layout: {'hwc' if channels_last else 'chw'}}}")
        stages.append(f"expr: {{value: {'x - 128' if dtype == 'int8' else 'x'}, format: {dtype}}}")
    listed = ", ".join(f"'{stage}'" for stage in stages)
    advice = f"; it takes pixels, and not floats: make them from the image with {listed} alone"
    if width and height:
        advice += ". A resize may keep its 'fit'"
    return advice + (". For a model that wants BGR, convert to bgr24" if channels_last and channels == 3 else "")
