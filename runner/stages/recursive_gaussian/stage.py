from collections.abc import Iterator
from typing import Annotated

import numpy as np

from runner.compute.device import DeviceInfo
from runner.compute.plan import Constant, Launch
from runner.frames.formats import Grid
from runner.frames.samples import quantize
from runner.frames.spec import Array, FrameSpec, ImageSpec, TensorSpec
from runner.keys.kinds import choice, number, several, whole
from runner.keys.model import key
from runner.stages.filters.planes import PlaneStage, StoredPlane, require_float32_samples
from runner.stages.recursive_gaussian import deriche
from runner.stages.recursive_gaussian.launches import cpu_launches, gpu_launches


class RecursiveGaussian(PlaneStage):
    """Blurs every channel, or takes a smoothed derivative, at a cost that does not depend on `sigma`."""

    label = "recursive_gaussian"
    runs_user_code = False
    is_exact_everywhere = True

    sigma: Annotated[float, number(0.1, 10_000)] = key("The width of the filter, in pixels.")
    order: Annotated[tuple[int, ...], several(whole(0, 2), most=2)] = key(
        "The order of the derivative, for both axes or as `[x, y]`. Any order but 0 gives a float32 tensor.", (0,)
    )
    border: Annotated[str, choice(("replicate", "zero"))] = key(
        "How the frame is extended beyond its edges: by repeating the edge pixels, or with zeros.", "replicate"
    )

    def output_spec(self, spec: FrameSpec) -> FrameSpec:
        raster = self.raster(spec)
        require_float32_samples(self, spec)
        if not any(self.order):
            return spec
        if raster.format.is_subsampled:
            raise self.error(
                f"a derivative needs channels of one size, unlike {raster.format.name}'s; "
                "put convert, to gray or a 4:4:4 format, before it",
                "order",
            )
        return TensorSpec("float32", (raster.height, raster.width, len(raster.format.components)), raster.playback)

    def launches(self, device: DeviceInfo, source: StoredPlane, target: StoredPlane) -> Iterator[Launch]:
        filters = Constant.of(np.array(self._filters(source.grid), np.float32))
        return (cpu_launches if device.uses_cpu_schedules else gpu_launches)(device, source, target, filters)

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        filtered = []
        for component, samples in zip(source.format.components, components, strict=True):
            across, down = self._filters(component.grid)
            columns = deriche.filter_columns(samples.astype(np.float32), down)
            filtered.append(quantize(deriche.filter_columns(columns.T, across).T, target.format))
        return filtered

    def _filters(self, grid: Grid) -> list[deriche.Filter]:
        orders = self.order[0], self.order[-1]
        replicate = self.border == "replicate"
        return [deriche.design(self.sigma / (1 << shift), n, replicate) for shift, n in zip(grid, orders, strict=True)]
