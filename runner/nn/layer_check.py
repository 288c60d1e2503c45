"""Compares each layer's result on a device with a NumPy evaluation of the graph as the model has it."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from runner.compute.device import DeviceInfo
from runner.compute.plan import Buffer, Plan
from runner.frames.spec import Array, NamedSpec
from runner.nn.fitting import Fitted, by_tensor
from runner.nn.graph import REAL, Layer, Tensor
from runner.nn.lowering import lower

TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}
_BYTES_A_RUN = 1 << 30
_DENORMAL = 1e-30


def layer_results(
    fitted: Fitted, device: DeviceInfo, precision: str, run: Callable[[Plan], Array]
) -> dict[Tensor, Array]:
    """`run` gives the bytes that a plan makes of the frame."""
    graph, results = fitted.fused, dict[Tensor, Array]()
    for tensors in _in_runs(graph.layers):
        shown = {str(at): tensor for at, tensor in enumerate(tensors)}
        made, source = (
            NamedSpec.of({at: fitted.spec_of(each) for at, each in shown.items()}),
            Buffer(fitted.given.nbytes),
        )
        steps, target = lower(graph, device, precision == "fp16", source, fitted.given, made, shown)
        results |= by_tensor(shown, made, run(Plan(fitted.given, made, 1, source, target, tuple(steps))))
    return results


def first_wrong_layer(fitted: Fitted, precision: str, frame: Array, results: Mapping[Tensor, Array]) -> str | None:
    """Each layer's reference starts from the device's own inputs to it, so that an error shows where it arises."""
    graph = fitted.graph
    expected = graph.evaluate(by_tensor(graph.inputs, fitted.given, frame), results)
    for number, layer in enumerate(fitted.fused.layers, 1):
        error = relative_error(results[layer.output], expected[layer.output])
        if not error <= (TOLERANCES[precision] if layer.output.dtype == REAL else 0):
            advice = "; float16 holds at most 65504, so try fp32" if precision == "fp16" and np.isinf(error) else ""
            return (
                f"layer {number} ({layer.kind} '{layer.output.name}') differs from its reference by {error:.2g} "
                f"of its norm, and {precision} allows {TOLERANCES[precision]:g}{advice}"
            )
    return None


def relative_error(made: Array, expected: Array) -> float:
    """By L2 norm. A NaN or an infinity matches only itself."""
    is_finite = np.isfinite(expected)
    if (
        not np.array_equal(made[~is_finite], expected[~is_finite], equal_nan=True)
        or not np.isfinite(made[is_finite]).all()
    ):
        return np.inf
    numbers = expected[is_finite].astype(float)
    return float(np.linalg.norm(made[is_finite] - numbers) / max(float(np.linalg.norm(numbers)), _DENORMAL))


def _in_runs(layers: list[Layer]) -> Iterator[list[Tensor]]:
    tensors: list[Tensor] = []
    for layer in layers:
        if (
            tensors
            and sum(each.size * np.dtype(each.dtype).itemsize for each in (*tensors, layer.output)) > _BYTES_A_RUN
        ):
            yield tensors
            tensors = []
        tensors.append(layer.output)
    if tensors:
        yield tensors
