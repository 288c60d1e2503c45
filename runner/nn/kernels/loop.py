"""Plans launches of loop.cl, the generic kernel that computes each element of an output from strided operands.

Shapes and strides are passed as data, so that layers of any size share one build.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from runner.compute.device import DeviceInfo
from runner.compute.plan import Constant, Launch
from runner.compute.source import ints, launch_of_items
from runner.frames.spec import Array
from runner.nn.graph import Shape
from runner.nn.kernels import source
from runner.nn.ops import Map
from runner.nn.views import View
from runner.rounding import ceil_div

# Enough to amortise the start of a work item, and few enough that a layer still spreads over the cores.
_CPU_READS_PER_WORK_ITEM = 16384
_GPU_GROUP, _GPU_LANES = 256, 8
_Axis = list[int]  # A length, and the stride of the output and of each operand.


@dataclass(frozen=True)
class Loop:
    """A layer as a loop over the elements of `out`. Every view has been broadcast to the shape of `out`."""

    body: str  # The stem of the .cl file that defines COMPUTE, which also names the kernel.
    out: View
    operands: Mapping[str, View]
    tables: Mapping[str, View] = field(default_factory=dict)  # Operands that all lanes of a vector must share.
    scalars: Mapping[str, int] = field(default_factory=dict)  # Integer arguments that the body reads by name.
    epilogue: Map = source.COPY
    extras: Sequence[View] = ()  # The inputs of `epilogue` after its first.
    defines: Mapping[str, str] = field(default_factory=dict)
    gpu_defines: Mapping[str, str] = field(default_factory=dict)
    reads: int = 1  # The reads for each element of the output, by which CPU work items are sized.
    # The distances by whose multiples the body moves away from an operand's position, if they are known.
    moves: Sequence[int] | None = None
    in_floats: bool = False  # Whether to compute in floats, which come in vectors, even if every view holds integers.

    def launch(self, label: str, device: DeviceInfo) -> Launch:
        extras = {f"extra{at}": view for at, view in enumerate(self.extras)}
        operands = {**self.operands, **extras, **self.tables}
        views = [self.out, *operands.values()]
        is_integral = not self.in_floats and not any(view.dtype.startswith("float") for view in views)
        axes, rows = merged_axes(views), 1
        columns = lanes = 1 if is_integral else _gpu_lanes(axes[0], len(self.tables))
        if device.uses_cpu_schedules:
            lanes = source.vector_lanes(device, is_integral)
            axes = _with_vector_axis_first(axes, len(self.tables), lanes) if lanes > 1 else axes
            columns = min(axes[0][0], ceil_div(_CPU_READS_PER_WORK_ITEM, self.reads * lanes) * lanes)
            rows = ceil_div(_CPU_READS_PER_WORK_ITEM, self.reads * max(columns, lanes))
        items = ceil_div(axes[0][0], columns) * ceil_div(axes[1][0], rows) * math.prod(axis[0] for axis in axes[2:])
        geometry = [[len(axes), *(view.pitch for view in views)], [columns, *(view.offset for view in views)], *axes]
        program = source.program(
            device,
            ("loop.cl", f"{self.body}.cl"),
            lanes,
            self.epilogue,
            is_integral,
            KERNEL=self.body,
            OUT=source.C_TYPES[self.out.dtype],
            **source.x_macro("OPERANDS", ((name, source.C_TYPES[view.dtype]) for name, view in operands.items())),
            **source.x_macro("EXTRAS", ((name,) for name in extras)),
            **source.x_macro("NUMBERS", ((name,) for name in self.scalars)),
            **self.defines,
            **({} if device.uses_cpu_schedules else self.gpu_defines),
            **({} if device.uses_cpu_schedules or lanes == 1 else self._known_steps(views, axes)),
        )
        memories = (view.memory for view in views)
        args = (Constant.of(np.array(geometry, np.int32)), *ints(rows), *memories, *ints(*self.scalars.values()))
        group = 1 if device.uses_cpu_schedules else _GPU_GROUP
        return launch_of_items(device, label, program, self.body, args, items, group)

    def _known_steps(self, views: list[View], axes: list[_Axis]) -> dict[str, str]:
        """Returns the defines that let a GPU load vectors without a test, if every operand allows that."""
        steps = axes[0][1:]
        distances = [*(self.moves or ())]
        for column, view in enumerate(views, 1):
            distances += [view.pitch, view.offset, *(axis[column] for axis in axes[1:])] if axes[0][column] else []
        if self.moves is None or not set(steps) <= {0, 1} or any(each % _GPU_LANES for each in distances):
            return {}
        return {"ALIGNED": "1", "KNOWN_STEPS": ", ".join(map(str, steps))}


def table_view(rows: Array, axis: int, shape: Shape) -> View:
    """Returns a view that points at `rows[i]` wherever the index along `axis` is i."""
    stored = View.of(rows)
    strides = tuple(rows.shape[1] if at == axis and len(rows) > 1 else 0 for at in range(len(shape)))
    return View(stored.memory, stored.dtype, shape, strides)


def merged_axes(views: list[View]) -> list[_Axis]:
    """Returns the loop's axes, innermost first and at least two. Axes that are contiguous in every view are merged."""
    axes: list[_Axis] = []
    for axis in reversed(views[0].order):
        length, strides = views[0].shape[axis], [view.strides[axis] for view in views]
        if axes and strides == [stride * axes[-1][0] for stride in axes[-1][1:]]:
            axes[-1][0] *= length
        elif length > 1:
            axes.append([length, *strides])
    return axes + [[1, *[0] * len(views)] for _ in range(2 - len(axes))]


def _gpu_lanes(axis: _Axis, tables: int) -> int:
    """Returns the number of elements that a GPU work item computes.

    It takes several where it can, because computing its position costs more than computing one element.
    """
    return 1 if axis[0] % _GPU_LANES or any(axis[len(axis) - tables :]) else _GPU_LANES


def _with_vector_axis_first(axes: list[_Axis], tables: int, lanes: int) -> list[_Axis]:
    """Moves the axis to vectorise to the front. No table may vary along it, so it may be a new axis of length 1."""
    usable = [axis for axis in axes if not any(axis[len(axis) - tables :])]
    if not usable:
        return [[1, *[0] * (len(axes[0]) - 1)], *axes]
    best = max(usable, key=lambda axis: min(axis[0], lanes // 2))
    return [best, *(axis for axis in axes if axis is not best)]
