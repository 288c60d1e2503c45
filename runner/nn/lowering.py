"""Lowers a graph to kernel launches: assigns device memory to each tensor, and picks the kernels for each layer."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from runner.compute.device import DeviceInfo
from runner.compute.plan import Buffer, Launch
from runner.frames.spec import FrameSpec, NamedSpec, NamedTensor, TensorSpec
from runner.nn.graph import HALF, REAL, Graph, Layer, Shape, Tensor
from runner.nn.kernels import loops
from runner.nn.kernels.algorithms import algorithm_for, launches_for
from runner.nn.kernels.convolution import Convolution, Pair
from runner.nn.kernels.loop import Loop
from runner.nn.kernels.source import COPY
from runner.nn.ops import ArgReduce, Concat, Conv, Map, Matmul, Permute, ReduceWindow, Reshape
from runner.nn.views import View, channels_last, dense_strides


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


class _Lowering:
    """The state of `lower` as it goes through the layers: the launches so far, and the view of each tensor."""

    def __init__(self, graph: Graph, device: DeviceInfo, is_half: bool, inputs: dict[Tensor, View]) -> None:
        self.launches: list[Launch] = []
        self.label = ""
        self._device, self._is_half, self._readers = device, is_half, graph.readers()
        self._views = inputs
        self._channels_last_copies: dict[Tensor, View] = {}

    def view(self, tensor: Tensor) -> View:
        if tensor not in self._views:
            self._views[tensor] = View.of(tensor.array)
        return self._views[tensor]

    def add_loop(self, loop: Loop) -> None:
        self.launches.append(loop.launch(self.label, self._device))

    def add(self, layer: Layer) -> None:
        self.label = f"network: {layer.kind} {layer.output.name}"
        self._views[layer.output] = (
            self._lower_conv(layer, layer.op) if isinstance(layer.op, Conv) else self._lower_other(layer)
        )

    def _lower_other(self, layer: Layer) -> View:
        op, inputs = layer.op, [self.view(each) for each in layer.inputs]
        if isinstance(op, Permute):
            return inputs[0].transposed(op.order)
        if isinstance(op, Reshape):
            return inputs[0].reshaped(layer.output.shape) or self._reshape_by_copy(inputs[0], layer.output)
        if isinstance(op, ReduceWindow):
            return self._lower_window(op, inputs[0], inputs[1], layer.output)
        largest = max(inputs, key=lambda view: (bool(view.pitch), np.prod(view.shape)))
        order = None if isinstance(op, Matmul) else largest.order
        out = self._allocate(layer.output, order, input_is_half=isinstance(op, Concat) and largest.dtype == HALF)
        if isinstance(op, Concat):
            start = 0
            for part in inputs:
                self.add_loop(loops.copy(part, out.along(op.axis, part.shape[op.axis], start)))
                start += part.shape[op.axis]
        elif isinstance(op, Map):
            self.add_loop(loops.elementwise(op, inputs, out))
        else:
            self.add_loop(
                loops.argmax(op, inputs[0], out)
                if isinstance(op, ArgReduce)
                else loops.matmul(inputs[0], inputs[1], out)
            )
        return out

    def _allocate(self, tensor: Tensor, order: Shape | None, input_is_half: bool = False) -> View:
        """Returns a view of a new buffer for `tensor`: channels last if a convolution reads it, or else in `order`.

        In fp16, only tensors that convolutions read or write, and copies of those, are stored as float16. They are most
        of the memory traffic. Sums of squares and pixel coordinates, which float16 cannot hold, stay in float32.
        """
        readers = self._readers[tensor]
        convolutions = [each for each in readers if each and isinstance(each.op, Conv)]
        stores_half = self._is_half and None not in readers and (input_is_half or convolutions == readers)
        dtype = HALF if stores_half and tensor.dtype == REAL else tensor.dtype
        return View.new(dtype, tensor.shape, channels_last(tensor.rank) if convolutions else order)

    def _reshape_by_copy(self, x: View, tensor: Tensor) -> View:
        out = self._allocate(tensor, None, x.dtype == HALF)
        if (target := out.reshaped(x.shape)) is None:
            out = View.new(out.dtype, out.shape)
            target = replace(out, shape=x.shape, strides=dense_strides(x.shape))
        self.add_loop(loops.copy(x, target))
        return out

    def _lower_window(self, op: ReduceWindow, x: View, fill: View, tensor: Tensor) -> View:
        remaining = []
        for taps in op.taps:
            steps = set(np.diff(taps.indices[:, 0]).tolist())
            # Evenly spaced indices with no fill are a slice, which needs only a new view.
            if op.mode == "take" and len(steps) < 2 and taps.indices.min() >= 0:
                x = x.along(taps.axis, len(taps.indices), int(taps.indices[0, 0]), max(steps, default=1))
            else:
                remaining.append(taps)
        passes = list(loops.window_passes(remaining))
        for taps_of_pass in passes:
            if taps_of_pass is passes[-1]:
                out = self._allocate(tensor, x.order, op.mode != "sum" and x.dtype == HALF)
            else:
                lengths = {taps.axis: len(taps.indices) for taps in taps_of_pass}
                out = View.new(tensor.dtype, tuple(lengths.get(*each) for each in enumerate(x.shape)), x.order)
            self.add_loop(loops.window(op.mode, taps_of_pass, x, fill, out))
            x = out
        return x

    def _lower_conv(self, layer: Layer, op: Conv) -> View:
        x, filters, bias, *others = layer.inputs
        stores_half = self._is_half and None not in self._readers[layer.output]
        out = View.new(HALF if stores_half else REAL, layer.output.shape, channels_last(x.rank))
        source = self.view(x)
        extras = [
            _as_image(self._dense_channels_last(each))
            if each.value is None
            else np.resize(each.array.astype(REAL), out.shape[1])
            for each in others
        ]
        kernel = _pair(filters.shape[2:], 1)
        conv = Convolution(
            self.label,
            self._device,
            _as_image(source),
            _as_image(out),
            filters.array.reshape(*filters.shape[:2], *kernel),
            bias.array,
            _pair(op.stride, 1),
            _pair(op.dilation, 1),
            _pair(op.before, 0),
            op.groups,
            op.epilogue or COPY,
            tuple(extras),
            self._is_half,
        )
        has_standard_layout = conv.x.dtype in (REAL, HALF) and conv.x.strides[1] == 1
        if not (has_standard_layout or algorithm_for(conv).takes_any_layout):
            conv = replace(conv, x=_as_image(self._dense_channels_last(x)))
        self.launches += launches_for(conv)
        return out

    def _dense_channels_last(self, tensor: Tensor) -> View:
        """Returns a float view of `tensor` that fills its buffer, channels last. Copies the tensor if it has to."""
        view, order = self.view(tensor), channels_last(tensor.rank)
        if view.dtype in (REAL, HALF) and view.fills_its_buffer(order):
            return view
        if tensor not in self._channels_last_copies:
            self._channels_last_copies[tensor] = View.new(HALF if self._is_half else REAL, tensor.shape, order)
            self.add_loop(loops.copy(view, self._channels_last_copies[tensor]))
        return self._channels_last_copies[tensor]


def _pair(values: Shape, default: int) -> Pair:
    """Returns the values for up to two spatial axes as (vertical, horizontal), with `default` for a missing axis."""
    *_, vertical, horizontal = (default, default, *values)
    return vertical, horizontal


def _as_image(view: View) -> View:
    """Returns the view as [N, C, H, W], with length 1 for any spatial axis that it lacks."""
    strides = (view.strides[0], view.strides[1] if view.shape[1] > 1 else 1, *_pair(view.strides[2:], 0))
    return replace(view, shape=(*view.shape[:2], *_pair(view.shape[2:], 1)), strides=strides)
