"""Steps that the graph adds by itself, and that only copy bytes on the device."""

from dataclasses import replace

from runner.compute.plan import Copy
from runner.errors import Place, choose_from
from runner.frames.spec import Array, FrameSpec, NamedSpec, NamedTensor
from runner.stages.core.base import DeviceStage, Stage
from runner.stages.core.builder import PlanBuilder


class CopyFrame(DeviceStage):
    """The only step of an empty pipeline."""

    label = "copy"
    takes_mosaic = True
    takes_named_tensors = is_exact_everywhere = True
    runs_user_code = False

    def output_spec(self, spec: FrameSpec) -> FrameSpec:
        return spec

    def lower(self, builder: PlanBuilder) -> None:
        """Adds nothing. The plan copies the frame unless an output's conversion is all that reads it."""

    def reference(self, spec: FrameSpec, frame: Array) -> Array:
        return frame


class PickOutput(CopyFrame):
    """Makes a value of one of a network's outputs, for `NAME.OUTPUT`."""

    label = "pick"

    network: Stage
    output: str

    @classmethod
    def of(cls, network: Stage, output: str, place: Place) -> "PickOutput":
        pick = cls.model_construct(network=network, output=output)
        pick._place = place
        return pick

    def output_spec(self, spec: FrameSpec) -> FrameSpec:
        self._name()
        return replace(self._part(spec).spec, playback=spec.playback) if isinstance(spec, NamedSpec) else spec

    def lower(self, builder: PlanBuilder) -> None:
        offset = self._part(builder.spec).offset if isinstance(builder.spec, NamedSpec) else 0
        builder.add(
            Copy(self.label, builder.current_buffer(), builder.new_output(self.output_spec(builder.spec)), offset)
        )

    def reference(self, spec: FrameSpec, frame: Array) -> Array:
        return spec.arrays(frame)[self._name()] if isinstance(spec, NamedSpec) else frame

    def _name(self) -> str:
        """Returns the name of the output to pick. Raises JobError if the network has none such."""
        if self.output not in (names := self.network.output_names()):
            advice = choose_from(self.output, names)
            advice += f"{' Or' if advice.endswith('?') else ', or'} list it in the network's 'outputs'"
            raise self.error(f"the network has no output '{self.output}'; {advice}")
        return self.output

    def _part(self, spec: NamedSpec) -> NamedTensor:
        name = self._name()
        return next(part for part in spec.parts if part.name == name)


class PickOtherOutput(PickOutput):
    """Makes a value of the one output of a network that none of a stage's keys names."""

    taken: list[str]

    def _name(self) -> str:
        left = [name for name in self.network.output_names() if name not in self.taken]
        if len(left) != 1:
            found = f"these outputs left: {', '.join(left)}" if left else "no other output"
            raise self.error(
                f"needs the tensor of boxes, and the network has {found}; name it in 'from' as NAME.OUTPUT"
            )
        return left[0]
