from typing import Annotated

import numpy as np

from runner.compute import source
from runner.compute.source import float_literal
from runner.frames.samples import quantize
from runner.frames.spec import Array, ImageSpec
from runner.keys.key_files import reporting_file_errors
from runner.keys.kinds import PATH, UserPath
from runner.keys.model import key
from runner.stages.colour.base import ALPHA, COLOURS, RecolouredPixels, RgbStage
from runner.stages.colour.cube import Cube, CubeTable, read_cube
from runner.stages.colour.curves import emit_interpolation, interpolate
from runner.stages.fusion.code import CodeEmitter
from runner.stages.fusion.pixels import Pixels


class Lut3d(RgbStage):
    """Maps each pixel's colour through a 3D table, with tetrahedral interpolation."""

    label = "lut3d"

    table: Annotated[UserPath, PATH] = key("A .cube file.")

    def files(self) -> list[UserPath]:
        return [self.table]

    def pixels(self, upstream: Pixels) -> Pixels:
        return _Graded(upstream, self._cube())

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        (curves, lattice), peak = self._cube(), source.format.peak
        colours = [samples.astype(np.float32) for samples in components[:ALPHA]]
        if curves:
            points, rests = _locate(curves, colours, peak)
            colours, peak = [interpolate(curves.entries[:, at], points[at], rests[at]) for at in COLOURS], 1
        if lattice:
            colours = _tetrahedral(lattice, *_locate(lattice, colours, peak))
        levels = (quantize(colour * np.float32(target.format.peak), target.format) for colour in colours)
        return [*levels, *components[ALPHA:]]

    def _cube(self) -> Cube:
        with reporting_file_errors(self, "table", self.table):
            return read_cube(self.table)


def _axes(table: CubeTable, peak: int) -> list[list[float]]:
    """Returns, for each colour, the scale and the offset that make a position in the table of a sample."""
    scale = (table.side - 1) / (table.high - table.low)
    return np.column_stack([scale / peak, -table.low * scale]).astype(np.float32).tolist()


def _locate(table: CubeTable, colours: list[Array], peak: int) -> tuple[Array, Array]:
    """Computes in NumPy what `point_before` does, for each colour."""
    with np.errstate(all="ignore"):
        scaled = [each * scale + offset for each, (scale, offset) in zip(colours, _axes(table, peak), strict=True)]
    positions = np.fmin(np.fmax(scaled, 0), table.side - 1)
    points = np.minimum(positions.astype(np.int32), table.side - 2)
    return points, positions - points.astype(np.float32)


def _tetrahedral(table: CubeTable, points: Array, rests: Array) -> list[Array]:
    steps, order = table.side ** np.arange(3), np.argsort(-rests, axis=0, kind="stable")
    most, middle, least = np.take_along_axis(rests, order, axis=0)
    corner = np.tensordot(steps, points, 1)
    total = (1 - most)[..., None] * table.entries[corner]
    for axis, weight in zip(order, (most - middle, middle - least, least), strict=True):
        corner = corner + steps[axis]
        total += weight[..., None] * table.entries[corner]
    return list(np.moveaxis(total, -1, 0))


class _Graded(RecolouredPixels):
    reads = 4  # Storing its result is cheaper than computing it again for subsampled chroma.
    has_large_table = True
    functions = source.text("lut3d.cl", __file__)

    def __init__(self, upstream: Pixels, cube: Cube) -> None:
        super().__init__(upstream, upstream.raster, upstream.raster)
        self._cube = cube
        if cube.curves:
            self.parameters |= {f"curve{at}": np.ascontiguousarray(cube.curves.entries[:, at]) for at in COLOURS}
        if cube.lattice:  # Vector code loads one float past an entry.
            self.parameters["lattice"] = np.append(cube.lattice.entries, np.float32(0))

    def colour(self, code: CodeEmitter, samples: list[str]) -> list[str]:
        (curves, lattice), fmt = self._cube, self.raster.format
        colours, peak = [code.to_float(sample, fmt) for sample in samples], fmt.peak
        if curves:
            for at, position in enumerate(_positions(curves, colours, peak)):
                rest = code.let("float", "0.0f")
                point = code.let("int", f"{code.wide('point_before')}({position}, {curves.side}, &{rest})")
                colours[at] = emit_interpolation(code, self.parameter(f"curve{at}"), point, rest)
            peak = 1
        if lattice:
            pixel = code.name()
            code.line(f"{code.wide('float')} {pixel}[3] = {{{', '.join(_positions(lattice, colours, peak))}}};")
            code.line(f"{code.wide('tetrahedral')}({self.parameter('lattice')}, {lattice.side}, {pixel});")
            colours = [f"{pixel}[{at}]" for at in COLOURS]
        return [f"{colour} * {float_literal(fmt.peak)}" for colour in colours]


def _positions(table: CubeTable, colours: list[str], peak: int) -> list[str]:
    return [
        f"{colour} * {float_literal(scale)}" + (f" + {float_literal(offset)}" if offset else "")
        for colour, (scale, offset) in zip(colours, _axes(table, peak), strict=True)
    ]
