import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import Annotated

import numpy as np

from runner.compute.source import C_TYPES
from runner.frames.formats import ALIASES, FORMATS, MAX_CHANNELS, PixelFormat, tensor_format
from runner.frames.spec import Array, FrameSpec, ImageSpec, NamedSpec, TensorSpec, as_plane, as_raster, image_spec
from runner.keys.kinds import choice
from runner.keys.model import key
from runner.stages.core.base import CombiningStage, Stage
from runner.stages.core.values import Need
from runner.stages.core.wiring import Wiring
from runner.stages.expr import operations
from runner.stages.expr.syntax import EXPRESSION, INPUT, Expression, parse_expression
from runner.stages.fusion.code import CodeEmitter
from runner.stages.fusion.index import Index
from runner.stages.fusion.pixels import Pixels

_DTYPES = [name for name in C_TYPES if name != "uint32"]
FORMAT_OR_DTYPE = replace(choice([*FORMATS, *_DTYPES], ALIASES), text="pixel format or dtype")
_LONG_ROW = 1024
_OPERATIONS_PER_READ = 64  # About as costly as one more read, when the builder decides whether to fuse.


class Expr(CombiningStage):
    """Computes each sample from an arithmetic expression, in float32."""

    label = "expr"
    takes_mosaic = True
    runs_user_code = False
    is_exact_everywhere = True

    value: Annotated[str, EXPRESSION] = key(
        "The expression, in Python's syntax. `x` is the stage's input, and other names are those of earlier values."
    )
    format: Annotated[str | None, FORMAT_OR_DTYPE] = key(
        "The pixel format of the output, or for a tensor its element type. By default the input's.", None
    )

    def needs(self) -> list[Need]:
        return [Need(name, "value", "frames") for name in parse_expression(self.value).names if name != INPUT]

    def add_to(self, wiring: Wiring, last: int) -> int:
        given = wiring.input_of(self, last)
        if INPUT in parse_expression(self.value).names and wiring.names.get(INPUT, given) != given:
            raise self.error(f"'{INPUT}' is this stage's input, and also names another value; rename that", "value")
        return wiring.add(self, given)

    def raster(self, spec: FrameSpec) -> ImageSpec:
        if isinstance(spec, ImageSpec):
            return spec
        if spec.dtype not in _DTYPES:
            raise self.error(f"does not take {spec.dtype}; store the tensor as float32 or int32")
        return _tensor_raster(spec)

    def pixels(self, upstream: Pixels) -> Pixels:
        spec = with_format(self, upstream.spec, self.format)
        sides = {need.name: self._side_raster(need.name, upstream) for need in self.needs()}
        return _Computed(upstream, spec, self.raster(spec), parse_expression(self.value), sides)

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        count, remaining = len(source.format.components), iter(components)
        values = {INPUT: [next(remaining) for _ in range(count)]}
        for name, *_ in self.needs():
            values[name] = [next(remaining)] * count if self._plane(name, source) else list(islice(remaining, count))
        made = []
        for index in range(count):
            arrays = {name: each[index] for name, each in values.items()}
            samples = operations.evaluate(parse_expression(self.value).term, arrays, target.format)
            made.append(np.broadcast_to(samples, arrays[INPUT].shape))
        return made

    def _plane(self, name: str, source: ImageSpec) -> ImageSpec | None:
        """Returns the raster of a named value, if it has one sample for each pixel of the input."""
        plane = as_plane(self.spec_of(name))
        return plane if plane and (plane.width, plane.height) == (source.width, source.height) else None

    def _side_raster(self, name: str, upstream: Pixels) -> ImageSpec:
        given, other = upstream.spec, self.spec_of(name)
        if isinstance(other, NamedSpec):
            raise self.error(f"'{name}' is {other}; write {name}.OUTPUT for one of them", "value")
        raster, plane = self.raster(other), self._plane(name, upstream.raster)
        if plane and not upstream.raster.format.is_subsampled:
            return plane
        if plane:
            advice = "convert the input to yuv444p or rgb24, or mix by a mask with 'blend'"
        elif isinstance(given, TensorSpec) and isinstance(other, TensorSpec):
            if given.shape == other.shape:
                return raster
            advice = "tensors must have one shape"
        elif isinstance(given, TensorSpec) or isinstance(other, TensorSpec):
            advice = "to_image and to_tensor turn one into the other, and 'resize: {like: NAME}' matches sizes"
        elif (given.width, given.height) != (other.width, other.height):
            advice = "give them one size with 'resize: {like: NAME}'"
        elif given.format.order != other.format.order:
            advice = "a mosaic mixes only with gray and with mosaics of its own order, so demosaic it first"
        elif not _have_same_components(given.format, other.format):
            advice = f"put 'convert: {{format: {given.format.name}}}' after it, or take it as the input with 'from'"
        else:
            return raster
        raise self.error(f"'{name}' is {other}, and the input is {given}; {advice}", "value")


