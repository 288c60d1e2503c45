"""Rewrites the graph of a model that was exported with a fixed batch size above 1, so that it takes one frame."""

from dataclasses import replace

from runner.nn.graph import Graph, Layer, ModelError, Tensor
from runner.nn.indexing.ops import Gather, Scatter
from runner.nn.ops import ArgReduce, Concat, Conv, Matmul, Permute, ReduceWindow


def without_batch(graph: Graph, batch: int) -> Graph:
    """Returns the graph for one item of a batch of `batch`.

    Raises ModelError unless the items are independent of each other and run along the first axis of every tensor.
    """
    item_tensors: dict[Tensor, Tensor] = {}

    def item_tensor(tensor: Tensor, origin: str) -> Tensor:
        if tensor.value is not None and tensor.shape[:1] in ((), (1,)):
            return tensor
        if tensor not in item_tensors:
            if not tensor.rank or tensor.shape[0] % batch:
                raise _mixed_items_error(origin, batch)
            shape = (tensor.shape[0] // batch, *tensor.shape[1:])
            items = None if tensor.value is None else tensor.value.reshape(batch, *shape)
            if items is not None and (items != items[0]).any():
                raise _mixed_items_error(origin, batch)
            item_tensors[tensor] = replace(tensor, shape=shape, value=None if items is None else items[0])
        return item_tensors[tensor]

    layers = []
    for layer in graph.layers:
        origin = f"the {layer.kind} that makes '{layer.output.name}'"
        if _mixes_items(layer):
            raise _mixed_items_error(origin, batch)
        # A convolution's filters and bias have no batch axis.
        batched_inputs = 1 if isinstance(layer.op, Conv) else len(layer.inputs)
        inputs = [item_tensor(each, origin) for each in layer.inputs[:batched_inputs]] + layer.inputs[batched_inputs:]
        layers.append(replace(layer, inputs=inputs, output=item_tensor(layer.output, origin)))
    graph_inputs = {name: item_tensor(each, f"'{name}'") for name, each in graph.inputs.items()}
    graph_outputs = {name: item_tensor(each, f"'{name}'") for name, each in graph.outputs.items()}
    return Graph(graph_inputs, layers, graph_outputs)


def _mixes_items(layer: Layer) -> bool:
    op = layer.op
    if isinstance(op, ReduceWindow):
        return any(taps.axis == 0 for taps in op.taps)
    if isinstance(op, Permute):
        return op.order[0] != 0
    if isinstance(op, Matmul):
        return layer.output.rank == 2
    return isinstance(op, ArgReduce | Concat | Gather | Scatter) and op.axis == 0


def _mixed_items_error(origin: str, batch: int) -> ModelError:
    return ModelError(
        f"cannot take frames one by one: {origin} mixes the {batch} items of its stored batch; "
        "export it with a batch of 1"
    )
