"""Helpers that measure steady-state rates, with start-up left out."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import numpy as np

import runner
from runner.compute.execution_object import ExecutionObject
from runner.compute.plan import Launch, Plan
from runner.compute.probe import take_inventory
from runner.errors import Place
from runner.frames.spec import FrameSpec
from runner.keys.tree import from_python
from runner.stages.core.pipeline import Stages


def calls_a_second(call: Callable[[], object], seconds: float) -> float:
    call()
    began, calls = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        call()
        calls += 1
    return calls / (time.perf_counter() - began)


def steady_rate(executor: dict[str, Any], source: str | dict[str, Any], frames: int) -> float:
    """Returns the `fps` of a job that loops over `source`, which is a path or the keys of an input."""
    keys = {"frames": frames, "loop": True} | (source if isinstance(source, dict) else {"path": source})
    result = runner.run({"executors": [{**executor, "input": keys}]})
    if not result:
        sys.exit(result.jobs[0].executors[0].message)
    return result.jobs[0].executors[0].fps


def timed_job(executor: dict[str, Any], source: Any, seconds: float, frames: int) -> Callable[[], float]:
    """Returns a function that gives the `steady_rate` of a run of about `seconds`, and of at least `frames`."""
    # A short run is mostly the filling of the pipeline, and its rate would give too few frames.
    while frames / (rate := steady_rate(executor, source, frames)) < seconds / 3:
        frames = round(rate * seconds)
    return partial(steady_rate, executor, source, max(round(rate * seconds), frames))


def resident(
    pipeline: list[Any], spec: FrameSpec, frames: np.ndarray, kind: str = "gpu", **overrides: Any
) -> tuple[Callable[..., None], np.ndarray]:
    """Returns a function that runs the pipeline on a batch that is already on the device, and the batch's output.

    The function may be given a number of times to queue that batch.
    `overrides` replace fields of the device's description, to time it as if it lacked a feature.
    """
    device, plan = _loaded(pipeline, spec, frames, kind, overrides)
    slot, made = device.slots[0], plan.output_spec
    device.submit(slot, plan, len(frames), frames.nbytes)
    device.wait(slot)
    output = slot.output.host.view(made.dtype).reshape(-1, *made.shape).copy()
    return partial(device.run_resident, slot, plan), output


def kernel_profile(pipeline: list[Any], spec: FrameSpec, frames: np.ndarray, kind: str) -> str:
    """Returns the share of a batch's time that each kind of kernel takes, for those above a hundredth."""
    (device, plan), seconds = _loaded(pipeline, spec, frames, kind, {}), Counter()
    device.keeps_timeline = True
    for _ in range(2):
        device.submit(device.slots[0], plan, len(frames), frames.nbytes)
        device.wait(device.slots[0], timeline := [])
    for step, start, end in timeline:
        if isinstance(step, Launch):
            seconds[step.kernel] += end - start
    shares = ((kernel, spent / seconds.total()) for kernel, spent in seconds.most_common())
    return ", ".join(f"`{kernel}` {share:.0%}" for kernel, share in shares if share > 0.01)


def _loaded(
    pipeline: list[Any], spec: FrameSpec, frames: np.ndarray, kind: str, overrides: dict[str, Any]
) -> tuple[ExecutionObject, Plan]:
    inventory = take_inventory()
    device = ExecutionObject(replace(inventory.cpu if kind == "cpu" else inventory.of_kind(kind)[0], **overrides), 1)
    plan = Stages.parse(from_python(pipeline, Place("benchmark"))).plan(spec, device.device, len(frames))
    device.prepare(plan)
    device.slots[0].input.host[:] = frames.reshape(-1).view(np.uint8)
    return device, plan


def compared(turns: Sequence[Sequence[float]]) -> tuple[float, float, str, str]:
    """Returns the median of runner's and of its peer's rates, their ratio, and the range of the ratios of the turns."""
    ours, theirs = map(median, zip(*turns, strict=True))
    ratios = [own / other for own, other in turns]
    return ours, theirs, f"{ours / theirs:.2f}x", f"{min(ratios):.2f} to {max(ratios):.2f}"


def require_close(work: str, ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> None:
    if not (gap := np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)) < tolerance:
        sys.exit(f"{work}: runner and its peer differ by {gap:.3g} of the norm, so they are not doing the same work")
