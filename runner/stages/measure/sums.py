"""The second step of `measure`, which sums each band of rows of a gray image, in integers."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from runner.compute import source
from runner.compute.plan import Argument, Launch, regroupable
from runner.frames.spec import Array, FrameSpec, TensorSpec
from runner.rounding import ceil_div
from runner.stages.core.base import DeviceStage
from runner.stages.core.builder import PlanBuilder

EARLIER = "earlier"  # The name, among a node's `others`, of the luma of the frame before.

# A band has at most 2**19 pixels, and the square of a 16-bit Laplacian is below 2**36, so its sums fit 64 bits.
_BAND = 16
_GPU_GROUP = 256


class Totals(NamedTuple):
    """The sums and the extremes of a band or of a frame, in the order in which the kernels store it."""

    levels: int
    squares: int
    laplacians: int
    laplacian_squares: int
    differences: int  # Absolute, from the frame before.
    least: int
    most: int

    @classmethod
    def of_bands(cls, bands: Array) -> "Totals":
        """Adds in Python's integers, since the sums of a large frame exceed 64 bits."""
        *sums, least, most = bands.T.tolist()
        return cls._make([*map(sum, sums), min(least), max(most)])


class BandSums(DeviceStage):
    """Makes a tensor with a row of Totals for each band."""

    label = "measure"
    runs_user_code = False
    is_exact_everywhere = True

    def output_spec(self, spec: FrameSpec) -> FrameSpec:
        return TensorSpec("int64", (ceil_div(spec.shape[0], _BAND), len(Totals._fields)), spec.playback)

    def lower(self, builder: PlanBuilder) -> None:
        device, gray, made = builder.device, self.raster(builder.spec), self.output_spec(builder.spec)
        schedule = "sums_cpu.cl" if device.uses_cpu_schedules else "sums_gpu.cl"
        program = source.program(
            device,
            source.text("sums.cl", __file__),
            source.text(schedule, __file__),
            SAMPLE=source.C_TYPES[gray.dtype],
            IS_DEEP=int(gray.dtype != "uint8"),
            BAND=_BAND,
            LARGEST_GROUP=_GPU_GROUP,
        )
        buffers = builder.current_buffer(), builder.other(EARLIER), builder.new_output(made)
        args: tuple[Argument, ...] = (*buffers, *source.ints(gray.width, gray.height))

        def launch_within(most: int) -> Launch:
            group = device.group_size(most)
            return Launch(self.label, program, "band_sums", args, (made.shape[0] * group,), (group,))

        builder.add(launch_within(1) if device.uses_cpu_schedules else regroupable(launch_within, _GPU_GROUP))

    def reference_with(self, spec: FrameSpec, frame: Array, others: Mapping[str, Array]) -> Array:
        padded, bands = np.pad(frame, 1, "reflect"), []
        for top in range(0, len(frame), _BAND):
            around = padded[top : top + _BAND + 2].astype(np.int64)
            levels = around[1:-1, 1:-1]
            laplacians = around[:-2, 1:-1] + around[2:, 1:-1] + around[1:-1, :-2] + around[1:-1, 2:] - 4 * levels
            differences = abs(levels - others[EARLIER][top : top + _BAND])
            sums = (each.sum() for each in (levels, levels**2, laplacians, laplacians**2, differences))
            bands.append([*sums, levels.min(), levels.max()])
        return np.array(bands, np.int64)
