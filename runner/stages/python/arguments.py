"""Turns a frame's values into the arguments of the user's function."""

import keyword
import pickle
import unicodedata
from typing import Any, NamedTuple, TypeAlias

from runner.frames.crops import Crops
from runner.frames.frames import Frames, Origin, Record
from runner.frames.samples import unpack
from runner.frames.spec import FrameSpec, ImageSpec, NamedSpec
from runner.stages.core.host import HostFrame

INFO = "info"  # The name in `with` that stands for a FrameInfo, and not for a value.

CallValue: TypeAlias = Frames | Record | list[Frames]


class FrameCall(NamedTuple):
    """What one call of the user's function needs, in the executor or in a worker."""

    origin: Origin
    values: list[CallValue]  # The stage's input, and then the values in `with`.
    expected: FrameSpec | None  # The spec that the result must have, if any.

    @classmethod
    def of(cls, frame: HostFrame, names: list[str]) -> "FrameCall":
        items = [frame.given, *(frame.others[name] for name in names)]
        values = [[crop for _, crop in item] if isinstance(item, Crops) else item for item in items]
        return cls(frame.origin, values, frame.out_spec)


class FrameInfo(dict[str, Any]):
    """The argument `info`, whose entries are attributes too. Checkpoints may hold one, so it must keep its name."""

    @classmethod
    def of(cls, origin: Origin) -> "FrameInfo":
        return cls(frame=origin.first, source=origin.source, source_frame=origin.source_frame, time=origin.time)

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"info has no '{name}', only {', '.join(self)}")
        return self[name]


def keyword_for(name: str) -> str:
    """Returns the parameter that gets a named value: `net.logits` is `net_logits`, and `class` is `class_`."""
    # Python normalises the identifiers in source code in the same way.
    word = "".join(each if f"_{each}".isidentifier() else "_" for each in unicodedata.normalize("NFKC", name))
    return f"{word}_" if keyword.iskeyword(word) else word


def argument_of(value: CallValue, copies: bool) -> Any:
    """Returns a value as the function gets it. Without `copies`, arrays share the value's memory."""
    if isinstance(value, list):
        return [argument_of(crop, copies) for crop in value]
    if isinstance(value, Record):
        return pickle.loads(pickle.dumps(value.fields))  # It is faster than deepcopy.
    array = value.array(0).copy() if copies else value.array(0)
    if isinstance(value.spec, NamedSpec):
        return value.spec.arrays(array)
    if isinstance(value.spec, ImageSpec) and value.spec.format.is_subsampled:
        return tuple(unpack(value.spec, array))
    return array
