"""Reads .onnx files."""

import os
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, numpy_helper

from runner.nn.graph import ModelError, Tensor
from runner.nn.importers import onnx_attention, onnx_detections, onnx_einsum, onnx_fused, onnx_indexing, onnx_quantized  # noqa: F401 (they register their operators)
from runner.nn.importers.model import ImportedModel, Operation, Port, call_operator
from runner.nn.importers.onnx_nodes import NodeReader, Subgraph, as_text, checked_name, standard_opset
from runner.nn.importers.onnx_operators import OPERATORS, Context, element_type
from runner.nn.importers.onnx_padded import operator_for
from runner.nn.indexing.padding import PaddingBuilder

_OLDEST_OPSET = 7
_FOR_ONE_DEVICE = ("com.microsoft.nchwc.", "com.ms.internal.nhwc.", "com.microsoft.EPContext")
_FOUR_BIT_TYPES: dict[int, str] = {onnx.TensorProto.INT4: "int8", onnx.TensorProto.UINT4: "uint8"}


class OnnxModel(ImportedModel):
    supported = OPERATORS.keys()

    def __init__(self, path: str) -> None:
        try:
            model = onnx.load(path, "protobuf", load_external_data=False)
        except DecodeError:
            raise ModelError("is not a whole ONNX file; it may be cut short, or only a Git LFS pointer") from None
        graph, self._folder = model.graph, os.path.dirname(path)
        opset = standard_opset(model)
        if not graph.output or opset is None:
            raise ModelError("is not a whole ONNX file: it has no outputs, or names no opset")
        if opset < _OLDEST_OPSET:
            raise ModelError(f"is of opset {opset}, and {_OLDEST_OPSET} is the oldest that is supported")
        self.files = [path]
        self.metadata = {as_text(each.key): as_text(each.value) for each in model.metadata_props}
        self._constants, self.operations, self.outputs = NodeReader(model, OPERATORS, self._tensor).read(graph, opset)
        initializers = {each.name for each in graph.initializer}
        self.inputs = [_port(each) for each in graph.input if each.name not in initializers]

    def constants(self) -> dict[str, Tensor]:
        return self._constants

    def apply(self, b: PaddingBuilder, operation: Operation, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        names, attributes, opset = operation.source
        for value in attributes.values():
            if isinstance(value, ModelError):
                raise value
        inputs = [tensors[name] if name else None for name in names]
        while inputs and inputs[-1] is None:
            inputs.pop()

        def outputs_of(branch: Subgraph) -> list[Tensor]:
            return self.computed(b, branch.operations, ChainMap({}, branch.constants, tensors), branch.outputs)  # type: ignore[arg-type]

        c = Context(b, opset, len(operation.writes), outputs_of)
        return call_operator(operator_for(operation.kind, c, inputs), c, *inputs, **attributes)

    def refusal(self, unsupported: Sequence[str]) -> str:
        if special := [kind for kind in unsupported if kind.startswith(_FOR_ONE_DEVICE)]:
            return (
                f"was optimised by onnxruntime for one kind of hardware ({', '.join(special)}); use the original "
                "model, or save it at the optimisation level ORT_ENABLE_EXTENDED with the CPU provider"
            )
        return super().refusal(unsupported)

    def _tensor(self, proto: Any) -> Tensor | ModelError:
        try:
            dtype = _FOUR_BIT_TYPES.get(proto.data_type) or element_type(proto.data_type)
        except ModelError as unsupported:
            return unsupported
        try:
            if external_data_helper.uses_external_data(proto):
                location = external_data_helper.ExternalDataInfo(proto).location
                # onnx itself refuses a location outside the folder.
                external_data_helper.load_external_data_for_tensor(proto, self._folder)
                if (path := os.path.join(self._folder, location)) not in self.files:
                    self.files.append(path)
            tensor = Tensor.constant(numpy_helper.to_array(proto).astype(dtype, copy=False), proto.name)
            tensor.is_4_bit = proto.data_type in _FOUR_BIT_TYPES
            return tensor
        except (ValueError, TypeError, KeyError, OSError, onnx.checker.ValidationError) as error:
            raise ModelError(f"has missing or damaged weights for '{proto.name}': {error}") from None


def _port(value: Any) -> Port:
    declared = value.type.tensor_type
    dims = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in declared.shape.dim)
    return Port(
        checked_name(value.name), element_type(declared.elem_type), dims if declared.HasField("shape") else None
    )
