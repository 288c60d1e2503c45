"""Runs one node of a pipeline on a device for a single frame, and checks what it makes, for `--verify`."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from runner.compute.execution_object import ExecutionObject
from runner.compute.memory import DeviceMemory
from runner.executor.guard_bytes import guarded_run
from runner.frames.frames import Frames
from runner.frames.results import Item
from runner.frames.spec import Array, FrameSpec
from runner.golden.compare import compare
from runner.golden.keys import GoldenKeys
from runner.golden.tally import detail
from runner.stages.core.base import DeviceStage
from runner.stages.core.cut import cut_reference, fill_tables
from runner.stages.core.lowering import build_plan
from runner.stages.core.pipeline import Stages
from runner.stages.core.regions import RegionStage
from runner.stages.core.schedule import Section
from runner.stages.core.values import SOURCE
from runner.stages.kernel.stage import Kernel
from runner.stages.network import Network
from runner.storage.template import file_name

# Devices differ in whether they keep denormals, and in nothing else.
_DENORMAL = 1e-30
_CUT_ONLY = Stages((), is_inner=True)  # Its plan cuts regions, and does nothing else.


def check_device_node(
    device: ExecutionObject,
    stages: Stages,
    number: int,
    values: Mapping[int, Item],
    is_checked: bool,
    dump_layer: Callable[[str, Frames], None] | None,
) -> tuple[Frames, str | None]:
    """Returns what the node makes of the earlier `values`, and what is wrong with that if it `is_checked`."""

    def frames(value: int) -> Frames:
        item = values[value]
        assert isinstance(item, Frames)
        return item

    graph, node = stages.graph(values[SOURCE].origin.spec), stages.nodes[number]
    # The plan also has the nodes that lead straight to this one, so that it is fused as it will be in the run.
    chain = [number]
    while (before := stages.nodes[chain[0]].given) == chain[0] - 1 and stages.readers[before] == 1:
        if not isinstance(stages.maker(before), DeviceStage):
            break
        chain.insert(0, before)
    uploads = list(dict.fromkeys(each for at in chain for each in stages.nodes[at].inputs if each not in chain))
    first, *rest = uploads
    plan = build_plan(graph, [Section(uploads, chain, [number])], device.device, 1, first=first)
    stage, given, spec, problem = graph.stages[number], frames(node.given), graph.spec(number), None
    arrays = frames(first).array(0), {value: frames(value).array(0) for value in rest}
    if isinstance(stage, Kernel):
        array, problem = guarded_run(device, plan, *arrays, spec)
        problem = f"for frame {given.origin.first}, it {problem}" if problem and is_checked else None
        return _frames(given, spec, array), problem
    made = _frames(given, spec, device.run_one(plan, *arrays))
    if isinstance(stage, Network) and (is_checked or dump_layer):
        problem = _check_layers(device, stage, given, made, is_checked, dump_layer)
    elif isinstance(stage, DeviceStage) and is_checked:
        others = {name: frames(value).array(0) for name, value in node.others.items()}
        completed = _frames(given, spec, stage.completed(made.array(0)))
        problem = _difference(completed, stage.reference_with(given.spec, given.array(0), others))
    return made, problem


def cut_region(
    device: ExecutionObject, stage: RegionStage, outer: DeviceMemory, given: Frames, edges: Array, is_checked: bool
) -> tuple[Frames, str | None]:
    """Returns a region of the frame that lies in `outer`, and how it differs from its reference if it `is_checked`."""
    slot, spec = device.slots[0], stage.region_spec(given.spec)
    plan, rasters = _CUT_ONLY.plan(spec, device.device, 1), (stage.raster(given.spec), stage.raster(spec))
    device.reserve(slot, plan)
    fill_tables(slot.rows(plan.input, 1), *rasters, np.zeros(1, int), edges[None])
    device.submit(slot, plan, 1, outer=outer)
    device.wait(slot)
    made = Frames(replace(given.origin, spec=spec), spec, slot.rows(plan.output, 1).copy())
    expected = cut_reference(rasters[0], given.array(0), rasters[1], edges).reshape(spec.shape) if is_checked else None
    return made, _difference(made, expected)


def _check_layers(
    device: ExecutionObject,
    stage: Network,
    given: Frames,
    made: Frames,
    is_checked: bool,
    dump: Callable[[str, Frames], None] | None,
) -> str | None:
    # Jobs without a network do not pay for importing the compiler.
    from runner.nn.fitting import split_frame
    from runner.nn.layer_check import first_wrong_layer, layer_results

    fitted, frame = stage.fitted(given.spec), given.array(0)
    results = layer_results(fitted, device.device, stage.precision, lambda plan: device.run_one(plan, frame))
    results |= split_frame(fitted.graph.outputs, made.spec, made.array(0))
    if dump:
        for number, layer in enumerate(fitted.fused.layers, 1):
            name = f"{number:03}-{file_name(layer.output.name)}"
            dump(name, _frames(given, fitted.spec_of(layer.output), results[layer.output]))
    problem = first_wrong_layer(fitted, stage.precision, frame, results) if is_checked else None
    return problem and f"for frame {given.origin.first}, {problem}"


def _frames(like: Frames, spec: FrameSpec, array: Array) -> Frames:
    return Frames(like.origin, spec, array.reshape(1, -1).view(np.uint8))


def _difference(made: Frames, expected: Array | None) -> str | None:
    if expected is None:
        return None
    found = compare(made.origin, made.spec, made.array(0), expected, GoldenKeys(atol=_DENORMAL))
    return f"it differs from its reference at {detail(found.miss)}" if found.miss else None
