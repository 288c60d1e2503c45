"""What is known about a pipeline's values before it runs. A value is what one stage makes for each frame."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

from runner.frames.spec import Array, FrameSpec

# "frames" are images or tensors, and "crops" are an image for each box.
# "any" is for a value whose kind is not known before the run, such as the result of a python stage.
ValueKind: TypeAlias = Literal["frames", "record", "crops", "any"]
KIND_NAMES = {
    "frames": "an image or a tensor",
    "record": "a record",
    "crops": "an image for each box",
    "any": "a value",
}
SOURCE = 0  # Values are numbered in the order in which they are made, starting with the input frame.


class Need(NamedTuple):
    """A value that a stage reads besides its input."""

    name: str
    key: str  # The key in which the user wrote the name, for the place of an error.
    kind: ValueKind


class ValueInfo(NamedTuple):
    """A value, for input frames of one spec."""

    spec: FrameSpec | None  # None for a record. For the kind "any", it is what the stage is expected to make.
    # The 3x3 matrix from a point of this value to the same point of the source frame, in fractions of their sizes.
    placement: Array
    image_size: tuple[int, int] | None  # Of the last image, or network input, on the way to this value.


class StageInputs(NamedTuple):
    """The values that one stage reads."""

    given: ValueInfo
    others: Mapping[str, ValueInfo]  # By the names of its Needs.

    @property
    def spec(self) -> FrameSpec:
        """The spec of the input of a stage that takes frames."""
        assert self.given.spec is not None
        return self.given.spec
