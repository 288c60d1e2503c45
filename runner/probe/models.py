"""The facts about a model: its inputs and outputs, and whether it can run."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from runner.frames.sources.reader import BadFile
from runner.nn.compiled import MANIFEST
from runner.nn.fitting import FittedModel, fit
from runner.nn.graph import ModelError
from runner.nn.importers.model import Model, Port
from runner.nn.importers.nnef_files import GRAPH
from runner.nn.opening import open_model
from runner.supervisor.compilation import frame_of, frame_shape

_SUFFIXES = (".onnx", ".nnef", ".tgz", ".tar.gz", ".tar")
_TRIAL_SIDE = 224


def is_model(path: str) -> bool:
    if os.path.isdir(path):
        return any(os.path.isfile(os.path.join(path, name)) for name in (MANIFEST, GRAPH))
    return os.path.isfile(path) and path.lower().endswith(_SUFFIXES)


def facts_of_model(path: str, shapes: Mapping[str, tuple[int, ...]]) -> Iterator[tuple[str, Any]]:
    """Shapes are those of one frame, without the batch axis. `shapes` has those that the user gave, by input."""
    try:
        model = open_model(path, check_for_changes=False)
    except ModelError as problem:
        raise BadFile(str(problem)) from None
    yield "kind", "model"
    yield "inputs", [{"name": port.name, "dtype": port.dtype, "shape": frame_shape(port)} for port in model.inputs]
    yield from _trial(model, shapes).items()
    yield "metadata", model.metadata


def _trial(model: Model, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
    """Builds the model's graph, as the check of a job does. Without `shapes`, it guesses any length that is open."""
    last = model.last_tensors()
    facts: dict[str, Any] = {"outputs": _without_shapes(model.outputs), "last_tensors": _without_shapes(last)}
    try:
        model.check(model.outputs)
    except ModelError as problem:
        return facts | {"can_run": False, "problem": f"it {problem}"}
    open_inputs = [port for port in model.inputs if (shape := frame_shape(port)) is None or None in shape]
    guessed = {} if shapes else {port.name: _guess(port) for port in open_inputs}
    frame = frame_of(model, {**shapes, **guessed})
    try:
        fitted = fit(model, frame, ())
    except ModelError as problem:
        if guessed:
            return facts | {"can_run": None, "problem": f"give --shape, since with {frame} it {problem}"}
        return facts | {"can_run": False, "problem": f"it {problem}"}
    facts["outputs"] = _with_shapes(fitted)
    with suppress(ModelError):  # The outputs may not depend on a tensor that cannot be computed.
        facts["last_tensors"] = _with_shapes(fit(model, frame, tuple(last))) if last else []
    return facts | ({"tried_with": str(frame)} if open_inputs else {}) | {"can_run": True}


def _without_shapes(names: list[str]) -> list[dict[str, Any]]:
    return [{"name": name, "dtype": None, "shape": None} for name in names]


def _with_shapes(fitted: FittedModel) -> list[dict[str, Any]]:
    specs = {name: fitted.spec_of(tensor) for name, tensor in fitted.graph.outputs.items()}
    return [{"name": name, "dtype": spec.dtype, "shape": spec.shape} for name, spec in specs.items()]


def _guess(port: Port) -> tuple[int, ...]:
    shape = frame_shape(port) or (None, None, None)
    has_open_channels = len(shape) == 3 and shape[0] is None and shape[2] not in (1, 3, 4)
    return tuple(side or (3 if has_open_channels and axis == 0 else _TRIAL_SIDE) for axis, side in enumerate(shape))
