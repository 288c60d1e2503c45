from collections.abc import Iterator
from typing import Annotated

import numpy as np

from runner.compute import source
from runner.compute.device import DeviceInfo
from runner.compute.plan import Constant, Launch, Program, regroupable
from runner.compute.source import C_TYPES, ints
from runner.frames.formats import Grid, PixelFormat
from runner.frames.spec import Array, FrameSpec, ImageSpec
from runner.keys.key_files import reporting_file_errors
from runner.keys.kinds import PATH, SIZE, Size, UserPath
from runner.keys.matrices import ROWS_OR_PATH, GivenMatrix, matrix_of
from runner.keys.model import key
from runner.rounding import ceil_div
from runner.stages.core.base import shaped_like
from runner.stages.core.window import FillColour, fill_samples
from runner.stages.expr import operations
from runner.stages.filters import positions
from runner.stages.filters.planes import (
    GPU_GROUP,
    PlaneStage,
    StoredPlane,
    finished,
    item_per_pixel,
    require_float32_samples,
)

_LANES, _CPU_BAND, _CPU_TILE_WIDTH = 8, 32, 128


class Warp(PlaneStage):
    """Moves pixels by an affine or a perspective matrix, or by a map of positions, and interpolates bilinearly."""

    label = "warp"
    runs_user_code = False
    is_exact_everywhere = True

    matrix: Annotated[GivenMatrix | None, ROWS_OR_PATH] = key(
        "The 2x3 or 3x3 matrix that takes an input pixel to the output, as a list of rows, or a text or .npy file.",
        None,
    )
    map: Annotated[UserPath | None, PATH] = key(
        "Instead of `matrix`, a .npy file of height x width x 2, with each output pixel's x and y in the input.", None
    )
    size: Annotated[Size | None, SIZE] = key("The size of the output. By default the input's, or the map's.", None)
    fill: FillColour = key("The colour of what lies outside the input.", (0,))

    @property
    def has_fixed_output_size(self) -> bool:
        return bool(self.size or self.map)

    def check(self) -> None:
        if (self.matrix is None) == (self.map is None):
            raise self.error("needs either 'matrix' or 'map'")

    def files(self) -> list[UserPath]:
        return [path for path in (self.matrix, self.map) if isinstance(path, UserPath)]

    def output_spec(self, spec: FrameSpec) -> FrameSpec:
        raster = self.raster(spec)
        require_float32_samples(self, spec)
        fill_samples(self, self.fill, raster)
        return shaped_like(spec, raster.resized(*self._output_size(raster)))

    def placement(self, spec: FrameSpec) -> Array:
        if self.map:
            return np.eye(3)
        raster = self.raster(spec)
        given, made = _to_pixels(raster.width, raster.height), _to_pixels(*self._output_size(raster))
        placement: Array = np.linalg.inv(given) @ self._to_input @ made
        return placement

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        warped, fill = [], fill_samples(self, self.fill, source)
        for component, samples, level in zip(source.format.components, components, fill, strict=True):
            if self.map:
                places = positions.map_on_grid(self.map, component.grid).data()
            else:
                size = component.grid.size(target.width, target.height)
                places = positions.positions_by(self._matrix_on(component.grid), *size)
            warped.append(finished(_sampled(samples, level, places), target.format))
        return warped

    def launches(self, device: DeviceInfo, source: StoredPlane, target: StoredPlane) -> Iterator[Launch]:
        fill = np.resize(fill_samples(self, self.fill, source.frame)[list(source.components)], 4)
        table = Constant.of(np.r_[fill, self._matrix_on(source.grid).ravel()].astype(np.float32))
        places = positions.map_on_grid(self.map, source.grid) if self.map else table
        args = (*source.arguments, *target.arguments, table, places, *ints(*source.size, *target.size))
        program = self._program(device, source.format, len(source.components))
        if device.uses_cpu_schedules:
            yield Launch(self.label, program, "warp", args, (1, ceil_div(target.size[1], _CPU_BAND)), (1, 1))
        else:
            yield regroupable(
                lambda most: Launch(self.label, program, "warp", args, *item_per_pixel(device, target, most)), GPU_GROUP
            )

    def _program(self, device: DeviceInfo, fmt: PixelFormat, channels: int) -> Program:
        schedule, widths = ("cpu", (1, _LANES)) if device.uses_cpu_schedules else ("gpu", (1,))
        shared = operations.FUNCTIONS, source.text("warp.cl", __file__)
        samples = [(lane, channel) for lane in range(_LANES) for channel in range(channels)]
        is_bytes = fmt.dtype == "uint8"
        picks = (4 * lane + channel if is_bytes else _LANES * channel + lane for lane, channel in samples)
        return source.program(
            device,
            source.text("finish.cl", __file__),
            *(part for lanes in widths for part in (source.numbers(lanes), *shared)),
            source.text(f"warp_{schedule}.cl", __file__),
            options=(),
            SAMPLE_T=C_TYPES[fmt.dtype],
            CHANNELS=channels,
            BAND=_CPU_BAND,
            TILE_WIDTH=_CPU_TILE_WIDTH,
            PICKS=", ".join(map(str, picks)),
            **source.output_limits(fmt),
            **source.flags(MAP=bool(self.map), PERSPECTIVE=any(self._to_input[2, :2]), BYTES=is_bytes),
        )

    @property
    def _to_input(self) -> Array:
        """The 3x3 matrix that takes an output pixel to the input."""
        try:
            return np.eye(3) if self.map else positions.inverted(matrix_of(self, "matrix", [(2, 3), (3, 3)]))
        except ValueError as error:
            raise self.error(str(error), "matrix") from None

    def _matrix_on(self, grid: Grid) -> Array:
        return positions.matrix_on_grid(self._to_input, grid)

    def _output_size(self, source: ImageSpec) -> Size:
        if self.map is None:
            return self.size or Size(source.width, source.height)
        with reporting_file_errors(self, "map", self.map):
            size = positions.map_size(self.map)
        if self.size not in (None, size):
            raise self.error(
                f"{self.map} makes {size}, not {self.size}; leave 'size' out, and resize afterwards", "size"
            )
        return size


def _to_pixels(width: int, height: int) -> Array:
    """Returns the matrix from fractions of a frame's size to pixels, whose centres are whole numbers."""
    return np.array([[width, 0, -0.5], [0, height, -0.5], [0, 0, 1]])


def _sampled(samples: Array, fill: np.generic, places: Array) -> Array:
    """Interpolates a component at the x and the y in `places`, with the float32 arithmetic of the kernels."""
    extended = np.pad(samples.astype(np.float32), 2, constant_values=np.float32(fill.item()))
    u, v = (np.fmin(np.fmax(at, -2), length) for at, length in zip(places, samples.shape[::-1], strict=True))
    x, y = (np.floor(at).astype(np.int32) for at in (u, v))
    across, down = u - x.astype(np.float32), v - y.astype(np.float32)

    def along(row: Array) -> Array:
        left, right = extended[row, x + 2], extended[row, x + 3]
        between: Array = left + across * (right - left)
        return between

    with np.errstate(all="ignore"):
        top, bottom = along(y + 2), along(y + 3)
        mixed: Array = top + down * (bottom - top)
    return mixed
