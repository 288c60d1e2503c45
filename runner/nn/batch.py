"""Turns the graph of a stored batch into that of one item."""

from dataclasses import replace

from runner.nn.graph import Graph, Layer, ModelError, Tensor
from runner.nn.ops import ArgReduce, Concat, Conv, Matmul, Permute, ReduceWindow


def one_item(graph: Graph, batch: int) -> Graph:
    """Raises ModelError unless the items stay apart, along the first axis of every tensor."""
    shrunk: dict[Tensor, Tensor] = {}

    def item_of(tensor: Tensor, maker: str) -> Tensor:
        if tensor.value is not None and tensor.shape[:1] in ((), (1,)):
            return tensor
        if tensor not in shrunk:
            if not tensor.rank or tensor.shape[0] % batch:
                raise _mixing(maker, batch)
            shape = (tensor.shape[0] // batch, *tensor.shape[1:])
            items = None if tensor.value is None else tensor.value.reshape(batch, *shape)
            if items is not None and (items != items[0]).any():
                raise _mixing(maker, batch)
            shrunk[tensor] = replace(tensor, shape=shape, value=None if items is None else items[0])
        return shrunk[tensor]

    layers = []
    for layer in graph.layers:
        maker = f"the {layer.kind} that makes '{layer.output.name}'"
        if _mixes_items(layer):
            raise _mixing(maker, batch)
        data = 1 if isinstance(layer.op, Conv) else len(layer.inputs)
        inputs = [item_of(each, maker) for each in layer.inputs[:data]] + layer.inputs[data:]
        layers.append(replace(layer, inputs=inputs, output=item_of(layer.output, maker)))
    ends = ({name: item_of(each, f"'{name}'") for name, each in side.items()} for side in (graph.inputs, graph.outputs))
    return Graph(next(ends), layers, next(ends))


def _mixes_items(layer: Layer) -> bool:
    op = layer.op
    if isinstance(op, ReduceWindow):
        return any(taps.axis == 0 for taps in op.taps)
    if isinstance(op, Permute):
        return op.order[0] != 0
    return layer.output.rank == 2 if isinstance(op, Matmul) else isinstance(op, ArgReduce | Concat) and op.axis == 0


def _mixing(maker: str, batch: int) -> ModelError:
    return ModelError(
        f"cannot take frames one by one: {maker} mixes the {batch} items of its stored batch; "
        "export it with a batch of 1"
    )
