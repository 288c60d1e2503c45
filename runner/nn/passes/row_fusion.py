"""Merges reductions along one axis with the elementwise layers around them, whatever operators they came from."""

from runner.nn.fused_ops import MAX_ROW_LENGTH, RowMap
from runner.nn.graph import REAL, Graph, Layer, Shape, Tensor, merged_kind, with_length
from runner.nn.ops import Map, MapStep, ReduceWindow

_MIN_ROW_LENGTH = 32  # Shorter rows are faster in vectors that run across them.
_MAX_STEPS, _MAX_INPUTS = 48, 16


def row_reduction(layer: Layer) -> tuple[int, str] | None:
    """Returns the axis and the key in ROW_REDUCTIONS of a layer that reduces the whole of one axis of floats."""
    op, x = layer.op, layer.inputs[0]
    if not isinstance(op, ReduceWindow) or op.taps[1:] or x.dtype != REAL or not op.taps[0].covers(x.shape):
        return None
    axis, _, weights = op.taps[0]
    if weights is None:
        return axis, f"row_{op.mode}"
    names = {1.0: "row_sum", weights.dtype.type(1 / weights.size).item(): "row_mean"}
    return (axis, names[weights.item(0)]) if weights.item(0) in names else None


def fuse_rows(graph: Graph) -> Graph:
    """Returns the graph with RowMaps. Each ends in a Map that spreads a reduction's result over its row again."""
    readers, producers = graph.readers(), graph.producers()
    positions = {layer: at for at, layer in enumerate(graph.layers)}

    def group_ending_in(last: Layer, axis: int) -> list[Layer]:
        """Returns the layers that fit such a RowMap, and whose results nothing outside it reads."""
        group, candidates = [last], {producers[each] for each in last.inputs if each in producers}
        while candidates and len(group) < _MAX_STEPS:
            candidates.remove(layer := max(candidates, key=positions.__getitem__))
            if _fits(layer, last.output.shape, axis) and all(each in group for each in readers[layer.output]):
                group.append(layer)
                candidates.update(producers[each] for each in layer.inputs if each in producers)
        return group[::-1]

    layers, merged = [], set[Layer]()
    for layer in reversed(graph.layers):
        if layer in merged:
            continue
        for axis in _spread_axes(layer):
            group = group_ending_in(layer, axis)
            if any(map(row_reduction, group)) and len((fused := _merged(group, axis)).inputs) <= _MAX_INPUTS:
                merged.update(group)
                layer = fused
                break
        layers.append(layer)
    return graph.with_layers(layers[::-1])


def _spread_axes(layer: Layer) -> list[int]:
    """Returns the axes along which a Map repeats an input that has one number for each row."""
    if not isinstance(layer.op, Map) or layer.is_integral:
        return []
    shape, computed = layer.output.shape, [each.shape for each in layer.inputs if each.value is None]
    return [
        axis
        for axis, length in enumerate(shape)
        if _MIN_ROW_LENGTH <= length <= MAX_ROW_LENGTH and with_length(shape, axis, 1) in computed
    ]


def _fits(layer: Layer, shape: Shape, axis: int) -> bool:
    if isinstance(layer.op, Map):
        return layer.output.dtype == REAL and layer.output.shape in (shape, with_length(shape, axis, 1))
    reduction = row_reduction(layer)
    return reduction is not None and reduction[0] == axis and layer.inputs[0].shape == shape


def _merged(group: list[Layer], axis: int) -> Layer:
    inputs, steps, numbers = list[Tensor](), list[MapStep](), dict[Tensor, int]()

    def number(tensor: Tensor) -> int:
        if tensor not in numbers:
            numbers[tensor] = len(inputs)
            inputs.append(tensor)
        return numbers[tensor]

    for layer in group:
        if reduction := row_reduction(layer):
            steps.append(MapStep(reduction[1], (number(layer.inputs[0]),)))
        elif isinstance(layer.op, Map):
            steps += layer.op.renumbered(list(map(number, layer.inputs)), len(steps))
        numbers[layer.output] = ~(len(steps) - 1)
    return Layer(merged_kind(*group), RowMap(axis, tuple(steps)), inputs, group[-1].output)
