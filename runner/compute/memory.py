"""Device and host memory that is allocated once, and again only when frames outgrow it."""

import mmap
from contextlib import suppress
from typing import Any

import numpy as np

from runner.compute.opencl import cl
from runner.frames.spec import Array

_HUGE_PAGE = 2 << 20


class DeviceMemory:
    def __init__(self, queue: Any) -> None:
        self._queue = queue
        self._parts: dict[tuple[int, int], Any] = {}
        self.capacity = 0
        self.buffer: Any = None

    def reserve(self, nbytes: int) -> None:
        if nbytes > self.capacity:
            self._parts.clear()
            self.capacity = nbytes
            self._allocate(nbytes)

    def part(self, offset: int, nbytes: int) -> Any:
        if offset == 0:
            return self.buffer
        if (offset, nbytes) not in self._parts:
            self._parts[offset, nbytes] = self.buffer.get_sub_region(offset, nbytes)
        return self._parts[offset, nbytes]

    def forget_parts(self) -> None:
        self._parts.clear()

    def _allocate(self, nbytes: int) -> None:
        self.buffer = cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, nbytes)


class SharedMemory(DeviceMemory):
    """Host memory that a CPU device's kernels work on in place."""

    host: Array

    def _allocate(self, nbytes: int) -> None:
        try:
            pages = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        except OSError:
            raise MemoryError from None
        with suppress(OSError):  # Huge pages spare most page faults and address translations, where there are any.
            pages.madvise(mmap.MADV_HUGEPAGE)
        self.host = np.frombuffer(pages, np.uint8)
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
        self.buffer = cl.Buffer(self._queue.context, flags, hostbuf=self.host)


class StagedMemory(DeviceMemory):
    """Device memory with a pinned twin on the host, which transfers reach at the speed of the bus."""

    host: Array

    def _allocate(self, nbytes: int) -> None:
        super()._allocate(nbytes)
        pinned = cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, nbytes)
        access = cl.map_flags.READ | cl.map_flags.WRITE
        self.host, _ = cl.enqueue_map_buffer(self._queue, pinned, access, 0, (nbytes,), np.uint8)


def constant_buffer(queue: Any, data: Array) -> Any:
    if data.nbytes < _HUGE_PAGE or not queue.device.type & cl.device_type.CPU:
        return cl.Buffer(queue.context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=data)
    memory = SharedMemory(queue)
    memory.reserve(data.nbytes)
    memory.host[:] = data.reshape(-1).view(np.uint8)
    return memory.buffer
