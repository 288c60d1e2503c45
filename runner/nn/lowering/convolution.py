"""Lowers a convolution layer: lays its tensors out as its algorithm needs them, and adds that algorithm's launches."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from runner.compute.plan import Launch
from runner.frames.spec import Array
from runner.nn.graph import HALF, REAL, Layer, Shape, Tensor
from runner.nn.kernels import expansion
from runner.nn.kernels.algorithms import algorithm_for, launches_for
from runner.nn.kernels.convolution import Convolution, Pair
from runner.nn.kernels.source import COPY
from runner.nn.lowering.placement import TensorPlacement
from runner.nn.ops import Conv, Map, MapStep
from runner.nn.views import View, channels_last

_MAX_PROLOGUE_STEPS = 8  # Each tile of output channels computes them again.


def may_be_prologue(placement: TensorPlacement, layer: Layer) -> bool:
    """Returns whether the layer is elementwise, and only a 1x1 convolution reads it, which may compute it as it reads.

    Besides one whole tensor, it may read only one number for each channel, as batch normalisation before a convolution
    and the gate of squeeze-and-excite do.
    """
    made, found = layer.output, _only_convolution_of(placement, layer.output)
    if not found or not isinstance(layer.op, Map) or len(layer.op.steps) > _MAX_PROLOGUE_STEPS:
        return False
    reader, filters = found
    per_item = (*made.shape[:2], *[1] * (made.rank - 2))
    whole = [each for each in layer.inputs if each.value is None and each.shape == made.shape]
    rest = (each for each in layer.inputs if each not in whole)
    return (
        len(whole) == 1
        and reader.groups == math.prod(filters.shape[2:]) == 1
        and all(each.dtype == REAL for each in (made, *layer.inputs))
        and all(each.is_per_channel or (each.value is None and each.shape == per_item) for each in rest)
    )


def may_be_expansion(placement: TensorPlacement, layer: Layer) -> bool:
    """Returns whether the layer is a 1x1 convolution that only a depthwise one reads, which a CPU may run with it."""
    made, found = layer.output, _only_convolution_of(placement, layer.output)
    if not found or not isinstance(layer.op, Conv):
        return False
    reader, _ = found
    return (
        placement.device.uses_cpu_schedules
        and not placement.is_half
        and layer.op.scale is reader.scale is None
        and made.dtype == REAL
        and layer.op.groups == math.prod(layer.inputs[1].shape[2:]) == 1
        and reader.groups == made.shape[1] > 1
        and all(each.value is not None for each in layer.inputs[1:])
    )


def _only_convolution_of(placement: TensorPlacement, tensor: Tensor) -> tuple[Conv, Tensor] | None:
    """Returns the operation and the filters of a convolution, if being its input is the tensor's only use."""
    reader, *others = placement.readers[tensor]
    if others or not reader or not isinstance(reader.op, Conv) or tensor in reader.inputs[1:]:
        return None
    return reader.op, reader.inputs[1]


def lower_conv(placement: TensorPlacement, layer: Layer, op: Conv) -> View:
    x, out = layer.inputs[0], placement.allocate(layer.output, channels_last(layer.output.rank), input_is_half=True)
    described, before = _described(placement, layer, op, out), placement.deferred.get(x)
    if before and isinstance(before.op, Map) and (conv := _with_prologue(placement, before, described)):
        placement.launches += launches_for(conv)
    elif before and isinstance(before.op, Conv) and (launch := _with_expansion(placement, before, described)):
        placement.launches.append(launch)
    else:
        placement.launches += launches_for(_with_input(placement, x, op, described))
    return out


def _described(placement: TensorPlacement, layer: Layer, op: Conv, out: View) -> Callable[[View], Convolution]:
    """Returns a function that describes the layer, given the view of its input."""
    _, filters, bias, *others = layer.inputs
    return partial(
        Convolution,
        placement.label,
        placement.device,
        out=_as_image(out),
        filters=filters.array.reshape(*filters.shape[:2], *_pair(filters.shape[2:], 1)),
        bias=bias.array,
        stride=_pair(op.stride, 1),
        dilation=_pair(op.dilation, 1),
        before=_pair(op.before, 0),
        groups=op.groups,
        epilogue=op.epilogue or COPY,
        extras=tuple(_extra(placement, each) for each in others),
        is_half=placement.is_half,
    )


