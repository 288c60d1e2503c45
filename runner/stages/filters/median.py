from collections.abc import Iterator
from functools import partial
from typing import Annotated

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from runner import limits
from runner.compute.device import DeviceInfo
from runner.compute.plan import Launch
from runner.frames.spec import Array, FrameSpec, ImageSpec
from runner.keys.kinds import Size
from runner.keys.model import key
from runner.stages.filters import sliding
from runner.stages.filters.planes import StoredPlane
from runner.stages.filters.ranks import RankStage, window_size
from runner.stages.filters.sorting import median_network

# The most pixels of a window that a sorting network handles. A GPU must hold them in registers.
_LARGEST_CPU_NETWORK, _LARGEST_GPU_NETWORK = 81, 49
_NETWORK_STRIP_BYTES, _NETWORK_BAND = 2048, 128
_HISTOGRAM_STRIP = 512  # In pixels.
_REFERENCE_SAMPLES = 1 << 22  # The number that the reference sorts at a time.


class Median(RankStage):
    """Replaces each sample with the median of a window around it, which removes specks and keeps edges."""

    label = "median"

    size: Annotated[Size, window_size(limits.MEDIAN_SIDE)] = key("The size of the window, with odd sides.", Size(3, 3))

    @property
    def window(self) -> Size:
        return self.size

    def check(self) -> None:
        if not all(side % 2 for side in self.size):
            odd = Size(*(side | 1 for side in self.size))
            raise self.error(f"a window of {self.size} has no centre; give it odd sides, such as {odd}", "size")

    def output_spec(self, spec: FrameSpec) -> FrameSpec:
        if self.raster(spec).format.itemsize > 2 and max(self.size) > limits.MEDIAN_SIDE_AT_32_BITS:
            problem = f"for samples of {spec.dtype}, a window's sides are at most {limits.MEDIAN_SIDE_AT_32_BITS}"
            raise self.error(f"{problem}; convert them to 16 bits first", "size")
        return spec

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        count, made = self.size.width * self.size.height, []
        for samples in components:
            windows = sliding_window_view(self.extended(samples), self.size[::-1])
            medians, step = np.empty(samples.shape, windows.dtype), _REFERENCE_SAMPLES // count
            for y, row in enumerate(windows):
                for x in range(0, len(row), step):
                    part = row[x : x + step].reshape(-1, count)
                    medians[y, x : x + step] = np.partition(part, count // 2)[:, count // 2]
            made.append(self.restored(medians, source))
        return made

    def launches(self, device: DeviceInfo, source: StoredPlane, target: StoredPlane) -> Iterator[Launch]:
        count, itemsize = self.size.width * self.size.height, source.format.itemsize
        from_file = partial(self.window_filter, device, source.format, self.size)
        uses_blocks = sliding.uses_blocks(device, source)
        band = max(128, 4 * self.size.height)  # A histogram must be filled at the top of each band.
        if uses_blocks and count <= _LARGEST_CPU_NETWORK:
            network = from_file("median_network_cpu.cl", **median_network(self.size))
            yield sliding.cpu_launch(device, network, source, target, _NETWORK_STRIP_BYTES // itemsize, _NETWORK_BAND)
        elif count <= _LARGEST_GPU_NETWORK:
            network = from_file("median_network_gpu.cl", **median_network(self.size))
            yield sliding.gpu_launch(device, network, source, target)
        elif uses_blocks and itemsize == 1:
            strip = _HISTOGRAM_STRIP * len(source.components)
            yield sliding.cpu_launch(device, from_file("median_columns_cpu.cl"), source, target, strip, band)
        elif itemsize <= (2 if device.uses_cpu_schedules else 1):  # A GPU's work item has no room for 65,536 counts.
            yield sliding.column_launch(device, from_file("median_histogram.cl"), source, target, band)
        else:
            yield sliding.gpu_launch(device, from_file("median_bits_gpu.cl"), source, target)
