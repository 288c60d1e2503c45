"""Compares each layer's result on a device with a NumPy evaluation of the unoptimised graph, for `--verify`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from runner.compute.device import DeviceInfo
from runner.compute.plan import Buffer, Plan, PlanSection
from runner.frames.spec import Array, NamedSpec
from runner.nn.fitting import FittedModel, split_frame
from runner.nn.functions import ROUNDINGS
from runner.nn.fused_ops import RowMap
from runner.nn.graph import REAL, Graph, Layer, Tensor
from runner.nn.lowering.layers import lower
from runner.nn.ops import Conv, Map, MapStep, Matmul, Permute, ReduceWindow, Reshape

TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}
_ROUNDING_SLACK = {"fp32": 0.02, "fp16": 0.5}  # In steps of a quantised tensor.
_MAX_BYTES_PER_RUN = 1 << 30
_MIN_NORM = 1e-30
_CANCELLED_SHARE = 0.01  # A sum's error is measured against at least this share of the sum of its terms' sizes.


def layer_results(
    fitted: FittedModel, device: DeviceInfo, precision: str, run: Callable[[Plan], Array]
) -> dict[Tensor, Array]:
    """Returns the output of every fused layer on the device. `run` runs a plan on the frame and returns its output."""
    graph, results = fitted.fused, dict[Tensor, Array]()
    for tensors in _outputs_per_run(graph.layers):
        outputs = {str(at): tensor for at, tensor in enumerate(tensors)}
        output_spec = NamedSpec.of({at: fitted.spec_of(each) for at, each in outputs.items()})
        source = Buffer(fitted.given.nbytes)
        steps, target = lower(graph, device, precision == "fp16", source, fitted.given, output_spec, outputs)
        sections, ends = (PlanSection((source,), slice(None), (target,)),), frozenset({source, target})
        plan = Plan(fitted.given, output_spec, 1, source, target, tuple(steps), sections, host_buffers=ends)
        results |= split_frame(outputs, output_spec, run(plan))
    return results


def first_wrong_layer(fitted: FittedModel, precision: str, frame: Array, results: Mapping[Tensor, Array]) -> str | None:
    """Returns a message about the first layer whose result is outside the tolerance, or None.

    Each layer's reference is computed from the device's own inputs to that layer, so that an error is reported where it
    arises.
    """
    graph, given = fitted.graph, split_frame(fitted.graph.inputs, fitted.given, frame)
    references = [each.evaluate(given, results) for each in _rounding_both_ways(graph, _ROUNDING_SLACK[precision])]
    values = {**references[0], **results}
    unchecked: dict[Tensor, tuple[int, Layer]] = {}
    for number, layer in enumerate(fitted.fused.layers, 1):
        # A tensor that rewriting has added has no reference. It is checked once it is reshaped, or with the next layer.
        maker = layer
        if isinstance(layer.op, Reshape | Permute) and layer.inputs[0] in unchecked:
            number, maker = unchecked[layer.inputs[0]]
        if layer.output not in references[0]:
            unchecked[layer.output] = number, maker
            continue
        actual, bounds = results[layer.output], [each[layer.output] for each in references]
        expected = np.clip(actual, np.min(bounds, axis=0), np.max(bounds, axis=0)) if bounds[1:] else bounds[0]
        error, tolerance = relative_error(actual, expected), TOLERANCES[precision] if _is_inexact(maker) else 0
        if error > tolerance:  # Only then, since the least norm takes another evaluation of the layer.
            error = relative_error(actual, expected, _least_norm(maker, values))
        if not error <= tolerance:
            advice = "; float16 holds at most 65504, so try fp32" if precision == "fp16" and np.isinf(error) else ""
            return (
                f"layer {number} ({maker.kind} '{layer.output.name}') differs from its reference by {error:.2g} "
                f"of its norm, and {precision} allows {TOLERANCES[precision]:g}{advice}"
            )
    return None


def _least_norm(layer: Layer, values: Mapping[Tensor, Array]) -> float:
    """Returns the least norm against which a layer's error is measured.

    The terms of a sum may cancel, as in the mean of normalised values, and then only their rounding errors are left.
    """
    op = layer.op
    is_product = isinstance(op, Matmul) or (isinstance(op, Conv) and not op.epilogue)
    is_sum = is_product or (isinstance(op, ReduceWindow) and op.mode == "sum")
    if not is_sum or layer.inputs[0].dtype != REAL:
        return 0
    sizes = layer.evaluate([abs(values[each] if each.value is None else each.value) for each in layer.inputs])
    return _CANCELLED_SHARE * float(np.linalg.norm(sizes[np.isfinite(sizes)].astype(float)))


def _rounding_both_ways(graph: Graph, slack: float) -> list[Graph]:
    """Returns the graph, and if it quantises, copies in which values within `slack` of a tie go down, and go up."""
    if not any(map(_quantizes, graph.layers)):
        return [graph]

    def shifted(layer: Layer, shift: float) -> Layer:
        assert isinstance(layer.op, Map)
        steps = MapStep("add", (0, 2)), MapStep(layer.op.steps[0].function, (~0, 1))
        return replace(layer, op=Map(steps), inputs=[*layer.inputs, Tensor.constant(shift)])

    return [graph] + [
        replace(graph, layers=[shifted(each, shift) if _quantizes(each) else each for each in graph.layers])
        for shift in (-slack, slack)
    ]


def _quantizes(layer: Layer) -> bool:
    return isinstance(layer.op, Map) and layer.op.steps[0].function in ROUNDINGS.values()


def _is_inexact(layer: Layer) -> bool:
    """Returns whether the layer's result is compared within a tolerance.

    That includes quantised results, since two steps in one layer may round in opposite directions.
    """
    last = layer.op.epilogue if isinstance(layer.op, Conv) else layer.op
    is_quantized = isinstance(last, Map | RowMap) and last.steps[-1].function in ROUNDINGS.values()
    return layer.output.dtype == REAL or is_quantized


def relative_error(actual: Array, expected: Array, least_norm: float = 0) -> float:
    """Returns the L2 norm of the difference over that of `expected`. A NaN or an infinity matches only itself."""
    is_finite = np.isfinite(expected)
    if (
        not np.array_equal(actual[~is_finite], expected[~is_finite], equal_nan=True)
        or not np.isfinite(actual[is_finite]).all()
    ):
        return np.inf
    finite = expected[is_finite].astype(float)
    return float(np.linalg.norm(actual[is_finite] - finite) / max(float(np.linalg.norm(finite)), least_norm, _MIN_NORM))


def _outputs_per_run(layers: list[Layer]) -> Iterator[list[Tensor]]:
    """Yields the layers' outputs in groups that are small enough to download from one run of the network."""
    tensors: list[Tensor] = []
    for layer in layers:
        if (
            tensors
            and sum(each.size * np.dtype(each.dtype).itemsize for each in (*tensors, layer.output)) > _MAX_BYTES_PER_RUN
        ):
            yield tensors
            tensors = []
        tensors.append(layer.output)
    if tensors:
        yield tensors