def _with_input(
    placement: TensorPlacement, x: Tensor, op: Conv, described: Callable[[View], Convolution]
) -> Convolution:
    """Returns the convolution of `x`, which is copied first if the algorithm cannot read its layout."""
    conv = described(_as_image(placement.view(x)))
    if op.scale is not None:
        conv = _with_integer_sums(conv, op.zero, op.scale)
    has_standard_layout = (conv.is_integer or conv.x.dtype in (REAL, HALF)) and conv.x.strides[1] == 1
    if has_standard_layout or algorithm_for(conv).takes_any_layout:
        return conv
    return replace(conv, x=_as_image(placement.channels_last_view(x)))


def _with_expansion(
    placement: TensorPlacement, layer: Layer, described: Callable[[View], Convolution]
) -> Launch | None:
    """Returns a launch that computes the 1x1 convolution `layer` with the depthwise one after it, if there is one."""
    assert isinstance(layer.op, Conv)
    between = View.new(REAL, layer.output.shape, channels_last(layer.output.rank))  # No launch gets its memory.
    first = _with_input(placement, layer.inputs[0], layer.op, _described(placement, layer, layer.op, between))
    second = described(_as_image(between))
    return expansion.launch(first, second) if expansion.applies(first, second) else None


def _extra(placement: TensorPlacement, tensor: Tensor) -> View | Array:
    if tensor.value is None:
        return _as_image(placement.channels_last_view(tensor))
    return tensor.value.astype(REAL).reshape(-1)


def _with_prologue(
    placement: TensorPlacement, layer: Layer, described: Callable[[View], Convolution]
) -> Convolution | None:
    """Returns the convolution that also computes the elementwise `layer` before it, or None if its algorithm cannot."""
    assert isinstance(layer.op, Map)
    inputs = sorted(layer.inputs, key=lambda each: each.value is not None or each.shape != layer.output.shape)
    conv = described(_as_image(placement.view(inputs[0])))
    gates = (placement.view(each) for each in inputs[1:] if each.value is None)
    if not all(each.fills_its_buffer() and each.dtype in (REAL, HALF) for each in gates):
        return None
    if not (conv.is_pointwise and conv.x.dtype in (REAL, HALF) and algorithm_for(conv).takes_prologue(conv)):
        return None
    prologue = Map(layer.op.renumbered(list(map(inputs.index, layer.inputs))))
    extras = tuple(_extra(placement, each) for each in inputs[1:])
    return replace(conv, prologue=prologue, input_extras=extras)


def _with_integer_sums(conv: Convolution, zero: int, scale: Array) -> Convolution:
    """Moves the scale and the bias into the epilogue. The sums start at `-zero * sum(filter)`, in place of the bias."""
    count = len(conv.extras)
    scaling = MapStep("mul", (0, count + 1)), MapStep("add", (~0, count + 2))
    # The epilogue reads the result of the scaling where it read the sum.
    steps = conv.epilogue.renumbered([~1, *range(1, count + 1)], len(scaling))
    starts = -zero * conv.filters.sum(axis=(1, 2, 3), dtype=np.int32)
    return replace(
        conv, bias=starts, zero=zero, epilogue=Map((*scaling, *steps)), extras=(*conv.extras, scale, conv.bias)
    )


def _pair(values: Shape, default: int) -> Pair:
    """Returns the values for up to two spatial axes as (vertical, horizontal), with `default` for a missing axis."""
    *_, vertical, horizontal = (default, default, *values)
    return vertical, horizontal


def _as_image(view: View) -> View:
    """Returns the view as [N, C, H, W], with length 1 for any spatial axis that it lacks."""
    strides = (view.strides[0], view.strides[1] if view.shape[1] > 1 else 1, *_pair(view.strides[2:], 0))
    return replace(view, shape=(*view.shape[:2], *_pair(view.shape[2:], 1)), strides=strides)
