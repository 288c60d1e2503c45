from dataclasses import replace
from typing import Annotated

import numpy as np

from runner.compute.plan import Constant
from runner.frames.formats import Grid, tensor_format
from runner.frames.samples import pack, quantize, unpack
from runner.frames.spec import Array, FrameSpec, ImageSpec, TensorSpec
from runner.keys.kinds import choice, number, several, whole
from runner.keys.model import key
from runner.stages.core.base import DeviceStage
from runner.stages.core.builder import PlanBuilder
from runner.stages.filters.planes import plain_layout, require_float32_samples
from runner.stages.fusion.repack import Repack
from runner.stages.recursive_gaussian import deriche
from runner.stages.recursive_gaussian.launches import PlaneBlur, cpu_launches, gpu_launches


class RecursiveGaussian(DeviceStage):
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

    def lower(self, builder: PlanBuilder) -> None:
        spec, source = self.output_spec(builder.spec), self.raster(builder.spec)
        repacked, order = self._kernel_layout(source)
        if repacked != source:
            builder.fuse(Repack("repack", source, repacked, order))
        is_derivative = any(self.order)
        stored = builder.current_buffer()
        target = builder.new_output(spec if is_derivative or repacked == source else repacked)
        target_format = tensor_format("float32", 1) if is_derivative else repacked.format
        launches = cpu_launches if builder.device.uses_cpu_schedules else gpu_launches
        for (cell, grid), extent in zip(repacked.format.planes, repacked.extents, strict=True):
            filters = Constant.of(np.array(self._filters(grid), np.float32))
            layout = (repacked.count, extent.offset, *grid.size(repacked.width, repacked.height), len(cell))
            plane = PlaneBlur(stored, target, repacked.format, target_format, *layout, filters)
            for launch in launches(plane, builder.device, builder.batch):
                builder.add(launch)
        if builder.spec != spec:
            builder.fuse(Repack("repack", repacked, source, order))

    def reference(self, spec: FrameSpec, frame: Array) -> Array:
        source = self.raster(spec)
        filtered = []
        for component, samples in zip(source.format.components, unpack(source, frame), strict=True):
            across, down = self._filters(component.grid)
            columns = deriche.filter_columns(samples.astype(np.float32), down)
            filtered.append(deriche.filter_columns(columns.T, across).T)
        if any(self.order):
            return np.stack([filtered[index] for index in source.format.channel_order], axis=-1)
        return pack(source, [quantize(samples, source.format) for samples in filtered]).reshape(spec.shape)

    def _filters(self, grid: Grid) -> list[deriche.Filter]:
        orders = self.order[0], self.order[-1]
        replicate = self.border == "replicate"
        return [deriche.design(self.sigma / (1 << shift), n, replicate) for shift, n in zip(grid, orders, strict=True)]

    def _kernel_layout(self, source: ImageSpec) -> tuple[ImageSpec, tuple[int, ...]]:
        """Returns the layout that the kernels need, and for each of its components the index of the source's."""
        fmt = source.format
        if any(self.order) and (len(fmt.planes) > 1 or not fmt.has_plain_samples):
            return replace(source, format=tensor_format(fmt.dtype, len(fmt.components))), fmt.channel_order
        return plain_layout(source), tuple(range(len(fmt.components)))
