"""The base classes of stages. A stage's fields are its YAML keys, and its docstring is its help.

A Need (values.py) is a named value that a stage reads besides its input, such as the mask of `blend`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import PrivateAttr

from runner.compute.source import C_TYPES
from runner.frames.samples import pack, unpack
from runner.frames.spec import Array, FrameSpec, ImageSpec, TensorSpec, as_image, as_raster
from runner.keys.kinds import NEW_NAME, VALUE_NAME, UserPath
from runner.keys.model import Keys, key
from runner.stages.core.builder import PlanBuilder
from runner.stages.core.values import Need, StageInputs, ValueInfo, ValueKind
from runner.stages.fusion.pixels import Pixels

if TYPE_CHECKING:
    from runner.stages.core.wiring import Wiring


class Stage(Keys, ABC):
    """The base of all stages. Each trait's default is the one that is safe for a stage that forgets to declare it."""

    label: ClassVar[str]  # The stage's name in a job file.
    takes: ClassVar[ValueKind] = "frames"
    makes: ClassVar[ValueKind] = "frames"
    takes_named_tensors: ClassVar[bool] = False  # Whether its input may be several outputs of a network.
    takes_mosaic: ClassVar[bool] = False  # Whether it may read a Bayer mosaic, since it keeps the colours apart.
    is_delay: ClassVar[bool] = False  # Whether its value is a copy of another value from an earlier frame.
    has_named_outputs: ClassVar[bool] = False  # Whether `NAME.OUTPUT` can pick a part of what it makes.
    record_fields: ClassVar[tuple[str, ...]] = ()  # The fields of the records that it makes, if they never vary.
    reads_only_specs: ClassVar[bool] = False  # Whether it reads only the specs and placements of its Needs.
    # Whether a released version ran the same pipeline without this node. Checkpoints do not count such nodes, so
    # that the numbers in that version's checkpoints stay valid.
    is_added: ClassVar[bool] = False
    runs_user_code: ClassVar[bool] = True  # If so, the message about a crash or a hang names the stage.

    as_: Annotated[str | None, NEW_NAME] = key("Names the value that the stage makes.", None, is_added=True)
    from_: Annotated[str | None, VALUE_NAME] = key(
        "The value to take. By default the last stage's; `source` is the input frame.", None, is_added=True
    )

    @classmethod
    def help(cls) -> list[tuple[str, str, str, str]]:
        """Returns the rows of the stage's own keys, without `as` and `from`, which every stage has."""
        return [row for row in super().help() if row[0] not in ("as", "from")]

    @classmethod
    def part_of(cls, whole: "Stage", /, **fields: Any) -> Self:
        """Returns a stage that `whole` adds to the graph as a step of its own. Its errors point at `whole`'s lines."""
        part = cls.model_construct(**fields)
        part._place, part._places = whole._place, whole._places
        return part

    @property
    def passes_input_on(self) -> bool:
        """Whether the next stage takes this one's input, and not what it makes."""
        return False

    @property
    def saves(self) -> str | None:
        """The name under which a later kernel can read what this stage makes, besides its `as`."""
        return None

    def files(self) -> list[UserPath]:
        """Returns the files that the stage reads."""
        return []

    def needs(self) -> list[Need]:
        """Returns the named values that the stage reads besides its input."""
        return []

    def reads(self, name: str) -> bool:
        """Whether it reads the data of one of its Needs, and not only the spec and the placement."""
        return not self.reads_only_specs

    def add_to(self, wiring: "Wiring", last: int) -> int:
        """Adds the stage to a graph in which the previous stage made the value `last`, and returns its own value.

        A stage that works partly on the host and partly on the device overrides this, and adds a node for each part.
        """
        return wiring.add(self, wiring.input_of(self, last))

    def output_names(self) -> list[str]:
        """Returns the names of the stage's outputs, if it `has_named_outputs`. `%name` in a path stands for each."""
        return []

    def model_metadata(self) -> Mapping[str, str]:
        """Returns the texts that the stage's model stores about itself, such as the names of its classes."""
        return {}


