from collections.abc import Iterator
from functools import cache
from typing import Annotated

import numpy as np

from runner import limits
from runner.compute import source
from runner.compute.device import DeviceInfo
from runner.compute.plan import Launch
from runner.frames.formats import FORMATS, Grid
from runner.frames.spec import Array, FrameSpec, ImageSpec, TensorSpec
from runner.keys.kinds import Size, UserPath, choice, number
from runner.keys.matrices import ROWS_OR_PATH, GivenMatrix, matrix_of
from runner.keys.model import key
from runner.stages.expr.stage import FORMAT_OR_DTYPE, with_format
from runner.stages.filters import sliding
from runner.stages.filters.fourier import FourierPass
from runner.stages.filters.planes import PlaneStage, StoredPlane, finished, require_float32_samples
from runner.stages.filters.taps import Pass, gaussian, passes_of

_LANES, _FOURIER_LANES = 32, 16
_MOST_TERMS = 128  # Past this, a product of spectra is faster. It decides the rounding, so it must not change.
_STRIP, _WIDE_STRIP = 2048, 4096  # In samples.
_RING_FLOATS = 1 << 16  # The rows that a work item keeps should stay in the second-level cache.
_BAND = 64
_GROUP, _GROUPED_FROM = 16, 20  # The rows that a vertical pass makes at a time, from this height of the window on.