def with_format(stage: Stage, spec: FrameSpec, name: str | None) -> FrameSpec:
    """Returns the spec in the format or dtype `name`, which is the stage's key `format`. Raises JobError."""
    if name is None:
        return spec
    if isinstance(spec, TensorSpec):
        if name not in _DTYPES:
            raise stage.error(f"{spec} can become {', '.join(_DTYPES)}; to_image makes an image of it", "format")
        return replace(spec, dtype=name)
    if name not in FORMATS or not _have_same_components(FORMATS[name], spec.format):
        alike = ", ".join(each for each, fmt in FORMATS.items() if _have_same_components(fmt, spec.format))
        advice = "demosaic it first for others" if spec.format.order else "convert and to_tensor make others"
        raise stage.error(f"{spec.format.name} can become {alike}; {advice}", "format")
    return replace(image_spec(name, spec.width, spec.height, spec.matrix, spec.range), playback=spec.playback)


def _have_same_components(a: PixelFormat, b: PixelFormat) -> bool:
    return (a.model, a.chroma, a.order, len(a.components)) == (b.model, b.chroma, b.order, len(b.components))


def _tensor_raster(spec: TensorSpec) -> ImageSpec:
    """Views a tensor of any shape as rows and columns. Where other stages have a view of it, this is the same one.

    Stages fuse only if their views are equal.
    """
    shape = spec.shape
    if raster := as_raster(spec):
        return raster
    if len(shape) >= 3 and math.prod(shape[:-2]) == shape[-3] <= MAX_CHANNELS:
        return ImageSpec(tensor_format(spec.dtype, shape[-3], planar=True), shape[-1], shape[-2])
    width = 1
    for side in reversed(shape):
        if width < _LONG_ROW:
            width *= side
    return ImageSpec(tensor_format(spec.dtype, 1), width, spec.count // width)


class _Computed(Pixels):
    """A frame whose samples are an expression of the upstream frame's and the side inputs'."""

    functions = operations.FUNCTIONS

    def __init__(
        self, upstream: Pixels, spec: FrameSpec, raster: ImageSpec, expression: Expression, sides: dict[str, ImageSpec]
    ) -> None:
        super().__init__(upstream, spec, raster)
        self._term, self.reads = expression.term, 1 + expression.size // _OPERATIONS_PER_READ
        self._inputs = {
            name: upstream if name == INPUT else self.side_input(name, sides[name]) for name in expression.names
        }

    def read(self, code: CodeEmitter, components: Sequence[int], x: Index, y: Index) -> list[str]:
        variables: list[dict[str, str]] = [{} for _ in components]
        for name, pixels in self._inputs.items():
            fmt = pixels.raster.format
            samples = pixels.read(code, components if len(fmt.components) > 1 else [0], x, y)
            for known, value in zip(variables, cycle([code.to_float(sample, fmt) for sample in samples])):
                known[name] = value
        return [operations.emit(code, self._term, known, self.raster.format) for known in variables]
