"""Turns the nodes of an ONNX graph into operations, with each call of a local function replaced by its body."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import onnx
from onnx import helper

from runner import limits
from runner.nn.graph import ModelError, Tensor
from runner.nn.importers.model import Operation

_STANDARD_DOMAINS = ("", "ai.onnx")


class NodeArguments(NamedTuple):
    """The `source` of an Operation: what its operator's function is called with."""

    inputs: list[str]  # An empty name stands for an optional input that is left out.
    attributes: dict[str, Any]
    opset: int


class Subgraph(NamedTuple):
    """A model's graph, or a branch of an If, which may also read the tensors of the graphs around it."""

    constants: dict[str, Tensor]
    operations: list[Operation]
    outputs: list[str]

    def outer_reads(self) -> list[str]:
        own = {*self.constants, *(name for each in self.operations for name in each.writes)}
        reads = (*(name for each in self.operations for name in each.reads), *self.outputs)
        return [name for name in reads if name not in own]


class _Scope(NamedTuple):
    """Where a node stands: in the model's own graph, or in one call of a function."""

    opset: int
    prefix: str = ""  # Keeps the names in one call apart from those in another.
    arguments: Mapping[str, str] = {}  # The caller's name for each of the function's inputs and outputs.
    attributes: Mapping[str, Any] = {}  # The AttributeProtos of the call.

    def name(self, local: str | bytes) -> str:
        local = checked_name(local)
        return local and self.arguments.get(local, self.prefix + local)


class NodeReader:
    """Reads a model's graph. Only the `supported` operators get their attributes.

    `tensor` reads a TensorProto. For one of an unsupported type it returns the error, which becomes the attribute of a
    node and is raised only if an output needs that node.
    """

    def __init__(self, model: Any, supported: Collection[str], tensor: Callable[[Any], Tensor | ModelError]) -> None:
        self._functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self._supported, self._tensor, self._calls = supported, tensor, 0
        self._sizes: dict[tuple[int, int], int] = {}

    def read(self, graph: Any, opset: int) -> Subgraph:
        if self._count(graph.node, 0) > limits.MODEL_NODES:
            raise ModelError(f"has more than {limits.MODEL_NODES:,} nodes, counting a function's for each call")
        return self._subgraph(graph, _Scope(opset))

    def _count(self, nodes: Iterable[Any], depth: int) -> int:
        """Returns the number of nodes once every call is replaced, without replacing any."""
        if depth > limits.MODEL_NESTING:
            raise ModelError(
                f"nests functions and branches over {limits.MODEL_NESTING} deep, or has a function that calls itself"
            )
        total = 0
        for node in nodes:
            total += 1 + sum(self._count(each.g.node, depth + 1) for each in node.attribute if each.HasField("g"))
            if function := self._function_of(node):
                if (key := (id(function), depth)) not in self._sizes:
                    self._sizes[key] = self._count(function.node, depth + 1)
                total += self._sizes[key]
        return total

    def _function_of(self, node: Any) -> Any:
        """Returns the function that a node calls, or None if it is an operator."""
        return (
            None if _kind(node) in self._supported else self._functions.get((node.domain, node.op_type, node.overload))
        )

    def _subgraph(self, graph: Any, scope: _Scope) -> Subgraph:
        operations, constants = list(self._operations(graph.node, scope)), {}
        for each in graph.initializer:
            name, value = scope.name(each.name), self._tensor(each)
            if isinstance(value, Tensor):
                constants[name] = value
            else:
                operations.insert(
                    0, Operation("Constant", [], [name], NodeArguments([], {"value": value}, scope.opset))
                )
        return Subgraph(constants, operations, [scope.name(each.name) for each in graph.output])

    def _operations(self, nodes: Iterable[Any], scope: _Scope) -> Iterator[Operation]:
        for node in nodes:
            kind, inputs, outputs = _kind(node), list(map(scope.name, node.input)), list(map(scope.name, node.output))
            given = {
                each.name: scope.attributes.get(each.ref_attr_name) if each.ref_attr_name else each
                for each in node.attribute
            }
            given = {name: each for name, each in given.items() if each is not None}
            if function := self._function_of(node):
                yield from self._operations(function.node, self._call_scope(function, inputs, outputs, given, scope))
                continue
            attributes = {name: self._value(each, scope) for name, each in given.items() if kind in self._supported}
            branches = (each for each in attributes.values() if isinstance(each, Subgraph))
            reads = [*filter(None, inputs), *(name for branch in branches for name in branch.outer_reads())]
            yield Operation(kind, reads, outputs, NodeArguments(inputs, attributes, scope.opset))

    def _call_scope(
        self, function: Any, inputs: list[str], outputs: list[str], attributes: dict[str, Any], caller: _Scope
    ) -> _Scope:
        arguments = dict.fromkeys(function.input, "") | dict(zip(function.input, inputs, strict=False))
        arguments |= {own: name for own, name in zip(function.output, outputs, strict=False) if name}
        attributes = {each.name: each for each in function.attribute_proto} | attributes
        if any(each.HasField("g") for each in attributes.values()):
            raise ModelError(f"passes a graph to its function '{function.name}', which is not supported")
        self._calls += 1
        return _Scope(
            standard_opset(function) or caller.opset, f"{function.name}#{self._calls}/", arguments, attributes
        )

    def _value(self, attribute: Any, scope: _Scope) -> Any:
        try:
            value = helper.get_attribute_value(attribute)
        except ValueError as error:
            raise ModelError(f"has a damaged attribute '{attribute.name}': {error}") from None
        if isinstance(value, onnx.GraphProto):
            return self._subgraph(value, scope)
        if isinstance(value, onnx.TensorProto):
            return self._tensor(value)
        return as_text(value) if isinstance(value, bytes) else value


def _kind(node: Any) -> str:
    domain, name = checked_name(node.domain), checked_name(node.op_type)
    return name if domain in _STANDARD_DOMAINS else f"{domain}.{name}"


def standard_opset(owner: Any) -> int | None:
    """Returns the version of the standard operators that a model or a function names, if it names one."""
    return next((each.version for each in owner.opset_import if each.domain in _STANDARD_DOMAINS), None)


def checked_name(name: str | bytes) -> str:
    if isinstance(name, bytes):  # Protobuf returns bytes for a name that is not UTF-8.
        raise ModelError("is damaged: it has a name that is not text")
    return name


def as_text(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
