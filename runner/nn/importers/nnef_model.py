"""Reads NNEF models, in final or provisional graph text."""

import math
import re
from collections.abc import Mapping
from typing import Any

import nnef
import numpy as np

from runner.frames.nnef_tensor import parse_header
from runner.nn.builder import GraphBuilder
from runner.nn.graph import ModelError, Tensor
from runner.nn.importers.model import ImportedModel, Operation, Port, call
from runner.nn.importers.nnef_files import Archive, Folder
from runner.nn.importers.nnef_operators import OPERATORS, TYPES


class NnefModel(ImportedModel):
    supported = OPERATORS.keys()

    def __init__(self, files: Folder | Archive) -> None:
        try:
            graph = nnef.parse_string(_with_semicolons(files.graph.decode("utf-8-sig", "replace")))
        except (nnef.Error, ValueError) as error:
            raise ModelError(f"is not a valid NNEF graph: {error}") from None
        self._constants, externals, self.operations = {}, {}, []
        for each in graph.operations:
            writes = _identifiers(list(each.outputs.values()))
            if each.name == "external":
                sides = tuple(side or None for side in each.attribs["shape"])
                externals[writes[0]] = Port(writes[0], TYPES[each.dtype], sides)
            elif each.name == "variable":
                self._constants[writes[0]] = Tensor.constant(_variable(files, **each.attribs), writes[0])
            else:
                self.operations.append(Operation(each.name, _identifiers(list(each.inputs.values())), writes, each))
        self.inputs, self.outputs = [externals[name] for name in graph.inputs], list(map(str, graph.outputs))
        self.files = files.read_from

    def constants(self) -> dict[str, Tensor]:
        return self._constants

    def apply(self, b: GraphBuilder, operation: Operation, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        def resolved(given: Any) -> Any:
            if isinstance(given, list | tuple):
                return list(map(resolved, given))
            return tensors[given] if isinstance(given, nnef.Identifier) else Tensor.constant(given)

        attributes = dict(operation.source.attribs)
        if operation.kind in ("cast", "constant"):
            attributes["dtype"] = TYPES[operation.source.dtype]
        return call(OPERATORS[operation.kind], b, *resolved(list(operation.source.inputs.values())), **attributes)


def _identifiers(given: Any) -> list[str]:
    if isinstance(given, list | tuple):
        return [name for each in given for name in _identifiers(each)]
    return [str(given)] if isinstance(given, nnef.Identifier) else []


def _with_semicolons(text: str) -> str:
    """Provisional text has none. There a statement ends where the next assignment, or the body, does."""
    bare = re.sub(r"""('[^'\n]*'|"[^"\n]*")|#.*""", lambda found: found[1] or "", text)
    if re.match(r"\s*version\s+[\d.]+\s*;", bare):
        return bare
    ended = re.sub(r"\)(?=\s*(\}|[\[(]?\s*\w[\w\s,]*[\])]?\s*=[^=]))", ");", bare)
    return re.sub(r"(?m)^\s*(version\s+[\d.]+|extension\b[^\n;]*\w)", r"\g<0>;", ended)


def _variable(files: Folder | Archive, shape: list[int], label: str) -> Any:
    # As Khronos's own tools have it, a label that opens with a slash still counts from the folder.
    name = f"{label.lstrip('/')}.dat"
    content = files.read(name)
    if content is None:
        raise ModelError(f"lacks the weight file {name}")
    try:
        header = parse_header(content)
    except ValueError as problem:
        raise ModelError(f"has a weight file, {name}, that {problem}") from None
    if [side for side in header.shape if side != 1] != [side for side in shape if side != 1]:
        raise ModelError(f"declares {shape} for {name}, which holds {list(header.shape)}")
    stored, promised = len(content) - header.offset, math.prod(shape) * header.dtype.itemsize
    if stored != promised:
        raise ModelError(f"has {max(stored, 0)} bytes of data in {name}, whose header promises {promised}")
    return np.frombuffer(content, header.dtype, offset=header.offset).reshape(shape)
