"""The `output` key, in which a stage that runs the user's code says what that code makes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from runner.errors import choose_from
from runner.frames.kinds import DTYPE, FORMAT, SHAPE
from runner.frames.spec import FrameSpec, ImageSpec, TensorSpec, as_raster, image_spec
from runner.keys.kinds import SIZE, Kind, or_variable
from runner.keys.model import Keys
from runner.keys.tree import described

_OUTPUT_KEYS = {"format": FORMAT, "size": SIZE, "dtype": DTYPE, "shape": SHAPE}


def _output(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"expected a mapping with format and size, or dtype and shape, not {described(value)}")
    for name in value:
        if name not in _OUTPUT_KEYS:
            raise ValueError(f"unknown key '{name}'; {choose_from(name, _OUTPUT_KEYS)}")
    if value.keys() & {"format", "size"} and value.keys() & {"dtype", "shape"}:
        raise ValueError("give format and size for an image, or dtype and shape for a tensor, not some of each")
    return {name: _OUTPUT_KEYS[name].read(each) for name, each in value.items()}


OUTPUT = Kind(
    _output,
    "mapping",
    {
        "type": "object",
        "properties": {name: or_variable(kind.schema) for name, kind in _OUTPUT_KEYS.items()},
        "additionalProperties": False,
    },
)


def declared_spec(stage: Keys, asked: Mapping[str, Any], spec: FrameSpec) -> FrameSpec:
    """Returns the spec that `asked` describes, with the input's `spec` for what it leaves out. Raises JobError."""
    if asked.keys() & {"dtype", "shape"}:
        return TensorSpec(asked.get("dtype", spec.dtype), asked.get("shape", spec.shape), spec.playback)
    if not asked:
        return spec
    raster = as_raster(spec)
    if raster is None and "size" not in asked:
        raise stage.error(f"needs 'size' too, since {spec} has none", "output")
    if "format" not in asked and not isinstance(spec, ImageSpec):
        raise stage.error(f"needs 'format' too, since {spec} has none", "output")
    like = raster or image_spec("gray", 1, 1)
    image = image_spec(asked.get("format", like.format.name), *asked.get("size", (like.width, like.height)))
    if image.format.model == like.format.model:
        image = replace(image, matrix=like.matrix, range=like.range)
    return replace(image, playback=spec.playback)
