"""Plans the launch of a RowMap (rows.cl), which reads and writes each row once."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from runner.compute.device import DeviceInfo
from runner.compute.plan import Constant, Launch, Program, regroupable
from runner.compute.source import flags, ints
from runner.nn.functions import FUNCTIONS
from runner.nn.fused_ops import ROW_REDUCTIONS, RowMap
from runner.nn.kernels import source
from runner.nn.kernels.positions import positions
from runner.nn.views import View
from runner.rounding import ceil_div, rounded_up

_CPU_ITEMS = 16384  # For each work item.
_GPU_GROUP, _GPU_LANES, _GPU_PARTS, _MAX_THREADS = 128, 8, 4, 32


def launch(label: str, device: DeviceInfo, op: RowMap, inputs: Sequence[View], out: View) -> Launch:
    views, length = [out, *inputs], out.shape[op.axis]
    table, rows = positions(views, [op.axis])
    steps = Constant.of(np.array([view.strides[op.axis] for view in views], np.int32))
    args = (table, steps, *ints(rows, length), *(view.memory for view in views))

    def program(lanes: int, threads: int, **defines: int) -> Program:
        is_aligned = all(view.is_aligned(op.axis, lanes) for view in views if view.shape[op.axis] > 1)
        return source.program(
            device,
            (*["ptx.cl"] * device.has_ptx, "positions.cl", "rows.cl"),
            lanes,
            source.COPY,
            False,
            VIEWS=len(views),
            THREADS=threads,
            PARTS=ceil_div(length, threads * lanes),
            OUT=source.C_TYPES[out.dtype],
            STEPS=" ".join(_statements(op, views)),
            **source.x_macro("OPERANDS", ((at, source.C_TYPES[view.dtype]) for at, view in enumerate(inputs, 1))),
            **flags(WHOLE_PARTS=not length % (threads * lanes), ALIGNED=is_aligned),
            **defines,
        )

    def launch_within(max_group: int) -> Launch:
        group = device.group_size(max_group)
        threads = min(1 << (ceil_div(length, _GPU_LANES * _GPU_PARTS) - 1).bit_length(), _MAX_THREADS, group)
        built = program(_GPU_LANES, threads, GROUP=group)
        return Launch(label, built, "map_rows", args, (rounded_up(rows * threads, group),), (group,))

    if not device.uses_cpu_schedules:
        return regroupable(launch_within, _GPU_GROUP)
    count, built = ceil_div(_CPU_ITEMS, length), program(source.vector_lanes(device), 1)
    return Launch(label, built, "map_rows", (*ints(count), *args), (ceil_div(rows, count),), (1,))


def _statements(op: RowMap, views: Sequence[View]) -> Iterator[str]:
    """Yields the code of the steps. A value that varies along the row is an array, and the others are one vector."""
    names: dict[int, str] = {}
    statements: list[tuple[bool, str]] = []  # Each with whether it is run for every part of the row.

    def step_of(number: int) -> str:
        return "1" if views[number].strides[op.axis] == 1 else f"steps[{number}]"

    def assign(arg: int, varies: bool, expression: str) -> Iterator[str]:
        name = f"step{~arg}" if arg < 0 else f"in{arg}"
        names[arg] = f"{name}[part]" if varies else name
        statements.append((varies, f"{names[arg]} = {expression};"))
        yield f"value {name}[PARTS];" if varies else f"value {name};"

    for arg, view in enumerate(views[1:]):
        if view.shape[op.axis] == 1:
            yield from assign(arg, False, f"LOAD_ONE({source.C_TYPES[view.dtype]}, {arg + 1})")
    for number, (function, args) in enumerate(op.steps):
        for arg in (each for each in args if each not in names):
            c_type = source.C_TYPES[views[arg + 1].dtype]
            yield from assign(arg, True, f"LOAD_PART({c_type}, {arg + 1}, {step_of(arg + 1)})")
        operands = [names[arg] for arg in args]
        if function in ROW_REDUCTIONS:
            names[~number] = f"step{number}"
            statements.append((False, f"{function}(step{number}, {operands[0].removesuffix('[part]')})"))
            yield f"value step{number};"
        else:
            varies = any(each.endswith("[part]") for each in operands)
            yield from assign(~number, varies, FUNCTIONS[function].code.format(*operands))
    statements.append((True, f"STORE_PART({names[~(len(op.steps) - 1)]}, {step_of(0)});"))
    for varies, run in groupby(statements, lambda each: each[0]):
        code = " ".join(each[1] for each in run)
        yield f"EACH_PART {{ {code} }}" if varies else code
