"""Reads .onnx files."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, helper, numpy_helper

from runner.nn.builder import GraphBuilder
from runner.nn.graph import ModelError, Tensor
from runner.nn.importers import onnx_quantized  # noqa: F401 (it registers its operators)
from runner.nn.importers.model import ImportedModel, Operation, Port, call_operator
from runner.nn.importers.onnx_operators import OPERATORS, Context, element_type

_OLDEST_OPSET = 7
_STANDARD_DOMAINS = ("", "ai.onnx")
_FOUR_BIT_TYPES: dict[int, str] = {onnx.TensorProto.INT4: "int8", onnx.TensorProto.UINT4: "uint8"}


class OnnxModel(ImportedModel):
    supported = OPERATORS.keys()

    def __init__(self, path: str) -> None:
        try:
            model = onnx.load(path, "protobuf", load_external_data=False)
        except DecodeError:
            raise ModelError("is not a whole ONNX file; it may be cut short, or only a Git LFS pointer") from None
        graph, self._folder = model.graph, os.path.dirname(path)
        self._opset = next((each.version for each in model.opset_import if each.domain in _STANDARD_DOMAINS), None)
        if not graph.output or self._opset is None:
            raise ModelError("is not a whole ONNX file: it has no outputs, or names no opset")
        if self._opset < _OLDEST_OPSET:
            raise ModelError(f"is of opset {self._opset}, and {_OLDEST_OPSET} is the oldest that is supported")
        names = [name for node in graph.node for name in (node.op_type, node.domain, *node.input, *node.output)]
        names += [each.name for each in (*graph.input, *graph.output, *graph.initializer)]
        if bytes in map(type, names):  # Protobuf returns bytes for a name that is not UTF-8.
            raise ModelError("is damaged: it has a name that is not text")
        self.files = [path]
        self.metadata = {_text(each.key): _text(each.value) for each in model.metadata_props}
        self._constants = {each.name: self._tensor(each) for each in graph.initializer}
        self.inputs = [_port(each) for each in graph.input if each.name not in self._constants]
        self.outputs = [each.name for each in graph.output]
        self.operations = [
            Operation(
                _kind(node),
                [name for name in node.input if name],
                list(node.output),
                (list(node.input), dict(self._attributes(node))),
            )
            for node in graph.node
        ]

    def constants(self) -> dict[str, Tensor]:
        return self._constants

    def apply(self, b: GraphBuilder, operation: Operation, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        names, attributes = operation.source
        inputs = [tensors[name] if name else None for name in names]
        while inputs and inputs[-1] is None:
            inputs.pop()
        assert self._opset is not None
        return call_operator(
            OPERATORS[operation.kind], Context(b, self._opset, len(operation.writes)), *inputs, **attributes
        )

    def _attributes(self, node: Any) -> Iterator[tuple[str, Any]]:
        for attribute in node.attribute if _kind(node) in OPERATORS else ():
            try:
                value = helper.get_attribute_value(attribute)
            except ValueError as error:
                raise ModelError(f"has a damaged attribute '{attribute.name}': {error}") from None
            if isinstance(value, onnx.TensorProto):
                value = self._tensor(value)
            yield attribute.name, _text(value) if isinstance(value, bytes) else value

    def _tensor(self, proto: Any) -> Tensor:
        try:
            if external_data_helper.uses_external_data(proto):
                location = external_data_helper.ExternalDataInfo(proto).location
                # onnx itself refuses a location outside the folder.
                external_data_helper.load_external_data_for_tensor(proto, self._folder)
                if (path := os.path.join(self._folder, location)) not in self.files:
                    self.files.append(path)
            dtype = _FOUR_BIT_TYPES.get(proto.data_type) or element_type(proto.data_type)
            tensor = Tensor.constant(numpy_helper.to_array(proto).astype(dtype, copy=False), proto.name)
            tensor.is_4_bit = proto.data_type in _FOUR_BIT_TYPES
            return tensor
        except (ValueError, TypeError, KeyError, OSError, onnx.checker.ValidationError) as error:
            raise ModelError(f"has missing or damaged weights for '{proto.name}': {error}") from None


def _text(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _kind(node: Any) -> str:
    return str(node.op_type if node.domain in _STANDARD_DOMAINS else f"{node.domain}.{node.op_type}")


def _port(value: Any) -> Port:
    declared = value.type.tensor_type
    dims = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in declared.shape.dim)
    return Port(value.name, element_type(declared.elem_type), dims if declared.HasField("shape") else None)
