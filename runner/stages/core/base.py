"""The base classes of stages. A stage's fields are its YAML keys, and its docstring is its help."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from runner.compute.source import C_TYPES
from runner.frames.frames import Frames, FramesOrRecord
from runner.frames.samples import pack, unpack
from runner.frames.spec import Array, FrameSpec, ImageSpec, TensorSpec, as_raster
from runner.keys.kinds import UserPath
from runner.keys.model import Keys
from runner.stages.core.builder import PlanBuilder
from runner.stages.fusion.pixels import Pixels


class Stage(Keys, ABC):
    """The base of all stages. Each trait's default is the one that is safe for a stage that forgets to declare it."""

    label: ClassVar[str]  # The stage's name in a job file.
    takes_named_tensors: ClassVar[bool] = False  # Whether its input may be several outputs of a network.
    runs_user_code: ClassVar[bool] = True  # If so, the message about a crash or a hang names the stage.

    def files(self) -> list[UserPath]:
        """Returns the files that the stage reads."""
        return []


class HostStage(Stage):
    """A stage that runs in Python, on frames that have left the device. It can only be a pipeline's last stage."""

    # Whether the output is always records. If not, it may be frames or records, which is known only once it has run.
    makes_records: ClassVar[bool] = False

    @abstractmethod
    def check_input(self, upstream: Sequence["DeviceStage"], specs: Sequence[FrameSpec]) -> None:
        """Raises JobError if the stage cannot take its input.

        `specs` has the spec of the pipeline's input, and then that of each upstream stage's output.
        """

    @abstractmethod
    def start(self, upstream: Sequence["DeviceStage"]) -> Callable[[Frames], FramesOrRecord]:
        """Returns the function to call on each single frame."""


class DeviceStage(Stage):
    """A stage that runs as OpenCL kernels. `Stages` asks it for its output's spec, and then for its launches."""

    # Whether every device makes the same bytes. If not, all shards run on one model of device, and a run that
    # resumes on another model gets a note.
    is_exact_everywhere: ClassVar[bool] = False
    has_fixed_output_size: ClassVar[bool] = False  # Whether inputs of any size give outputs of one size.

    @abstractmethod
    def output_spec(self, spec: FrameSpec) -> FrameSpec:
        """Returns the spec of the output for an input of `spec`. Raises JobError if the stage cannot take that."""

    @abstractmethod
    def lower(self, builder: PlanBuilder) -> None:
        """Adds the stage's launches to `builder`, for an input of `builder.spec`."""

    def reference(self, spec: FrameSpec, frame: Array) -> Array | None:
        """Computes the output in NumPy, with the same bytes as the kernels. Returns None if there is no reference."""
        return None

    def output_names(self) -> list[str]:
        """Returns the names of the stage's outputs, if they have names that `%name` in a path can stand for."""
        return []

    def placement(self, spec: FrameSpec) -> Array:
        """Returns the 3x3 affine map from a point of the output to the same point of the input.

        Both points are in fractions of the width and height. yolo_boxes maps its boxes back to the source with it.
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


def shaped_like(spec: FrameSpec, raster: ImageSpec) -> FrameSpec:
    """Returns `raster`, converted back to a tensor spec if `spec` is one."""
    if isinstance(spec, TensorSpec):
        return TensorSpec(raster.dtype, (raster.height, raster.width, *spec.shape[2:]), raster.playback)
    return raster
