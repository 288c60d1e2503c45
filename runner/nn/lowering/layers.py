"""Lowers a graph to kernel launches: assigns device memory to each tensor, and picks the kernels for each layer."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from runner.compute.device import DeviceInfo
from runner.compute.plan import Buffer, Launch
from runner.frames.spec import FrameSpec, NamedSpec, NamedTensor, TensorSpec
from runner.nn.fused_ops import DotProductAttention, RowMap
from runner.nn.graph import HALF, Graph, Layer, Tensor
from runner.nn.indexing.lowering import lower_indexing
from runner.nn.kernels import loops, matmul, rows
from runner.nn.lowering.attention import lower_attention
from runner.nn.lowering.concat_places import part_places
from runner.nn.lowering.convolution import lower_conv, may_be_expansion, may_be_prologue
from runner.nn.lowering.placement import TensorPlacement
from runner.nn.lowering.pooling import pool_launches
from runner.nn.ops import ArgReduce, Concat, Conv, Map, Matmul, Permute, ReduceWindow, Reshape
from runner.nn.views import View, dense_strides


def lower(
    graph: Graph,
    device: DeviceInfo,
    is_half: bool,
    source: Buffer,
    input_spec: FrameSpec,
    output_spec: TensorSpec,
    outputs: Mapping[str, Tensor] | None = None,
) -> tuple[list[Launch], Buffer]:
    """Returns the launches that run `graph` on the frames in `source`, and the buffer that receives the output frames.

    The output frames hold the graph's outputs, or the tensors in `outputs` if that is given. `is_half` selects fp16.
    """
    lowering = _Lowering(graph, device, is_half, _views_in_frame(graph.inputs, source, input_spec))
    for layer in graph.layers:
        lowering.add(layer)
    outputs = outputs or graph.outputs
    first = lowering.view(next(iter(outputs.values())))
    if not isinstance(output_spec, NamedSpec) and first.dtype == output_spec.dtype and first.fills_its_buffer():
        assert isinstance(first.memory, Buffer)
        return lowering.launches, first.memory
    target = Buffer(output_spec.nbytes)
    for name, tensor in outputs.items():
        lowering.label = f"network: output {name}"
        lowering.add_loop(
            loops.copy(lowering.view(tensor), _views_in_frame({name: tensor}, target, output_spec)[tensor])
        )
    return lowering.launches, target


def _views_in_frame(tensors: Mapping[str, Tensor], memory: Buffer, spec: FrameSpec) -> dict[Tensor, View]:
    """Returns a view of each tensor at its place in the frames of `spec` that `memory` holds."""
    whole = NamedTensor("", TensorSpec(spec.dtype, spec.shape), 0)
    parts = {part.name: part for part in spec.parts} if isinstance(spec, NamedSpec) else dict.fromkeys(tensors, whole)
    views = {}
    for name, tensor in tensors.items():
        dtype, offset = parts[name].spec.dtype, parts[name].offset
        views[tensor] = View(
            memory, dtype, tensor.shape, dense_strides(tensor.shape), offset // np.dtype(dtype).itemsize
        )
    return views


def _label(layer: Layer) -> str:
    return f"network: {layer.kind} {layer.output.name}"


class _Lowering(TensorPlacement):
    """Adds the launches of each layer in turn."""

    def add(self, layer: Layer) -> None:
        self.label = _label(layer)
        if may_be_prologue(self, layer) or may_be_expansion(self, layer):
            self.deferred[layer.output] = layer
        else:
            self._views[layer.output] = self._lower(layer)

    def view(self, tensor: Tensor) -> View:
        """Returns the tensor's view. If its layer was deferred, that layer's launch is added first."""
        if tensor in self.deferred:
            layer, label = self.deferred.pop(tensor), self.label
            self.label = _label(layer)
            self._views[tensor], self.label = self._lower(layer), label
        return super().view(tensor)

    def _lower(self, layer: Layer) -> View:
        if isinstance(layer.op, Conv):
            return lower_conv(self, layer, layer.op)
        op, inputs = layer.op, [self.view(each) for each in layer.inputs]
        if isinstance(op, Permute):
            return inputs[0].transposed(op.order)
        if isinstance(op, Reshape):
            return inputs[0].reshaped(layer.output.shape) or self._reshape_by_copy(inputs[0], layer.output)
        if isinstance(op, ReduceWindow):
            return self._lower_window(layer, op, inputs[0], inputs[1])
        if isinstance(op, DotProductAttention):
            return lower_attention(self, layer, op)
        if not isinstance(op, Concat | Map | RowMap | ArgReduce | Matmul):
            return lower_indexing(self, layer)
        largest = max(inputs, key=lambda view: (bool(view.pitch), np.prod(view.shape)))
        if isinstance(op, Concat):
            return self._lower_concat(layer, op, largest)
        keeps_half = largest.dtype == HALF and self.is_only_normalised_or_multiplied(layer.output)
        out = self.allocate(layer.output, None if isinstance(op, Matmul) else largest.order, keeps_half)
        if isinstance(op, Map):
            self.add_loop(loops.elementwise(op, inputs, out))
        elif isinstance(op, ArgReduce):
            self.add_loop(loops.argmax(op, inputs[0], out))
        elif isinstance(op, RowMap):
            self.launches.append(rows.launch(self.label, self.device, op, inputs, out))
        else:
            self.launches.append(matmul.launch(self.label, self.device, inputs[0], inputs[1], out, self.is_half))
        return out

    def _lower_concat(self, layer: Layer, op: Concat, largest: View) -> View:
        """Copies the parts that are not in their places yet."""
        out = self.allocate(layer.output, largest.order, largest.dtype == HALF or self.has_place(layer.output))
        for part, place in zip(layer.inputs, part_places(layer.inputs, out, op.axis), strict=True):
            self.put(part, place)
        return out

    def _reshape_by_copy(self, x: View, tensor: Tensor) -> View:
        out = self.allocate(tensor, None, x.dtype == HALF)
        if (target := out.reshaped(x.shape)) is None:
            out = View.new(out.dtype, out.shape)
            target = replace(out, shape=x.shape, strides=dense_strides(x.shape))
        self.add_loop(loops.copy(x, target))
        return out

    def _lower_window(self, layer: Layer, op: ReduceWindow, x: View, fill: View) -> View:
        tensor = layer.output
        keeps_half = x.dtype == HALF and (op.mode != "sum" or self.has_place(tensor))
        pooled = self.allocate(tensor, x.order, keeps_half)
        if launches := pool_launches(self, layer, op, x, pooled):
            self.launches += launches
            return pooled
        remaining = []
        for taps in op.taps:
            if op.mode == "take" and (start_and_step := taps.as_slice()):
                x = x.along(taps.axis, len(taps.indices), *start_and_step)
            else:
                remaining.append(taps)
        passes = list(loops.window_passes(remaining))
        for taps_of_pass in passes:
            if taps_of_pass is passes[-1]:
                out = self.allocate(tensor, x.order, keeps_half)
            else:
                lengths = {taps.axis: len(taps.indices) for taps in taps_of_pass}
                out = View.new(tensor.dtype, tuple(lengths.get(*each) for each in enumerate(x.shape)), x.order)
            self.add_loop(loops.window(op.mode, taps_of_pass, x, fill, out))
            x = out
        return x
