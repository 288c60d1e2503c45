"""Turns the sections of a pipeline into a Plan for one device."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from runner.compute.device import DeviceInfo
from runner.compute.plan import Buffer, Copy, Plan, PlanSection, UserLaunch
from runner.frames.spec import FrameSpec, as_raster
from runner.stages.core.base import DeviceStage, Stage
from runner.stages.core.builder import PlanBuilder
from runner.stages.core.cut import cut_launch, table_bytes
from runner.stages.core.schedule import Section
from runner.stages.core.values import ValueInfo
from runner.stages.core.wiring import StageNode

_MANY_STEPS = 8  # From this many steps on, a CPU interleaves two batches.


class BoundGraph(NamedTuple):
    """A pipeline's graph, for input frames of one spec."""

    nodes: Mapping[int, StageNode]
    values: Sequence[ValueInfo]
    stages: Mapping[int, Stage]  # Each node's stage, as `DeviceStage.bound` returns it.
    stored: frozenset[int]  # The values that lie in a batch's buffers.
    readers: Counter[int]  # How often each value is read, by a node or by the sink.

    def spec(self, value: int) -> FrameSpec:
        spec = self.values[value].spec
        assert spec is not None
        return spec


def build_plan(
    graph: BoundGraph,
    sections: Sequence[Section],
    device: DeviceInfo,
    batch: int,
    *,
    first: int = 0,
    frame_capacity: int | None = None,
    cut_by: str | None = None,
    moves_input: bool = False,
) -> Plan:
    """Returns the plan whose input is the value `first`.

    With `frame_capacity`, the plan takes frames of any size if it can. With `cut_by`, the label of an outer stage, its
    input is instead a table for each region, and the first launch cuts those regions. `moves_input` says that dropping
    a frame moves the rows of the input's buffer.
    """
    builder = PlanBuilder(graph.spec(first), device, batch, frame_capacity)
    buffers, outer, tables = {first: builder.input}, None, None
    if cut_by and (region := as_raster(graph.spec(first))):
        outer, tables = Buffer(1), Buffer(table_bytes(region))
        builder.add(cut_launch(cut_by, region, device, outer, tables, builder.input))
    ends = []
    for section in sections:
        for value in section.uploads:
            buffers.setdefault(value, Buffer(graph.spec(value).nbytes))
        _lower(graph, section, builder, buffers)
        for value in section.on_host:
            if value in graph.stored:
                buffers[value] = Buffer(graph.spec(value).nbytes)
        ends.append(len(builder.steps))
    buffers[first] = builder.input  # The builder replaces it if the plan is to take any size.

    host = {value for each in sections for value in (*each.uploads, *each.downloads, *each.on_host) if value in buffers}
    # The values that must outlive the kernels of their section.
    lasting = {value for each in sections for value in (*each.kept_on_host, *each.kept_on_device)}
    for number in (abs(each) for section in sections for each in section.on_host):
        lasting.update(value for value in graph.nodes[number].inputs if value in buffers)
    given = tables or builder.input
    planned = [
        PlanSection(
            (*([tables] if tables and not at else []), *(buffers[value] for value in section.uploads)),
            slice(ends[at - 1] if at else 0, ends[at]),
            tuple(buffers[value] for value in section.downloads),
        )
        for at, section in enumerate(sections)
    ]
    output = max((value for section in sections for value in section.downloads), default=first)
    # A CPU driver's threads sleep at the end of each kernel, unless another batch has work for them.
    has_many_gaps = device.uses_cpu_schedules and device.units > 1 and len(builder.steps) >= _MANY_STEPS
    return Plan(
        graph.spec(first),
        graph.spec(output),
        batch,
        given,
        buffers[output],
        tuple(builder.steps),
        tuple(planned),
        {value: (buffers[value], graph.spec(value)) for value in sorted(host | lasting)},
        frozenset({given, *(buffers[value] for value in host)}),
        outer,
        moves_input,
        builder.geometry_of,
        streams=2 if has_many_gaps and not any(isinstance(step, UserLaunch) for step in builder.steps) else 1,
    )


def _lower(graph: BoundGraph, section: Section, builder: PlanBuilder, buffers: dict[int, Buffer]) -> None:
    """Adds a section's launches. A value stays pending code, so that it can fuse, if only the next node reads it."""
    for at, number in enumerate(section.on_device):
        node, stage = graph.nodes[number], graph.stages[number]
        assert isinstance(stage, DeviceStage)
        if node.given in buffers:
            builder.set_output(graph.spec(node.given), buffers[node.given])
        builder.others = {name: buffers[value] for name, value in node.others_read.items()}
        stage.lower(builder)
        is_read_next = any(graph.nodes[each].given == number for each in section.on_device[at + 1 : at + 2])
        if not is_read_next or graph.readers[number] > 1:
            made = builder.current_buffer()
            if made is builder.input or made in buffers.values():  # The stage had nothing to do.
                copied = builder.new_output(builder.spec)
                builder.add(Copy("copy", made, copied))
                made = copied
            buffers[number] = made
