"""The base classes for models, and the steps that the ONNX and NNEF importers share."""

import difflib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from runner.compute.device import DeviceInfo
from runner.compute.plan import Program
from runner.nn.graph import Graph, ModelError, Tensor
from runner.nn.indexing.padding import PaddingBuilder

_NAMES_LISTED = 5
_LAST_LISTED = 8
_SHAPE_OPERATORS = ("Shape", "Size")


class Port(NamedTuple):
    """An input of a model, as its file declares it."""

    name: str
    dtype: str
    shape: tuple[int | None, ...] | None  # None for a free dimension, or for the whole shape if the rank is free.


class Operation(NamedTuple):
    """A node of the model's own graph, which the importer turns into any number of layers."""

    kind: str
    reads: list[str]
    writes: list[str]
    source: Any  # What the importer's `apply` needs from the file, such as the attributes.


class Model(ABC):
    """A network as its file stores it. Its sizes may be free until `fit` asks for the graph for a frame's shape."""

    inputs: list[Port]
    outputs: list[str]
    files: list[str]  # Every file that the model was read from.
    metadata: dict[str, str]  # What the exporter recorded, such as class names: ONNX's `metadata_props`.

    @abstractmethod
    def graph(self, inputs: dict[str, Tensor], outputs: Sequence[str]) -> Graph: ...

    @abstractmethod
    def check(self, outputs: Sequence[str]) -> None:
        """Raises ModelError if `outputs` cannot be computed, whatever the shape of the frames."""

    @abstractmethod
    def computed_names(self) -> Iterable[str]:
        """Returns the names of the tensors that depend on the values of the inputs, in the order of computing."""

    def last_tensors(self) -> list[str]:
        """Returns the names of the last few inner tensors, among which a classifier's embedding usually is."""
        return [name for name in self.computed_names() if name and name not in self.outputs][-_LAST_LISTED:]

    def require_tensors(self, names: Sequence[str], others: Iterable[str]) -> None:
        """Raises ModelError for a name that is neither one of the model's outputs nor of the `others`.

        The message lists the nearest names, the outputs, and the last tensors before those.
        """
        known = dict.fromkeys(filter(None, (*self.outputs, *others)))
        for name in names:
            if name not in known:
                near = _near_names(name, known)
                advice = f"did you mean {' or '.join(near)}? Its" if near else "its"
                listed = _quoted(self.outputs[:_NAMES_LISTED]) + (", ..." if self.outputs[_NAMES_LISTED:] else "")
                if last := self.last_tensors():
                    listed += f", and its last inner tensors are {_quoted(last)}; 'runner probe' gives their shapes"
                raise ModelError(f"has no tensor '{name}'; {advice} own outputs are {listed}")

    def binary_of(self, program: Program, device: DeviceInfo) -> bytes | None:
        """Returns a stored build of `program` for `device`, if there is one. Only compiled models have them."""
        return None


