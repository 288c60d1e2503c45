"""A pipeline: the graph of its stages, what they make of a frame, and their Plan for a device."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from runner.compute.device import DeviceInfo
from runner.compute.plan import Plan
from runner.errors import Place
from runner.frames.spec import FrameSpec, ImageSpec, NamedSpec, Playback, is_mosaic, too_large
from runner.keys.key_files import forget_files
from runner.keys.kinds import UserPath
from runner.keys.tree import ConfigNode
from runner.stages.core.base import DeviceStage, Stage
from runner.stages.core.copies import CopyFrame
from runner.stages.core.host import HostStage
from runner.stages.core.lowering import BoundGraph, build_plan
from runner.stages.core.parsing import parse_stages
from runner.stages.core.regions import RegionStage
from runner.stages.core.schedule import is_recursive, schedule
from runner.stages.core.values import SOURCE, StageInputs, ValueInfo, ValueKind
from runner.stages.core.wiring import StageNode, Wiring
from runner.stages.delay import DELAYED, Delay

_GRAPHS_KEPT = 256


class AddedStage(NamedTuple):
    """A stage that the user did not list, the value that it takes, and the key under which a sink gets its own."""

    stage: DeviceStage
    value: int
    key: int


class Stages:
    """The stages of a pipeline, wired into a graph and cut into sections. It does not change once it is made.

    The job loader makes it with `parse`. The checks before a run call `check`, the Planner calls `plan` for each kind
    of frame, and the engine follows `sections`.
    """

    def __init__(
        self,
        listed: Sequence[Stage],
        wanted: Sequence[tuple[str | None, Place]] = (),
        is_inner: bool = False,
        added: Sequence[AddedStage] = (),
    ) -> None:
        """`wanted` has the `from` of each output and golden, or None for the last value, with its place."""
        self.listed, self.is_inner, self._asked_for = tuple(listed), is_inner, wanted
        wiring = Wiring(self.listed, is_inner)
        self.last = wiring.last if listed or is_inner else wiring.add(CopyFrame(), SOURCE)
        # The value for each request, in order. With no request, the last value is still made and brought to the host.
        self.wanted = tuple(wiring.value(name, place) if name else self.last for name, place in wanted) or (self.last,)
        self.requested = dict(zip((name for name, _ in wanted), self.wanted, strict=False))  # By their `from`.
        # The value that a sink gets under each key. A key is that value's own number, unless a stage was added.
        self.delivered = {value: value for value in self.wanted}
        if added:
            self.delivered |= {key: wiring.add(stage, value) for stage, value, key in added}
            self.wanted = tuple(self.delivered.values())
        wiring.store_delayed_values()
        self.nodes, self.names, self.results = wiring.nodes, wiring.names, wiring.results
        self.stored = frozenset(wiring.stored)
        self._added_nodes = [number for number, node in self.nodes.items() if node.stage.is_added]
        self.readers = Counter([*(value for node in self.nodes.values() for value in node.inputs), *self.wanted])
        for stage in (node.stage for node in self.nodes.values()):
            if is_inner and isinstance(stage, HostStage) and stage.keeps_state:
                raise stage.error("cannot keep state inside each_box or tiles, since a region has no frame before it")
        planned = schedule(self.nodes, self.stored, self.wanted, is_inner)
        self.sections, self.device_side = planned.sections, planned.device_side

    @classmethod
    def parse(cls, node: ConfigNode, wanted: Sequence[tuple[str | None, Place]] = ()) -> "Stages":
        forget_files()
        return cls(parse_stages(node), wanted)

    def with_last(self, stage: Stage) -> "Stages":
        """Returns the pipeline with another last stage, and with only the last value wanted."""
        return Stages((*self.listed[:-1], stage))

    def with_added(self, added: Sequence[AddedStage]) -> "Stages":
        """Returns the pipeline with more stages after its last. Its values keep their numbers."""
        return Stages(self.listed, self._asked_for, added=added) if added else self

    @property
    def on_device(self) -> tuple[DeviceStage, ...]:
        """The listed stages that run on the device."""
        return tuple(stage for stage in self.listed if isinstance(stage, DeviceStage))

    def kind(self, value: int) -> ValueKind:
        return "frames" if value in self.stored else self.nodes[value].kind

    def maker(self, value: int) -> Stage | None:
        """Returns the stage that makes a value, or None for the source."""
        return self.nodes[value].stage if value in self.nodes else None

    def name_of(self, value: int) -> str:
        """Returns what to call a value in a message: its name, or else its stage's."""
        name = next((name for name, number in self.names.items() if number == value), None)
        return name or self.nodes[value].stage.label

    def stored_number(self, number: int) -> int:
        """Returns the number that a node and its value have in checkpoints and in shards' files."""
        return number - sum(earlier < number for earlier in self._added_nodes)

    def all_stages(self) -> Iterator[Stage]:
        """Yields the stage of every node, those of inner pipelines too."""
        for node in self.nodes.values():
            yield node.stage
            if isinstance(node.stage, RegionStage):
                yield from node.stage.inner.all_stages()

    def files(self) -> list[UserPath]:
        return [path for stage in self.listed for path in stage.files()]

    @property
    def is_exact_everywhere(self) -> bool:
        return all(stage.is_exact_everywhere for stage in self.all_stages() if isinstance(stage, DeviceStage))

    @property
    def drops_frames(self) -> bool:
        """Whether some input frames may give no output."""
        return any(map(_may_drop, self.nodes.values()))

    def may_have_gaps(self, value: int) -> bool:
        """Whether some input frames may give nothing of that value, because they are dropped or have no boxes."""
        return self.drops_frames or self.kind(value) in ("crops", "any")

    @property
    def reads_frame_numbers(self) -> bool:
        return any(isinstance(stage, HostStage) and stage.reads_frame_numbers for stage in self.all_stages())

    @property
    def keeps_state(self) -> bool:
        """Whether a frame's results may depend on earlier frames of its input file."""
        return self.frames_remembered != 0

    @cached_property
    def frames_remembered(self) -> int | None:
        """How many earlier frames of its file a frame's results can depend on, or None if there is no bound."""
        reach, may_have_dropped = {SOURCE: 0}, False
        for number, node in self.nodes.items():
            stage = node.stage
            if isinstance(stage, HostStage) and stage.keeps_state:
                return None
            if isinstance(stage, Delay) and (may_have_dropped or is_recursive(number, node)):
                return None
            own = stage.frames if isinstance(stage, Delay) else 0
            reach[number] = own + max(reach[value] for value in node.inputs)
            may_have_dropped |= _may_drop(node)
        return max(reach.values())

    @property
    def is_recursive(self) -> bool:
        """Whether a frame needs a value that a later stage made of the frame before, so that frames go one by one."""
        return any(is_recursive(number, node) for number, node in self.nodes.items())

    def unused(self) -> list[int]:
        """Returns the positions of the listed stages whose values no stage, output or golden reads."""
        named = (value for node in self.nodes.values() for value in (node.given, *node.others.values()))
        read = (set(named) - {SOURCE}) | set(self.wanted)
        return [
            at
            for at, (stage, value) in enumerate(zip(self.listed, self.results, strict=True))
            if value not in read and (stage.saves or not stage.passes_input_on)
        ]

    def user_code_note(self) -> str:
        """Returns a line that names the user's own code, which is the likeliest cause of a crash or a hang."""
        own = [stage for stage in self.all_stages() if stage.runs_user_code]
        named = ", ".join(
            f"{next(iter(stage.files()), stage.label)} ({replace(stage.place(), key='')})" for stage in own
        )
        return f"\nthe pipeline runs your own code: {named}" if own else ""

    def graph(self, spec: FrameSpec) -> BoundGraph:
        """Returns the graph for input frames of `spec`. Raises JobError if a stage cannot take what it would get."""
        return _bound(self, spec, spec.playback)

    def values(self, spec: FrameSpec) -> Sequence[ValueInfo]:
        return self.graph(spec).values

    def inputs_of(self, number: int, spec: FrameSpec) -> StageInputs:
        return _inputs(self.nodes[number], self.values(spec))

    def check(self, spec: FrameSpec) -> Sequence[ValueInfo]:
        """Returns `values`, once the host's stages have also checked their inputs and their files."""
        values = self.values(spec)
        for node in self.nodes.values():
            if isinstance(node.stage, HostStage):
                node.stage.check_input(_inputs(node, values))
            elif isinstance(node.stage, RegionStage):
                node.stage.inner.check(node.stage.region_spec(_inputs(node, values).spec))
        return values

    def has_one_size(self, value: int) -> bool:
        """Whether a value has the same size for input frames of any size."""
        while value != SOURCE:
            if isinstance(stage := self.nodes[value].stage, DeviceStage) and stage.has_fixed_output_size:
                return True
            node = self.nodes[value]
            value = next(iter(node.others.values()), node.given) if stage.reads_only_specs else node.given
        return False

    def output_names(self, value: int) -> list[str]:
        """Returns the names of a value's parts, if a network makes it."""
        return maker.output_names() if (maker := self.maker(value)) else []

    def plan(
        self, spec: FrameSpec, device: DeviceInfo, batch: int, frame_capacity: int | None = None, cut_by: str = "cut"
    ) -> Plan:
        """Returns the plan for input frames of `spec`. `cut_by` labels the launch that cuts an inner pipeline's input.

        With `frame_capacity`, the bytes to reserve for each input frame, the plan takes any size if it can.
        """
        graph = self.graph(spec)
        uses_size = any(isinstance(stage, DeviceStage) and stage.uses_placement for stage in graph.stages.values())
        is_read_once = self.readers[SOURCE] == 1 and 1 in self.sections[0].on_device
        moves_input = any(
            _may_drop(self.nodes[abs(number)])
            for section in self.sections
            if SOURCE in section.kept_on_host | section.kept_on_device
            for number in section.on_host
        )
        return build_plan(
            graph,
            self.sections,
            device,
            batch,
            frame_capacity=frame_capacity if is_read_once and not uses_size and not self.is_inner else None,
            cut_by=cut_by if self.is_inner else None,
            moves_input=moves_input,
        )


