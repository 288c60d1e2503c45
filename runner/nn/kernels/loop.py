"""The launch of loop.cl. Shapes and strides reach it as data, so that layers of any size share one build."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from runner.compute.device import DeviceInfo
from runner.compute.plan import Constant, Launch, regroupable
from runner.compute.source import ints, parts_of, rounded_up
from runner.frames.spec import Array
from runner.nn.graph import Shape
from runner.nn.kernels import source
from runner.nn.ops import Map
from runner.nn.views import View

_CPU_WORK = 16384  # The reads of one work item: enough to hide its start, and few enough to share a layer out.
_GPU_GROUP, _GPU_LANES = 256, 8
_Axis = list[int]  # A length, and the stride of the output and of each operand.


@dataclass(frozen=True)
class Loop:
    """All its views have the shape of `out`."""

    body: str  # The name of its file, and of its kernel.
    out: View
    operands: Mapping[str, View]
    tables: Mapping[str, View] = field(default_factory=dict)  # Operands that the lanes of a vector must share.
    numbers: Mapping[str, int] = field(default_factory=dict)
    then: Map = source.COPY
    extras: Sequence[View] = ()  # The inputs of `then` after its first.
    defines: Mapping[str, str] = field(default_factory=dict)
    reads: int = 1  # For each item of the output.

    def launch(self, label: str, device: DeviceInfo) -> Launch:
        extras = {f"extra{at}": view for at, view in enumerate(self.extras)}
        operands = {**self.operands, **extras, **self.tables}
        views = [self.out, *operands.values()]
        is_integral = not any(view.dtype.startswith("float") for view in views)
        axes, rows = _merged_axes(views), 1
        columns = lanes = 1 if is_integral else _gpu_lanes(axes[0], len(self.tables))
        if device.uses_cpu_schedules:
            lanes = source.lanes_of(device, is_integral)
            axes = _with_vector_axis_first(axes, len(self.tables), lanes) if lanes > 1 else axes
            columns = min(axes[0][0], parts_of(_CPU_WORK, self.reads * lanes) * lanes)
            rows = parts_of(_CPU_WORK, self.reads * max(columns, lanes))
        items = parts_of(axes[0][0], columns) * parts_of(axes[1][0], rows) * math.prod(axis[0] for axis in axes[2:])
        geometry = [[len(axes), *(view.pitch for view in views)], [columns, *(view.offset for view in views)], *axes]
        program = source.program(
            device,
            ("loop.cl", f"{self.body}.cl"),
            lanes,
            self.then,
            is_integral,
            KERNEL=self.body,
            OUT=source.C_TYPES[self.out.dtype],
            **source.listed("OPERANDS", ((name, source.C_TYPES[view.dtype]) for name, view in operands.items())),
            **source.listed("EXTRAS", ((name,) for name in extras)),
            **source.listed("NUMBERS", ((name,) for name in self.numbers)),
            **self.defines,
        )
        memories = (view.memory for view in views)
        args = (Constant.of(np.array(geometry, np.int32)), *ints(rows), *memories, *ints(*self.numbers.values()))

        def launch_within(most: int) -> Launch:
            group = device.group_size(most)
            return Launch(label, program, self.body, args, (rounded_up(items, group),), (group,))

        return regroupable(launch_within, 1 if device.uses_cpu_schedules else _GPU_GROUP)


def table(rows: Array, axis: int, shape: Shape) -> View:
    """A view that points at `rows[i]` wherever the index along `axis` is i."""
    stored = View.of(rows)
    strides = tuple(rows.shape[1] if at == axis and len(rows) > 1 else 0 for at in range(len(shape)))
    return View(stored.memory, stored.dtype, shape, strides)


def _merged_axes(views: list[View]) -> list[_Axis]:
    """At least two, innermost first."""
    axes: list[_Axis] = []
    for axis in reversed(views[0].order):
        length, strides = views[0].shape[axis], [view.strides[axis] for view in views]
        if axes and strides == [stride * axes[-1][0] for stride in axes[-1][1:]]:
            axes[-1][0] *= length
        elif length > 1:
            axes.append([length, *strides])
    return axes + [[1, *[0] * len(views)] for _ in range(2 - len(axes))]


def _gpu_lanes(axis: _Axis, tables: int) -> int:
    """Finding its place costs a work item more than one item does."""
    return 1 if axis[0] % _GPU_LANES or any(axis[len(axis) - tables :]) else _GPU_LANES


def _with_vector_axis_first(axes: list[_Axis], tables: int, lanes: int) -> list[_Axis]:
    usable = [axis for axis in axes if not any(axis[len(axis) - tables :])]
    if not usable:
        return [[1, *[0] * (len(axes[0]) - 1)], *axes]
    best = max(usable, key=lambda axis: min(axis[0], lanes // 2))
    return [best, *(axis for axis in axes if axis is not best)]
