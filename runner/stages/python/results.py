"""Turns what the user's function returns into a frame or a record."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from runner.frames.frames import Frames, FramesOrRecord, Record
from runner.frames.samples import pack
from runner.frames.spec import DTYPES, Array, FrameSpec, ImageSpec, Playback, TensorSpec, as_image, image_of_array
from runner.stages.python.arguments import FrameCall

_PLAIN = frozenset((str, int, float, bool))
_SPECS_KEPT = 64


class NotAsDeclared(ValueError):
    """The result is not the frame that later stages and outputs were planned for. The message says what it is."""


def item_of(result: Any, call: FrameCall, is_named: bool) -> FramesOrRecord:
    """Returns the result as a frame or a record. Raises ValueError with a description of it, if it is neither."""
    if isinstance(result, np.ndarray | np.generic):
        if result.dtype == bool and isinstance(image := call.expected, ImageSpec):
            return _of_array(_plain(result * np.dtype(image.dtype).type(image.format.peak)), call)
        # A named value may be a mask, in which 1 is full only if it is a tensor.
        return _of_array(_plain(result), call, is_tensor=is_named and result.dtype == bool)
    if isinstance(result, tuple | list) and len(result) == 3 and all(isinstance(each, np.ndarray) for each in result):
        return _of_planes([_plain(each) for each in result], call)
    if not isinstance(result, Mapping):
        raise ValueError(f"{type(result).__name__}, and not a NumPy array, (y, u, v), a dict or None")
    if call.expected:
        raise NotAsDeclared("a dict")
    return Record(call.origin, _fields(result))


def _plain(result: Array | np.generic) -> Array:
    """Returns a contiguous array in the host's byte order, with booleans as bytes."""
    array = np.ascontiguousarray(result, None if result.dtype.isnative else result.dtype.newbyteorder("="))
    return array.view(np.uint8) if array.dtype == bool else array


def _described(array: Array) -> str:
    return f"{array.dtype.name} shaped {list(array.shape)}"


def _frames(call: FrameCall, spec: FrameSpec, array: Array) -> Frames:
    return Frames(call.origin, spec, array.reshape(1, -1).view(np.uint8))


def _of_array(array: Array, call: FrameCall, is_tensor: bool = False) -> Frames:
    if spec := call.expected:
        if (array.dtype, array.shape) != (np.dtype(spec.dtype), spec.shape or (1,)):
            raise NotAsDeclared(f"an array of {_described(array)}")
        return _frames(call, spec, array)
    if (dtype := array.dtype.name) not in DTYPES or not array.size:
        raise ValueError(f"an array of {_described(array)}, and not one with numbers in it")
    given = call.values[0].spec if isinstance(call.values[0], Frames) and not is_tensor else None
    return _frames(call, _spec_of(dtype, array.shape, given, (given or call.origin.spec).playback), array)


@lru_cache(_SPECS_KEPT)
def _spec_of(dtype: str, shape: tuple[int, ...], given: FrameSpec | None, playback: Playback) -> FrameSpec:
    """Returns the spec of an array for which no `output` was declared.

    Where the input is an image, an array that fits its format keeps that format, and another that is plain gray or RGB
    is an image too. Anything else is a tensor.
    """
    spec = TensorSpec(dtype, shape, playback)
    if not isinstance(given, ImageSpec):
        return spec
    if given.format.group and (dtype, shape) == (given.dtype, given.shape):  # The shape does not tell every width.
        return given
    is_alike = dtype == given.dtype and not given.format.is_subsampled
    alike = image_of_array(given.format.name, shape) if is_alike else None
    image = given.resized(alike.width, alike.height) if alike else as_image(spec)
    return image if image and image.shape == shape else spec


def _of_planes(planes: Sequence[Array], call: FrameCall) -> Frames:
    """Packs (y, u, v) in the expected format, or else in that of the first YUV image that the function was given."""
    given = (each for value in call.values for each in (value[:1] if isinstance(value, list) else [value]))
    specs = [call.expected] if call.expected else [each.spec for each in given if isinstance(each, Frames)]
    spec = next((each for each in specs if isinstance(each, ImageSpec) and each.format.model == "yuv"), None)
    if spec and not call.expected and planes[0].ndim == 2 and planes[0].size:
        spec = spec.resized(*planes[0].shape[::-1])
    if spec and len(spec.format.components) == len(planes):
        wanted = [(np.dtype(spec.dtype), spec.size_of(at)[::-1]) for at in range(len(planes))]
        if [(plane.dtype, plane.shape) for plane in planes] == wanted:
            return _frames(call, spec, pack(spec, planes))
    found = f"three arrays, of {', '.join(map(_described, planes))}"
    if call.expected:
        raise NotAsDeclared(found)
    if spec:
        raise ValueError(f"{found}, which are not the (y, u, v) of {spec}; name another format in 'output'")
    raise ValueError(f"{found}; if they are (y, u, v), name their format in 'output'")


def _fields(record: Mapping[Any, Any]) -> dict[str, Any]:
    """Returns the dict that the user's function returned as JSON values. Raises ValueError if it is no valid record."""
    try:
        fields: dict[str, Any] = json.loads(json.dumps(_json_value(record)))
    except TypeError as error:
        raise ValueError(f"a record in which {error}") from None
    except RecursionError:
        raise ValueError("a record that contains itself") from None
    if taken := fields.keys() & {"frame", "source", "width", "height"}:
        raise ValueError(f"a record with '{min(taken)}', which every record has already; use another name")
    return fields


def _json_value(value: Any) -> Any:
    """Returns the value with Python's own types for NumPy's, in keys too. Raises TypeError if JSON cannot hold it."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "biuf":
            return (value.astype(float) if value.dtype == np.longdouble else value).tolist()
        value = value.tolist()
    if isinstance(value, Mapping):
        return {name if type(name) is str else _json_key(name): _json_value(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_json_value, value))
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"{type(value).__name__} is not a number, text, a list or a dict")


def _json_key(name: object) -> Any:
    if isinstance(name, tuple):
        raise TypeError("a key is a tuple, and not a number or text")
    return _json_value(name)
