"""Parses a pipeline's list of stages, checks it against an input, and makes its Plan for a device."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from runner.compute.device import DeviceInfo
from runner.compute.plan import Plan
from runner.errors import choose_from
from runner.frames.frames import Frames, FramesOrRecord
from runner.frames.spec import FrameSpec, NamedSpec, too_large
from runner.keys.kinds import UserPath
from runner.keys.tree import ConfigNode, described
from runner.stages.core.base import DeviceStage, HostStage, Stage
from runner.stages.core.builder import PlanBuilder
from runner.stages.registry import STAGES


@dataclass(frozen=True)
class Stages:
    """The parsed stages of one pipeline: those that run on the device, and at most one last stage on the host.

    The job loader makes it with `parse`. The checks before a run call `checked_output`, the Planner calls `plan` for
    each kind of frame, and the engine calls `start_on_host`.
    """

    on_device: tuple[DeviceStage, ...]
    on_host: HostStage | None

    @classmethod
    def parse(cls, node: ConfigNode) -> "Stages":
        if not isinstance(node.value, list):
            raise node.error(
                f"expected a list of stages, each on a line that starts with '- ', not {described(node.plain())}"
            )
        stages = [_parse_stage(item) for item in node.value]
        for stage in stages[:-1]:
            if isinstance(stage, HostStage):
                raise stage.error("runs on the host, so it can only be the last stage")
        on_host = next((stage for stage in stages if isinstance(stage, HostStage)), None)
        return cls(tuple(stage for stage in stages if isinstance(stage, DeviceStage)), on_host)

    def files(self) -> list[UserPath]:
        return [path for stage in (*self.on_device, self.on_host) if stage for path in stage.files()]

    @property
    def is_exact_everywhere(self) -> bool:
        """Whether the stages on the device make the same bytes on every device."""
        return all(stage.is_exact_everywhere for stage in self.on_device)

    def user_code_note(self) -> str:
        """Returns a line to append to the message about a crash or a hang, or "" if no stage runs the user's code.

        The line names the stages that do, since they are the likeliest cause.
        """
        own = [stage for stage in (*self.on_device, self.on_host) if stage and stage.runs_user_code]
        named = ", ".join(
            f"{next(iter(stage.files()), stage.label)} ({replace(stage.place(), key='')})" for stage in own
        )
        return f"\nthe pipeline runs your own code: {named}" if own else ""

    def specs(self, spec: FrameSpec) -> list[FrameSpec]:
        """Returns the spec of the input, and then that of each device stage's output. Raises JobError."""
        specs = [spec]
        for stage in self.on_device:
            _refuse_named_tensors(stage, specs[-1])
            specs.append(stage.output_spec(specs[-1]))
            if problem := too_large(specs[-1]):
                raise stage.error(problem)
        return specs

    def checked_output(self, spec: FrameSpec) -> FrameSpec:
        """Returns the spec of the frames that leave the device, after checking that the host stage takes them."""
        specs = self.specs(spec)
        if self.on_host:
            _refuse_named_tensors(self.on_host, specs[-1])
            self.on_host.check_input(self.on_device, specs)
        return specs[-1]

    def start_on_host(self) -> Callable[[Frames], FramesOrRecord] | None:
        """Starts the host stage, if there is one, and returns the function to call on each frame."""
        return self.on_host.start(self.on_device) if self.on_host else None

    def output_names(self) -> list[str]:
        """Returns the names of the outputs of a network that ends the pipeline, or else an empty list."""
        last = self.on_device[-1] if self.on_device and not self.on_host else None
        return last.output_names() if last else []

    def plan(self, spec: FrameSpec, device: DeviceInfo, batch: int, frame_capacity: int | None = None) -> Plan:
        """Returns the Plan for batches of up to `batch` frames of `spec`. See PlanBuilder for `frame_capacity`."""
        builder = PlanBuilder(spec, device, batch, frame_capacity)
        for stage in self.on_device:
            stage.lower(builder)
        return builder.plan()


def _refuse_named_tensors(stage: Stage, spec: FrameSpec) -> None:
    if isinstance(spec, NamedSpec) and not stage.takes_named_tensors:
        raise stage.error(f"takes one tensor, and gets {spec}; a network's 'outputs' can pick one")


def _parse_stage(node: ConfigNode) -> Stage:
    if isinstance(node.value, str):
        name, keys = node.value, node.holding(None)
    elif isinstance(node.value, dict) and len(node.value) == 1:
        ((name, keys),) = node.value.items()
    elif isinstance(node.value, dict) and node.value:
        first, second, *_ = node.value
        advice = (
            "start each stage with '- '" if second.lower() in STAGES else f"indent '{second}' further, under '{first}'"
        )
        raise node.value[second].error(f"an item of a pipeline has one stage; {advice}")
    else:
        raise node.error(
            f"expected a stage, such as '- transpose' or '- lut: {{gamma: 2.2}}', not {described(node.plain())}"
        )
    if name.lower() not in STAGES:
        advice = "put a space after the colon" if ":" in name else choose_from(name, STAGES)
        raise node.error(f"unknown stage '{name}'; {advice}")
    stage = STAGES[name.lower()]
    if keys.value is not None and not isinstance(keys.value, dict):
        example = f"{{{next(iter(stage.model_fields))}: ...}}" if stage.model_fields else "nothing"
        raise keys.error(f"expected {example} after '{name}', not {described(keys.plain())}")
    return stage.parse(replace(keys, place=replace(keys.place, key=stage.label)))
