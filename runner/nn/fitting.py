"""Fits a model to the frames that it is given."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from runner.frames.spec import Array, FrameSpec, NamedSpec, TensorSpec
from runner.nn.batch import one_item
from runner.nn.builder import checked_shape
from runner.nn.folding import fold
from runner.nn.fusion import fuse
from runner.nn.graph import REAL, Graph, ModelError, Shape, Tensor
from runner.nn.importers.model import Model, Port

_FITS_KEPT = 4


@dataclass(frozen=True, eq=False)
class Fitted:
    graph: Graph  # As the model has it.
    given: FrameSpec
    is_batched: bool  # Whether the graph's tensors open with an axis for the batch, which frames lack.

    @cached_property
    def folded(self) -> Graph:
        return fold(self.graph)

    @cached_property
    def fused(self) -> Graph:
        return fuse(self.folded)

    @cached_property
    def made(self) -> TensorSpec:
        specs = {name: self.spec_of(tensor) for name, tensor in self.graph.outputs.items()}
        return NamedSpec.of(specs) if len(specs) > 1 else next(iter(specs.values()))

    def spec_of(self, tensor: Tensor) -> TensorSpec:
        shape = tensor.shape[1:] if self.is_batched and tensor.shape[:1] == (1,) else tensor.shape
        return TensorSpec("uint8" if tensor.dtype == "bool" else tensor.dtype, shape or (1,), self.given.playback)


def by_tensor(tensors: Mapping[str, Tensor], spec: FrameSpec, frame: Array) -> dict[Tensor, Array]:
    """A frame that holds a graph's inputs or outputs, taken apart."""
    arrays = spec.arrays(frame) if isinstance(spec, NamedSpec) else dict.fromkeys(tensors, frame)
    return {tensor: arrays[name].reshape(tensor.shape) for name, tensor in tensors.items()}


@lru_cache(_FITS_KEPT)
def fit(model: Model, spec: FrameSpec, outputs: tuple[str, ...]) -> Fitted:
    """Raises ModelError."""
    frames = _frames_by_port(model, spec)
    items = [port for port, frame in frames.items() if port.shape is None or len(frame.shape) < len(port.shape)]
    stored = {port.shape[0] or 1 if port.shape else 1 for port in items}
    batch = max(stored) if len(items) == len(frames) else 1
    inputs = {port.name: Tensor(port.name, _shape(port, frame, batch), port.dtype) for port, frame in frames.items()}
    graph = model.graph(inputs, outputs or model.outputs)
    for name, tensor in graph.outputs.items():
        if not tensor.size:
            raise ModelError(f"makes nothing of {spec}: its output '{name}' has the shape {list(tensor.shape)}")
    return Fitted(one_item(graph, batch) if batch > 1 else graph, spec, bool(items))


def wanted(port: Port) -> str:
    if port.shape is None:
        return port.dtype
    has_batch = len(port.shape) > 1
    return f"{port.dtype} [{', '.join(str(side or 'any') for side in port.shape[has_batch:])}]"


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


def _shape(port: Port, frame: FrameSpec, batch: int) -> Shape:
    declared = (None,) * (len(frame.shape) + 1) if port.shape is None else port.shape
    missing = len(declared) - len(frame.shape)
    shape = (batch, *[1] * (missing - 1), *frame.shape) if missing > 0 else frame.shape
    shape = () if (declared, shape) == ((), (1,)) else shape
    is_float = np.dtype(frame.dtype).kind == "f"
    is_of_type = is_float if port.dtype == REAL else np.can_cast(frame.dtype, port.dtype.replace("bool", "uint8"))
    is_of_shape = len(shape) == len(declared) and all(
        side in (None, has) for side, has in zip(declared, shape, strict=True)
    )
    if is_of_type and is_of_shape:
        return checked_shape(shape)
    advice = ""
    if not isinstance(frame, TensorSpec) or (port.dtype == REAL and not is_float):
        advice = "; put to_tensor before it"
    elif not is_of_shape and len(frame.shape) == 3 == len(declared) - 1:
        is_turned = sorted(frame.shape) == sorted(side or 0 for side in declared[1:])
        advice = (
            "; see to_tensor's 'layout', and resize's 'size' (width first)" if is_turned else "; resize sets the size"
        )
    raise ModelError(f"takes {wanted(port)} for '{port.name}', and gets {frame}{advice}")
