"""Reads NNEF models, in the syntax of either the final or the provisional standard."""

import math
import re
from collections.abc import Mapping
from typing import Any

import nnef
import numpy as np

from runner.frames.nnef_tensor import parse_header
from runner.nn.builder import GraphBuilder
from runner.nn.graph import ModelError, Tensor
from runner.nn.importers.model import ImportedModel, Operation, Port, call_operator
from runner.nn.importers.nnef_files import NnefArchive, NnefFolder
from runner.nn.importers.nnef_operators import OPERATORS, TYPES


class NnefModel(ImportedModel):
    supported = OPERATORS.keys()

    def __init__(self, files: NnefFolder | NnefArchive) -> None:
        try:
            graph = nnef.parse_string(_with_semicolons(files.graph.decode("utf-8-sig", "replace")))
        except (nnef.Error, ValueError) as error:
            raise ModelError(f"is not a valid NNEF graph: {error}") from None
        self._constants, externals, self.operations = {}, {}, []
        for each in graph.operations:
            writes = _identifiers(list(each.outputs.values()))
            if each.name == "external":
                dims = tuple(dim or None for dim in each.attribs["shape"])
                externals[writes[0]] = Port(writes[0], TYPES[each.dtype], dims)
            elif each.name == "variable":
                self._constants[writes[0]] = Tensor.constant(_read_variable(files, **each.attribs), writes[0])
            else:
                self.operations.append(Operation(each.name, _identifiers(list(each.inputs.values())), writes, each))
        self.inputs, self.outputs = [externals[name] for name in graph.inputs], list(map(str, graph.outputs))
        self.files, self.metadata = files.paths_read, {}

    def constants(self) -> dict[str, Tensor]:
        return self._constants

    def apply(self, b: GraphBuilder, operation: Operation, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        def resolved(argument: Any) -> Any:
            if isinstance(argument, list | tuple):
                return list(map(resolved, argument))
            return tensors[argument] if isinstance(argument, nnef.Identifier) else Tensor.constant(argument)

        attributes = dict(operation.source.attribs)
        if operation.kind in ("cast", "constant"):
            attributes["dtype"] = TYPES[operation.source.dtype]
        return call_operator(
            OPERATORS[operation.kind], b, *resolved(list(operation.source.inputs.values())), **attributes
        )


def _identifiers(argument: Any) -> list[str]:
    if isinstance(argument, list | tuple):
        return [name for each in argument for name in _identifiers(each)]
    return [str(argument)] if isinstance(argument, nnef.Identifier) else []


def _with_semicolons(text: str) -> str:
    """Returns graph text without comments, and with the semicolons that the parser needs.

    The provisional syntax has none: a statement ends where the next assignment starts, or where the body ends.
    """
    uncommented = re.sub(r"""('[^'\n]*'|"[^"\n]*")|#.*""", lambda found: found[1] or "", text)
    if re.match(r"\s*version\s+[\d.]+\s*;", uncommented):
        return uncommented
    terminated = re.sub(r"\)(?=\s*(\}|[\[(]?\s*\w[\w\s,]*[\])]?\s*=[^=]))", ");", uncommented)
    return re.sub(r"(?m)^\s*(version\s+[\d.]+|extension\b[^\n;]*\w)", r"\g<0>;", terminated)


def _read_variable(files: NnefFolder | NnefArchive, shape: list[int], label: str) -> Any:
    # As in Khronos's own tools, a label that starts with a slash is still relative to the model's folder.
    name = f"{label.lstrip('/')}.dat"
    content = files.read(name)
    if content is None:
        raise ModelError(f"lacks the weight file {name}")
    try:
        header = parse_header(content)
    except ValueError as problem:
        raise ModelError(f"has a weight file, {name}, that {problem}") from None
    if [dim for dim in header.shape if dim != 1] != [dim for dim in shape if dim != 1]:
        raise ModelError(f"declares {shape} for {name}, which holds {list(header.shape)}")
    stored, expected = len(content) - header.offset, math.prod(shape) * header.dtype.itemsize
    if stored != expected:
        raise ModelError(f"has {max(stored, 0)} bytes of data in {name}, whose header promises {expected}")
    return np.frombuffer(content, header.dtype, offset=header.offset).reshape(shape)