def _may_drop(node: StageNode) -> bool:
    return isinstance(node.stage, HostStage) and node.stage.drops_frames


def _inputs(node: StageNode, values: Sequence[ValueInfo]) -> StageInputs:
    others = {name: values[value] for name, value in node.others.items() if value < len(values)}
    return StageInputs(values[node.given], others)


@lru_cache(_GRAPHS_KEPT)
def _bound(stages: Stages, spec: FrameSpec, _playback: Playback) -> BoundGraph:
    """Does the work of `Stages.graph`. Specs compare equal whatever their playback, so the cache needs that too."""
    values, bound = [ValueInfo(spec, np.eye(3), _size_of(spec))], {}
    for number, node in stages.nodes.items():
        stage, inputs = node.stage, _inputs(node, values)
        made, placement, size = inputs.given
        if isinstance(made, NamedSpec) and node.given in stages.stored and not stage.takes_named_tensors:
            raise stage.error(f"takes one tensor, and gets {made}; a network's 'outputs', or NAME.OUTPUT, can pick one")
        if not stage.takes_mosaic:
            _refuse_mosaics(node, inputs)
        if isinstance(stage, DeviceStage):
            stage = stage.bound(inputs)
            made, size = stage.output_spec(inputs.spec), _size_of(made) or stage.image_size(inputs.spec) or size
            placement = placement @ stage.placement(inputs.spec)
        elif isinstance(stage, HostStage | RegionStage):
            made = stage.output_spec(inputs)
            if made and inputs.given.spec is None:  # A record has no rate of its own, and its boxes lie in the source.
                made, placement = replace(made, playback=spec.playback), np.eye(3)
        if number in stages.stored and made is None:
            raise stage.error("makes no image or tensor of a known size, which a later stage needs; give its 'output'")
        if made and (problem := too_large(made)):
            raise stage.error(problem)
        values.append(ValueInfo(made, placement, _size_of(made) or size))
        bound[number] = stage
    for number, node in stages.nodes.items():
        if isinstance(node.stage, Delay) and number in stages.stored:
            first, delayed = values[node.given].spec, values[node.others[DELAYED]].spec
            if first != delayed:
                name, first_name = stages.name_of(node.others[DELAYED]), stages.name_of(node.given)
                problem = f"'{name}' is {delayed}, and the value for a file's first frame, '{first_name}', is {first}"
                raise node.stage.error(f"{problem}; name one like it in 'first'")
    return BoundGraph(stages.nodes, values, bound, stages.stored, stages.readers)


def _refuse_mosaics(node: StageNode, inputs: StageInputs) -> None:
    read = (info for name, info in inputs.others.items() if name in node.others_read)
    for spec, *_ in (inputs.given, *read):
        if is_mosaic(spec):
            raise node.stage.error(f"would mix the colours of a mosaic, {spec}; demosaic it first")


def _size_of(spec: FrameSpec | None) -> tuple[int, int] | None:
    return (spec.width, spec.height) if isinstance(spec, ImageSpec) else None
