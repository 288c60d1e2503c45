"""Runs pipelines in this process, on each schedule of each device."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from runner.compute.execution_object import ExecutionObject
from runner.compute.probe import take_inventory
from runner.errors import Place
from runner.frames.formats import FORMATS
from runner.frames.samples import pack
from runner.frames.spec import ImageSpec
from runner.keys.tree import from_python
from runner.stages.core.base import DeviceStage
from runner.stages.core.host import HostContext, HostFrame
from runner.stages.core.pipeline import Stages

NO_MOSAICS = [name for name, each in FORMATS.items() if each.model != "bayer"]  # The other pixel formats.


@cache
def schedules():
    """The GPU schedule runs on the CPU device too, so that it is tested on machines without a card."""
    inventory = take_inventory()
    found = {"cpu": inventory.cpu}
    if inventory.cpu.avx512f:
        found["cpu-narrow"] = replace(inventory.cpu, avx512=False, avx512f=False)
    found["gpu-on-cpu"] = replace(inventory.cpu, kind="gpu", avx512=False, avx512f=False)
    for number, card in enumerate(inventory.cards):
        found[f"card{number}"] = card
        if any(card.capability):
            found[f"card{number}-portable"] = replace(card, capability=(0, 0), uses_wgmma=False)
    return found


@cache
def execution_object(schedule):
    return ExecutionObject(schedules()[schedule], depth=1)


def parse(pipeline):
    return Stages.parse(from_python(pipeline, Place("test")))


def device_output(pipeline, spec):
    """Checks the pipeline, and returns the spec of what its last stage on the device makes."""
    stages = parse(pipeline)
    values = stages.check(spec)
    return values[max(value for value in stages.stored if value <= stages.last)].spec


def on_host(pipeline, frame):
    """Returns what the pipeline's last stage makes, on the host, of a frame that has left the device."""
    stages = parse(pipeline)
    context = HostContext(partial(stages.inputs_of, stages.last), is_stored=False)
    return next(stages.listed[-1].start(context).run(iter([HostFrame(frame.origin, frame, {})])))


def run(pipeline, spec, frames, schedule="cpu", batch=None):
    """The output for each of `frames`. The slot is poisoned first, so an unwritten sample shows."""
    device = execution_object(schedule)
    plan = parse(pipeline).plan(spec, device.device, batch or len(frames))
    slot, made = device.slots[0], plan.output_spec
    device.reserve(slot, plan)
    data = np.concatenate([np.ascontiguousarray(frame).reshape(-1).view(np.uint8) for frame in frames])
    slot.input.host[: data.size] = data
    slot.output.host[: made.nbytes * len(frames)] = 0xA5
    device.submit(slot, plan, len(frames), data.size)
    device.wait(slot)
    return slot.output.host[: made.nbytes * len(frames)].view(made.dtype).reshape(-1, *made.shape).copy()


def run_one(pipeline, spec, frame):
    return run(pipeline, spec, [frame])[0]


def reference(pipeline, spec, frame):
    """The last value that the pipeline's stages on the device make, from their NumPy references."""
    graph, values = parse(pipeline).graph(spec), [frame]
    for number, node in graph.nodes.items():
        if isinstance(stage := graph.stages[number], DeviceStage):
            others = {name: values[value] for name, value in node.others.items()}
            values.append(stage.reference_with(graph.spec(node.given), values[node.given], others))
    return values[-1]


def noise(spec, seed=0):
    rng = np.random.default_rng(seed)
    if np.dtype(spec.dtype).kind == "f":
        return rng.uniform(-0.25, 1.25, spec.shape).astype(spec.dtype)
    if isinstance(spec, ImageSpec):
        sizes = map(spec.size_of, range(len(spec.format.components)))
        return pack(spec, [rng.integers(0, spec.format.peak + 1, size[::-1]) for size in sizes])
    info = np.iinfo(spec.dtype)
    return rng.integers(info.min, info.max, spec.shape, spec.dtype, endpoint=True)