class ImportedModel(Model):
    """An ONNX or NNEF model, whose graph is built by applying its operations in order."""

    operations: list[Operation]
    supported: Collection[str]

    @abstractmethod
    def constants(self) -> dict[str, Tensor]: ...

    @abstractmethod
    def apply(self, b: PaddingBuilder, operation: Operation, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        """Adds the operation's layers and returns its outputs in order. Unsupported trailing outputs are left out."""

    def refusal(self, unsupported: Sequence[str]) -> str:
        """Returns the message for a model that needs the operators in `unsupported`."""
        return f"uses operators that are not supported: {', '.join(unsupported)}; 'outputs' can stop short of them"

    def check(self, outputs: Sequence[str]) -> None:
        known = [*(port.name for port in self.inputs), *(name for each in self.operations for name in each.writes)]
        self.require_tensors(outputs, known)
        self._needed(self.operations, outputs)

    def computed_names(self) -> Iterator[str]:
        varying = {port.name for port in self.inputs}
        for operation in self.operations:
            if operation.kind not in _SHAPE_OPERATORS and varying.intersection(operation.reads):
                varying.update(filter(None, operation.writes))
                yield from operation.writes[:1]  # Later ones, such as Dropout's mask, are seldom of use.

    def graph(self, inputs: dict[str, Tensor], outputs: Sequence[str]) -> Graph:
        self.check(outputs)
        b, results = PaddingBuilder(), {}
        for name, tensor in zip(
            outputs, self.computed(b, self.operations, self.constants() | inputs, outputs), strict=True
        ):
            b.begin("padding", name)
            results[name] = b.filled(tensor)
            if results[name] is not tensor:
                results[name].name = name
        b.shorten_suppressions()
        return Graph(inputs, [], results).with_layers(b.layers)

    def computed(
        self,
        b: PaddingBuilder,
        operations: Sequence[Operation],
        tensors: MutableMapping[str, Tensor],
        outputs: Sequence[str],
    ) -> list[Tensor]:
        """Applies the operations that `outputs` depend on, adds their results to `tensors`, and returns `outputs`."""
        for operation in self._needed(operations, outputs):
            b.begin(operation.kind, operation.writes[0])
            first = len(b.layers)
            with _errors_naming(operation):
                _require_computed(tensors, operation.reads)
                results = self.apply(b, operation, tensors)
            new_tensors = [layer.output for layer in b.layers[first:]]
            for name, tensor in zip(operation.writes, results, strict=False):
                tensors[name] = tensor
                # A compiled model outputs a tensor as it is, so one with unmarked padding must not be found by name.
                if name and tensor in new_tensors and tensor not in b.used_rows:
                    tensor.name = name
        _require_computed(tensors, outputs)
        return [tensors[name] for name in outputs]

    def _needed(self, operations: Sequence[Operation], outputs: Sequence[str]) -> list[Operation]:
        """Returns the operations that `outputs` depend on. Raises a ModelError that lists any unsupported ones."""
        wanted, needed = set(outputs), []
        for operation in reversed(operations):
            if wanted.intersection(operation.writes):
                wanted.update(operation.reads)
                needed.append(operation)
        if unsupported := sorted({each.kind for each in needed} - set(self.supported)):
            raise ModelError(self.refusal(unsupported))
        return needed[::-1]


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)


def _near_names(name: str, known: Collection[str]) -> list[str]:
    """Returns the names that contain `name` or resemble it, quoted, the nearest first. Case is ignored."""
    wanted, by_lower_case = name.lower(), {each.lower(): each for each in known}
    # Exporters write long paths, of which a user may give only a part.
    containing = sorted((each for each in by_lower_case if wanted in each), key=len)
    near = dict.fromkeys([*containing, *difflib.get_close_matches(wanted, by_lower_case, _NAMES_LISTED)])
    return [f"'{by_lower_case[each]}'" for each in near][:_NAMES_LISTED]


def call_operator(function: Callable[..., Any], *args: Any, **attributes: Any) -> list[Tensor]:
    """Calls an operator's function and returns its outputs as a list.

    The function's keywords are the attributes that it supports, so any other attribute raises ModelError.
    """
    try:
        inspect.signature(function).bind(*args, **attributes)
    except TypeError as error:
        raise ModelError(f"has inputs or attributes that are not supported: {error}") from None
    results = function(*args, **attributes)
    return [results] if isinstance(results, Tensor) else list(results)


def _require_computed(tensors: Mapping[str, Tensor], names: Sequence[str]) -> None:
    for name in names:
        if name not in tensors:
            raise ModelError(f"needs '{name}', which nothing before it makes, or only an output that is not supported")


@contextmanager
def _errors_naming(operation: Operation) -> Iterator[None]:
    """Turns an error from importing `operation` into a ModelError that names the operation."""
    where = f"cannot run: the {operation.kind} that makes '{operation.writes[0]}'"
    try:
        with np.errstate(all="ignore"):
            yield
    except ModelError as problem:
        raise ModelError(f"{where} {problem}") from None
    # Attributes come straight from the file, and malformed ones fail in whatever arithmetic uses them first.
    except (ValueError, LookupError, TypeError, ArithmeticError, AttributeError) as error:
        raise ModelError(f"{where} does not fit its inputs or attributes ({error})") from None
