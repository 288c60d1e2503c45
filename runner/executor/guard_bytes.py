"""Runs a user's kernel between guard bytes, to see what it writes and what it leaves."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import takewhile

import numpy as np

from runner.compute.execution_object import ExecutionObject
from runner.compute.plan import Buffer, Fill, Plan, PlanSection, Step
from runner.errors import counted
from runner.frames.spec import Array, FrameSpec
from runner.golden.compare import locate
from runner.golden.tally import position

_MARGIN = 1 << 20
# A kernel may write either value, but a byte that has its fill value after both runs was never written.
_FILLS = (0xA5, 0x5A)


def guarded_run(
    device: ExecutionObject, plan: Plan, frame: Array, others: Mapping[int, Array], written: FrameSpec
) -> tuple[Array, str | None]:
    """Returns what the last user kernel in `plan` writes for a frame, and any stray, missing or varying write."""
    is_zeroed = any(isinstance(step, Fill) and step.target is plan.user_launches[-1].args[1] for step in plan.steps)
    runs = [device.run_one(_guarded(plan, written.nbytes, fill), frame, others) for fill in _FILLS]
    touched = np.logical_or(*(run != fill for run, fill in zip(runs, _FILLS, strict=True)))
    before, inside, after = touched[:_MARGIN], touched[_MARGIN:-_MARGIN], touched[-_MARGIN:]
    made, again = (run[_MARGIN:-_MARGIN].view(written.dtype) for run in runs)
    as_bits = f"u{made.itemsize}"  # As a float, NaN would differ from itself.
    problem = None
    if after.any() or before.any():
        stray, where = (after, "past the end") if after.any() else (before[::-1], "before the start")
        reach = np.flatnonzero(stray)[-1] + 1
        problem = f"writes outside its output: {counted(int(stray.sum()), 'byte')}, up to {reach} {where}"
    elif len(unwritten := np.flatnonzero(~inside.reshape(len(made), -1).all(axis=1))):
        problem = f"leaves {_samples(unwritten, written)} never written; check 'global_size', or set 'zero: true'"
    elif not is_zeroed and len(unsteady := np.flatnonzero(made.view(as_bits) != again.view(as_bits))):
        problem = (
            f"gives {_samples(unsteady, written)} other values when run again; if it reads its output, set 'zero: true'"
        )
    return made.reshape(written.shape), problem


def _samples(indices: Array, spec: FrameSpec) -> str:
    return f"{len(indices)} of {spec.count} samples (the first at {position(**locate(spec, int(indices[0])))})"


def _guarded(plan: Plan, nbytes: int, fill: int) -> Plan:
    """Returns the plan up to its last user kernel, which now writes between margins that are filled with `fill`."""
    launch = plan.user_launches[-1]
    source, target, *rest = launch.args
    guarded = Buffer(nbytes + 2 * _MARGIN, _MARGIN)
    steps: list[Step] = [Fill(launch.label, guarded, fill, with_margins=True)]
    for step in takewhile(lambda each: each is not launch, plan.steps):
        steps.append(replace(step, target=guarded) if isinstance(step, Fill) and step.target is target else step)
    steps.append(replace(launch, args=(source, guarded, *rest)))
    section = PlanSection(plan.sections[0].uploads, slice(None), (guarded,))
    return replace(
        plan, output=guarded, steps=tuple(steps), sections=(section,), host_buffers=plan.host_buffers | {guarded}
    )
