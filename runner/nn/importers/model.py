"""Model: a network as its file stores it, before any frame has settled its sizes."""

import difflib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from runner.compute.device import DeviceInfo
from runner.compute.plan import Program
from runner.nn.builder import GraphBuilder
from runner.nn.graph import Graph, ModelError, Tensor


class Port(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int | None, ...] | None  # None stands for what is free.


class Operation(NamedTuple):
    """One of the model's own operators."""

    kind: str
    reads: list[str]
    writes: list[str]
    source: Any  # The format's own record of it.


class Model(ABC):
    inputs: list[Port]
    outputs: list[str]
    files: list[str]  # All that it was read from.

    @abstractmethod
    def graph(self, inputs: dict[str, Tensor], outputs: Sequence[str]) -> Graph: ...

    @abstractmethod
    def check(self, outputs: Sequence[str]) -> None:
        """Raises ModelError if no frame could give those."""

    def binary_of(self, program: Program, device: DeviceInfo) -> bytes | None:
        return None


class ImportedModel(Model):
    operations: list[Operation]
    supported: Collection[str]

    @abstractmethod
    def constants(self) -> dict[str, Tensor]: ...

    @abstractmethod
    def apply(self, b: GraphBuilder, operation: Operation, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        """What the operation writes, or at least the first of that."""

    def check(self, outputs: Sequence[str]) -> None:
        self._needed_for(outputs)

    def _needed_for(self, outputs: Sequence[str]) -> list[Operation]:
        """Raises ModelError, with every unsupported operator among them."""
        known = [*(port.name for port in self.inputs), *(name for each in self.operations for name in each.writes)]
        require_known(outputs, [*self.outputs, *known])
        wanted, needed = set(outputs), []
        for operation in reversed(self.operations):
            if wanted.intersection(operation.writes):
                wanted.update(operation.reads)
                needed.append(operation)
        if unsupported := sorted({each.kind for each in needed} - set(self.supported)):
            raise ModelError(
                f"uses operators that are not supported: {', '.join(unsupported)}; 'outputs' can stop short of them"
            )
        return needed[::-1]

    def graph(self, inputs: dict[str, Tensor], outputs: Sequence[str]) -> Graph:
        b, tensors = GraphBuilder(), self.constants() | inputs
        for operation in self._needed_for(outputs):
            b.begin(operation.kind, operation.writes[0])
            first = len(b.layers)
            with _blaming(operation):
                _require(tensors, operation.reads)
                made = self.apply(b, operation, tensors)
            own = [layer.output for layer in b.layers[first:]]
            for name, tensor in zip(operation.writes, made, strict=False):
                tensors[name] = tensor
                if tensor in own:
                    tensor.name = name
        _require(tensors, outputs)
        return Graph(inputs, [], {name: tensors[name] for name in outputs}).with_layers(b.layers)


def require_known(names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            advice = f"did you mean '{close[0]}'?" if close else f"its first output is '{known[0]}'"
            raise ModelError(f"has no tensor '{name}'; {advice}")


def call(function: Callable[..., Any], *args: Any, **attributes: Any) -> list[Tensor]:
    """An operator is a function whose keywords are its attributes, so one that it does not know is refused."""
    try:
        inspect.signature(function).bind(*args, **attributes)
    except TypeError as error:
        raise ModelError(f"has inputs or attributes that are not supported: {error}") from None
    made = function(*args, **attributes)
    return [made] if isinstance(made, Tensor) else list(made)


def _require(tensors: Mapping[str, Tensor], names: Sequence[str]) -> None:
    for name in names:
        if name not in tensors:
            raise ModelError(f"needs '{name}', which nothing before it makes, or only an output that is not supported")


@contextmanager
def _blaming(operation: Operation) -> Iterator[None]:
    where = f"cannot run: the {operation.kind} that makes '{operation.writes[0]}'"
    try:
        with np.errstate(all="ignore"):
            yield
    except ModelError as problem:
        raise ModelError(f"{where} {problem}") from None
    # Attributes come straight from the file, and malformed ones fail in whatever arithmetic meets them first.
    except (ValueError, LookupError, TypeError, ArithmeticError, AttributeError) as error:
        raise ModelError(f"{where} does not fit its inputs or attributes ({error})") from None
