"""Stage: one step of a pipeline. Its fields are its YAML keys, and its docstring is its help."""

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
from runner.stages.core.builder import Builder
from runner.stages.fusion.pixels import Pixels


class Stage(Keys, ABC):
    """The base of all stages. Each trait's default is the one that is safe for a stage that forgets to declare it."""

    label: ClassVar[str]  # Its name in a job file.
    takes_named_tensors: ClassVar[bool] = False
    runs_user_code: ClassVar[bool] = True  # If so, the message about a crash or a hang names the stage.

    def files(self) -> list[UserPath]:
        """The files that the stage reads."""
        return []


class HostStage(Stage):
    """A last step that runs on the host."""

    makes_records: ClassVar[bool] = False  # Otherwise what it makes is known only once it has run.

    @abstractmethod
    def check_input(self, upstream: Sequence["DeviceStage"], specs: Sequence[FrameSpec]) -> None:
        """`specs` are of the input, and of what each stage upstream makes of it."""

    @abstractmethod
    def start(self, upstream: Sequence["DeviceStage"]) -> Callable[[Frames], FramesOrRecord]:
        """Returns the function to call on each single frame."""


class DeviceStage(Stage):
    """A stage that runs as OpenCL kernels. `Stages` asks it for its output's spec, and then for its launches."""

    # Whether every device makes the same bytes. If not, shards keep to one model of device, and a move gets a note.
    is_exact_everywhere: ClassVar[bool] = False
    has_fixed_output_size: ClassVar[bool] = False  # Whether inputs of any size give outputs of one size.

    @abstractmethod
    def output_spec(self, spec: FrameSpec) -> FrameSpec:
        """What the stage makes of `spec`. Raises JobError if it cannot take it."""

    @abstractmethod
    def lower(self, builder: Builder) -> None:
        """Adds the stage's launches for `builder.spec`."""

    def reference(self, spec: FrameSpec, frame: Array) -> Array | None:
        """The stage in plain NumPy, to the same bytes as its kernels. None where there is no such thing."""
        return None

    def output_names(self) -> list[str]:
        """Returns the names of its outputs, if they have names that `%name` in a path can stand for."""
        return []

    def placement(self, spec: FrameSpec) -> Array:
        """The affine map from a point of the output to that of the input, both as fractions of width and height."""
        return np.eye(3)

    def raster(self, spec: FrameSpec) -> ImageSpec:
        """`spec` as rows and columns of pixels."""
        raster = as_raster(spec)
        if raster is None or raster.dtype not in C_TYPES:
            raise self.error(
                f"takes an image, or a height x width (x up to 4 channels) tensor of at most 32 bits, not {spec}; "
                "to_image makes an image of a tensor"
            )
        return raster


class PixelStage(DeviceStage):
    """A stage whose every output sample is an expression of input samples, so that neighbours can fuse."""

    @abstractmethod
    def pixels(self, upstream: Pixels) -> Pixels:
        """The stage as pending code. Raises JobError if it cannot take `upstream.spec`."""

    @abstractmethod
    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        """The NumPy reference, with an array for each component."""

    def output_spec(self, spec: FrameSpec) -> FrameSpec:
        return self.pixels(Pixels.stored(spec, self.raster(spec))).spec

    def lower(self, builder: Builder) -> None:
        builder.fuse(self)

    def reference(self, spec: FrameSpec, frame: Array) -> Array:
        source = self.raster(spec)
        made = self.pixels(Pixels.stored(spec, source))
        return pack(made.raster, self.compute(source, made.raster, unpack(source, frame))).reshape(made.spec.shape)


def shaped_like(spec: FrameSpec, raster: ImageSpec) -> FrameSpec:
    """`raster`, as a tensor again if `spec` was one."""
    if isinstance(spec, TensorSpec):
        return TensorSpec(raster.dtype, (raster.height, raster.width, *spec.shape[2:]), raster.playback)
    return raster
