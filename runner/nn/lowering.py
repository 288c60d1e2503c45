"""Gives each tensor of a graph its place in memory, and each layer its launches."""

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
    given: FrameSpec,
    made: TensorSpec,
    shown: Mapping[str, Tensor] | None = None,
) -> tuple[list[Launch], Buffer]:
    """The launches that make frames of `made` from those of `given` in `source`, and the buffer that they fill.

    Those frames hold the graph's outputs, or the tensors `shown`.
    """
    lowering = _Lowering(graph, device, is_half, _views(graph.inputs, source, given))
    for layer in graph.layers:
        lowering.add(layer)
    outputs = shown or graph.outputs
    only = lowering.view(next(iter(outputs.values())))
    if not isinstance(made, NamedSpec) and only.dtype == made.dtype and only.fills_its_buffer():
        assert isinstance(only.memory, Buffer)
        return lowering.launches, only.memory
    target = Buffer(made.nbytes)
    for name, tensor in outputs.items():
        lowering.label = f"network: output {name}"
        lowering.run(loops.copy(lowering.view(tensor), _views({name: tensor}, target, made)[tensor]))
    return lowering.launches, target


def _views(tensors: Mapping[str, Tensor], memory: Buffer, spec: FrameSpec) -> dict[Tensor, View]:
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
    def __init__(self, graph: Graph, device: DeviceInfo, is_half: bool, inputs: dict[Tensor, View]) -> None:
        self.launches: list[Launch] = []
        self.label = ""
        self._device, self._is_half, self._readers = device, is_half, graph.readers()
        self._views = inputs
        self._for_convolutions: dict[Tensor, View] = {}

    def view(self, tensor: Tensor) -> View:
        if tensor not in self._views:
            self._views[tensor] = View.of(tensor.array)
        return self._views[tensor]

    def run(self, loop: Loop) -> None:
        self.launches.append(loop.launch(self.label, self._device))

    def add(self, layer: Layer) -> None:
        self.label = f"network: {layer.kind} {layer.output.name}"
        self._views[layer.output] = (
            self._convolved(layer, layer.op) if isinstance(layer.op, Conv) else self._made(layer)
        )

    def _made(self, layer: Layer) -> View:
        op, inputs = layer.op, [self.view(each) for each in layer.inputs]
        if isinstance(op, Permute):
            return inputs[0].transposed(op.order)
        if isinstance(op, Reshape):
            return inputs[0].reshaped(layer.output.shape) or self._reshaped_by_copy(inputs[0], layer.output)
        if isinstance(op, ReduceWindow):
            return self._windowed(op, inputs[0], inputs[1], layer.output)
        largest = max(inputs, key=lambda view: (bool(view.pitch), np.prod(view.shape)))
        order = None if isinstance(op, Matmul) else largest.order
        out = self._new(layer.output, order, holds_halves=isinstance(op, Concat) and largest.dtype == HALF)
        if isinstance(op, Concat):
            start = 0
            for part in inputs:
                self.run(loops.copy(part, out.along(op.axis, part.shape[op.axis], start)))
                start += part.shape[op.axis]
        elif isinstance(op, Map):
            self.run(loops.elementwise(op, inputs, out))
        else:
            self.run(
                loops.argmax(op, inputs[0], out)
                if isinstance(op, ArgReduce)
                else loops.matmul(inputs[0], inputs[1], out)
            )
        return out

    def _new(self, tensor: Tensor, order: Shape | None, holds_halves: bool = False) -> View:
        """In fp16, only what convolutions touch is halved. That is most of the traffic, and spares sums of squares
        and pixel coordinates, which float16 cannot hold."""
        readers = self._readers[tensor]
        convolutions = [each for each in readers if each and isinstance(each.op, Conv)]
        is_halved = self._is_half and None not in readers and (holds_halves or convolutions == readers)
        dtype = HALF if is_halved and tensor.dtype == REAL else tensor.dtype
        return View.new(dtype, tensor.shape, channels_last(tensor.rank) if convolutions else order)

    def _reshaped_by_copy(self, x: View, tensor: Tensor) -> View:
        out = self._new(tensor, None, x.dtype == HALF)
        if (target := out.reshaped(x.shape)) is None:
            out = View.new(out.dtype, out.shape)
            target = replace(out, shape=x.shape, strides=dense_strides(x.shape))
        self.run(loops.copy(x, target))
        return out

    def _windowed(self, op: ReduceWindow, x: View, fill: View, tensor: Tensor) -> View:
        left = []
        for taps in op.taps:
            steps = set(np.diff(taps.indices[:, 0]).tolist())
            if op.mode == "take" and len(steps) < 2 and taps.indices.min() >= 0:
                x = x.along(taps.axis, len(taps.indices), int(taps.indices[0, 0]), max(steps, default=1))
            else:
                left.append(taps)
        passes = list(loops.window_passes(left))
        for taps_of_pass in passes:
            if taps_of_pass is passes[-1]:
                out = self._new(tensor, x.order, op.mode != "sum" and x.dtype == HALF)
            else:
                lengths = {taps.axis: len(taps.indices) for taps in taps_of_pass}
                out = View.new(tensor.dtype, tuple(lengths.get(*each) for each in enumerate(x.shape)), x.order)
            self.run(loops.window(op.mode, taps_of_pass, x, fill, out))
            x = out
        return x

    def _convolved(self, layer: Layer, op: Conv) -> View:
        x, filters, bias, *others = layer.inputs
        is_halved = self._is_half and None not in self._readers[layer.output]
        out = View.new(HALF if is_halved else REAL, layer.output.shape, channels_last(x.rank))
        source = self.view(x)
        extras = [
            _as_image(self._dense(each)) if each.value is None else np.resize(each.array.astype(REAL), out.shape[1])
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
            op.then or COPY,
            tuple(extras),
            self._is_half,
        )
        is_usual = conv.x.dtype in (REAL, HALF) and conv.x.strides[1] == 1
        if not (is_usual or algorithm_for(conv).takes_any_layout):
            conv = replace(conv, x=_as_image(self._dense(x)))
        self.launches += launches_for(conv)
        return out

    def _dense(self, tensor: Tensor) -> View:
        """Filling a buffer, channels last."""
        view, order = self.view(tensor), channels_last(tensor.rank)
        if view.dtype in (REAL, HALF) and view.fills_its_buffer(order):
            return view
        if tensor not in self._for_convolutions:
            self._for_convolutions[tensor] = View.new(HALF if self._is_half else REAL, tensor.shape, order)
            self.run(loops.copy(view, self._for_convolutions[tensor]))
        return self._for_convolutions[tensor]


def _pair(values: Shape, absent: int) -> Pair:
    *_, down, across = (absent, absent, *values)
    return down, across


def _as_image(view: View) -> View:
    """With two spatial axes."""
    strides = (view.strides[0], view.strides[1] if view.shape[1] > 1 else 1, *_pair(view.strides[2:], 0))
    return replace(view, shape=(*view.shape[:2], *_pair(view.shape[2:], 1)), strides=strides)