class Convolve(PlaneStage):
    """Filters every channel with a kernel of weights, or blurs it with a true Gaussian."""

    label = "convolve"
    runs_user_code = False
    is_exact_everywhere = True

    kernel: Annotated[GivenMatrix | None, ROWS_OR_PATH] = key(
        "The weights, as a list of rows, or a text or .npy file. They are neither mirrored nor normalised.", None
    )
    gaussian: Annotated[float | None, number(0.1, limits.GAUSSIAN_SIGMA)] = key(
        "Instead of `kernel`, the sigma of a Gaussian blur, in pixels.", None
    )
    border: Annotated[str, choice(sliding.BORDERS, {"reflect101": "reflect"})] = key(
        "How the frame is extended beyond its edges: by repeating the edge pixels, by mirroring it about them, or with "
        "zeros.",
        "replicate",
    )
    format: Annotated[str | None, FORMAT_OR_DTYPE] = key(
        "The pixel format of the output, or the element type of a tensor. By default the input's.", None
    )

    def check(self) -> None:
        if (self.kernel is None) == (self.gaussian is None):
            raise self.error("needs either 'kernel' or 'gaussian'")

    def files(self) -> list[UserPath]:
        return [self.kernel] if isinstance(self.kernel, UserPath) else []

    def output_spec(self, spec: FrameSpec) -> FrameSpec:
        raster = self.raster(spec)
        require_float32_samples(self, spec)
        self._passes(raster, Grid())
        if isinstance(spec, ImageSpec) and self.format and self.format not in FORMATS:
            if raster.format.is_subsampled:
                problem = f"a tensor needs channels of one size, unlike {raster.format.name}'s"
                raise self.error(f"{problem}; put convert, to gray or a 4:4:4 format, before it", "format")
            spec = TensorSpec(spec.dtype, (spec.height, spec.width, len(spec.format.components)), spec.playback)
        made = with_format(self, spec, self.format)
        if made.dtype in ("float16", "int32"):
            raise self.error(f"cannot make {made.dtype}; make float32, and put expr after it", "format")
        return made

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        filtered = []
        for component, samples in zip(source.format.components, components, strict=True):
            passes = self._passes(source, component.grid)
            for each in [passes] if isinstance(passes, FourierPass) else passes:
                samples = each.applied(samples, self.border)
            filtered.append(finished(samples, target.format))
        return filtered

    def launches(self, device: DeviceInfo, source: StoredPlane, target: StoredPlane) -> Iterator[Launch]:
        passes = self._passes(source.frame, source.grid)
        if isinstance(passes, FourierPass):
            yield self._fourier_launch(device, passes, source, target)
            return
        if sliding.uses_blocks(device, source):
            yield self._cpu_launch(device, passes, source, target)
            return
        floats = [sliding.between_passes(source, "float32") for _ in passes[1:]]
        for each, given, made in zip(passes, [source, *floats], [*floats, target], strict=True):
            table = np.append(each.table, np.int32(0))  # A kernel of zeros has no terms, and a buffer cannot be empty.
            filter_ = sliding.WindowFilter(
                self.label, each.window, _parts("gpu", 1), _defines(each, made), table, self.border
            )
            yield sliding.gpu_launch(device, filter_, given, made)

    def _fourier_launch(self, device: DeviceInfo, kernel: FourierPass, given: StoredPlane, made: StoredPlane) -> Launch:
        lanes = _FOURIER_LANES if device.uses_cpu_schedules else 1
        parts = source.numbers(lanes), source.text("finish.cl", __file__), source.text("fourier.cl", __file__)
        defines = {"SIDE": kernel.side, **source.output_limits(made.format)}
        filter_ = sliding.WindowFilter(self.label, kernel.window, parts, defines, kernel.table, self.border)
        return sliding.tile_launch(device, filter_, given, made, kernel.tile_pairs(*given.size), 8 * kernel.side**2)

    def _cpu_launch(
        self, device: DeviceInfo, passes: tuple[Pass, ...], given: StoredPlane, made: StoredPlane
    ) -> Launch:
        window, tables = Size(passes[-1].window.width, passes[0].window.height), [each.table for each in passes[::-1]]
        defines = _defines(passes[-1], made) | {
            "SUM_T": "float" if given.format.is_float else "int",  # Two whole samples add exactly in either type.
            "ZEROS": sum(map(len, tables)),
            # Adding to -0 changes nothing, so the compiler drops it. Only a float output shows the sign of a zero.
            "START": "0.0f" if made.format.is_float else "-0.0f",
        }
        strip = max(min(_STRIP, _RING_FLOATS // window.height), 8 * sliding.BLOCK)
        if len(passes) > 1:
            defines |= {"VERTICAL_TERMS": len(passes[0].weights), "VERTICAL_PAIRS": passes[0].pairs}
            defines["GROUP"] = _GROUP if window.height >= _GROUPED_FROM else 1
            strip = _WIDE_STRIP
        zeros = np.zeros(strip + window.width * len(given.components) if self.border == "zero" else 1, np.int32)
        filter_ = sliding.WindowFilter(
            self.label, window, _parts("cpu", _LANES), defines, np.concatenate([*tables, zeros]), self.border
        )
        return sliding.cpu_launch(device, filter_, given, made, strip, max(_BAND, 2 * window.height))

    def _passes(self, source: ImageSpec, grid: Grid) -> tuple[Pass, ...] | FourierPass:
        if self.gaussian is not None:
            return _gaussian_passes(self.gaussian, 3 if source.format.depth <= 8 else 4, grid)
        kernel = matrix_of(self, "kernel")
        if max(kernel.shape) > limits.KERNEL_SIDE:
            size = Size(*kernel.shape[::-1])
            raise self.error(f"a kernel's sides are at most {limits.KERNEL_SIDE}, not {size}", "kernel")
        passes = passes_of(kernel)
        # A spectrum would spread a float's NaN, or the rounding error of a huge value, over a whole tile.
        return FourierPass(kernel) if len(passes[0].weights) > _MOST_TERMS and not source.format.is_float else passes


@cache
def _gaussian_passes(sigma: float, reach: int, grid: Grid) -> tuple[Pass, Pass]:
    across, down = (gaussian(sigma / (1 << shift), reach) for shift in grid)
    return Pass.of(down.T), Pass.of(across)


def _parts(schedule: str, lanes: int) -> tuple[str, ...]:
    names = "finish.cl", "convolve.cl", f"convolve_{schedule}.cl"
    return source.numbers(lanes), *(source.text(name, __file__) for name in names)


def _defines(last: Pass, made: StoredPlane) -> dict[str, int | str]:
    return {"TERMS": len(last.weights), "PAIRS": last.pairs, **source.output_limits(made.format)}