class DeviceStage(Stage):
    """A stage that runs as OpenCL kernels. `Stages` asks it for its output's spec, and then for its launches."""

    # Whether every device makes the same bytes. If not, all shards run on one model of device, and a run that
    # resumes on another model gets a note.
    is_exact_everywhere: ClassVar[bool] = False

    @property
    def has_fixed_output_size(self) -> bool:
        """Whether inputs of any size give outputs of one size."""
        return False

    @property
    def uses_placement(self) -> bool:
        """Whether its launches depend on where its inputs lie in the source frame, and so on that frame's size."""
        return False

    def bound(self, inputs: StageInputs) -> "DeviceStage":
        """Returns the stage to use for these values. One that has Needs returns a copy that knows their specs."""
        return self

    @abstractmethod
    def output_spec(self, spec: FrameSpec) -> FrameSpec:
        """Returns the spec of the output for an input of `spec`. Raises JobError if the stage cannot take that."""

    @abstractmethod
    def lower(self, builder: PlanBuilder) -> None:
        """Adds the stage's launches to `builder`, for an input of `builder.spec`."""

    def reference(self, spec: FrameSpec, frame: Array) -> Array | None:
        """Computes the output in NumPy, with the same bytes as the kernels. Returns None if there is no reference."""
        return None

    def reference_with(self, spec: FrameSpec, frame: Array, others: Mapping[str, Array]) -> Array | None:
        """Does the work of `reference` for a stage that has Needs. `others` has the frame of each."""
        return self.reference(spec, frame)

    def completed(self, output: Array) -> Array:
        """Returns the kernels' output with any part that they left to the host filled in, for `--verify` to compare."""
        return output

    def image_size(self, spec: FrameSpec) -> tuple[int, int] | None:
        """Returns the width and height in which the stage sees an input that is no image, if it sees any."""
        return None

    def placement(self, spec: FrameSpec) -> Array:
        """Returns the 3x3 matrix from a point of the output to the same point of the input.

        Both points are in fractions of the width and height. Boxes and masks are mapped between values with it.
        """
        return np.eye(3)

    def raster(self, spec: FrameSpec) -> ImageSpec:
        """Returns `spec` viewed as an image, with rows and columns of pixels. Raises JobError if it cannot be."""
        raster = as_raster(spec)
        if raster is None or raster.dtype not in C_TYPES:
            raise self.error(
                f"takes an image, or a height x width (x up to 4 channels) tensor of at most 32 bits, not {spec}; "
                "to_image makes an image of a tensor"
            )
        return raster

    def image(self, spec: FrameSpec) -> ImageSpec:
        """Does the work of `raster` for a stage that needs colours, and so takes only tensors of gray or RGB pixels."""
        if image := as_image(spec):
            return image
        raise self.error(f"takes an image, not {spec}; put to_image before it")


class PixelStage(DeviceStage):
    """A stage whose every output sample is an expression of input samples.

    Neighbouring stages of this kind fuse into one kernel. A subclass states its arithmetic as generated code in
    `pixels`, and in NumPy in `compute`.
    """

    @abstractmethod
    def pixels(self, upstream: Pixels) -> Pixels:
        """Returns the output as Pixels that read from `upstream`. Raises JobError if the stage cannot take that."""

    @abstractmethod
    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        """Computes the output in NumPy, as the reference. The input and the output have an array for each component."""

    def output_spec(self, spec: FrameSpec) -> FrameSpec:
        return self.pixels(Pixels.stored(spec, self.raster(spec))).spec

    def lower(self, builder: PlanBuilder) -> None:
        builder.fuse(self)

    def reference(self, spec: FrameSpec, frame: Array) -> Array:
        source = self.raster(spec)
        made = self.pixels(Pixels.stored(spec, source))
        return pack(made.raster, self.compute(source, made.raster, unpack(source, frame))).reshape(made.spec.shape)


class CombiningStage(PixelStage):
    """A PixelStage that also reads its Needs, each through `Pixels.side_input`.

    `compute` gets the components of the input, followed by those of each side input in turn.
    """

    _others: Mapping[str, ValueInfo] = PrivateAttr({})

    def bound(self, inputs: StageInputs) -> Self:
        stage = self.model_copy()
        stage._others = inputs.others
        return stage

    def spec_of(self, name: str) -> FrameSpec:
        """Returns the spec of one of the Needs of a stage that is `bound`."""
        spec = self._others[name].spec
        assert spec is not None
        return spec

    def reference_with(self, spec: FrameSpec, frame: Array, others: Mapping[str, Array]) -> Array:
        source = self.raster(spec)
        made, components = self.pixels(Pixels.stored(spec, source)), unpack(source, frame)
        for name, side in made.side_inputs.items():
            components += unpack(side.raster, others[name])
        return pack(made.raster, self.compute(source, made.raster, components)).reshape(made.spec.shape)


def shaped_like(spec: FrameSpec, raster: ImageSpec) -> FrameSpec:
    """Returns `raster`, converted back to a tensor spec if `spec` is one."""
    if isinstance(spec, TensorSpec):
        return TensorSpec(raster.dtype, (raster.height, raster.width, *spec.shape[2:]), raster.playback)
    return raster
