from typing import Annotated

import numpy as np

from runner.compute.source import float_literal
from runner.frames.samples import quantize
from runner.frames.spec import Array, ImageSpec
from runner.keys.kinds import Numbers, UserPath
from runner.keys.matrices import ROWS_OR_PATH, GivenMatrix, matrix_of
from runner.keys.model import key
from runner.stages.colour.base import ALPHA, RecolouredPixels, RgbStage
from runner.stages.core.affine import per_channel
from runner.stages.fusion.code import CodeEmitter
from runner.stages.fusion.pixels import Pixels


class ColorMatrix(RgbStage):
    """Multiplies each pixel's colour by a matrix: `matrix @ [r, g, b] + offset`."""

    label = "color_matrix"

    matrix: Annotated[GivenMatrix, ROWS_OR_PATH] = key(
        "Three rows of three numbers, or a text or .npy file that holds them. The first row makes red."
    )
    offset: Numbers = key("The levels to add afterwards: one number, or `[r, g, b]`.", (0,))

    def files(self) -> list[UserPath]:
        return [self.matrix] if isinstance(self.matrix, UserPath) else []

    def pixels(self, upstream: Pixels) -> Pixels:
        return _Multiplied(upstream, *self._coefficients())

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        matrix, offset = self._coefficients()
        with np.errstate(all="ignore"):
            mixed = mix(matrix, [samples.astype(np.float32) for samples in components[:ALPHA]])
            colours = [total + level if level else total for total, level in zip(mixed, offset, strict=True)]
        return [*(quantize(colour, target.format) for colour in colours), *components[ALPHA:]]

    def _coefficients(self) -> tuple[Array, Array]:
        return matrix_of(self, "matrix", [(3, 3)]), per_channel(self, "offset", 3).astype(np.float32)


def mix(matrix: Array, colours: list[Array]) -> list[Array]:
    """Computes in NumPy what the code of `emit_mix` does."""
    return [r * colours[0] + g * colours[1] + b * colours[2] for r, g, b in matrix.astype(np.float32)]


def emit_mix(code: CodeEmitter, matrix: Array, colours: list[str]) -> list[str]:
    """Emits the product of a matrix of three columns and three float variables."""
    terms = ([f"{float_literal(factor)} * {each}" for factor, each in zip(row, colours, strict=True)] for row in matrix)
    return [code.let("float", " + ".join(row)) for row in terms]


class _Multiplied(RecolouredPixels):
    def __init__(self, upstream: Pixels, matrix: Array, offset: Array) -> None:
        super().__init__(upstream, upstream.raster, upstream.raster)
        self._matrix, self._offset = matrix, offset

    def colour(self, code: CodeEmitter, samples: list[str]) -> list[str]:
        mixed = emit_mix(code, self._matrix, [code.to_float(sample, self.raster.format) for sample in samples])
        return [
            f"{total} + {float_literal(level)}" if level else total
            for total, level in zip(mixed, self._offset, strict=True)
        ]
