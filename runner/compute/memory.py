"""Allocations of device and host memory.

An allocation never changes size. It is freed with its last reference, so code that enqueues a command must hold the
allocations that it uses until the command is done. A driver does not keep host memory alive.
"""

import copy
import mmap
import weakref
from collections import deque
from contextlib import suppress
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from runner.compute.opencl import cl
from runner.compute.plan import Buffer
from runner.frames.spec import Array

_HUGE_PAGE = 2 << 20


class _SubBuffer:
    """An OpenCL sub-buffer that holds its parent buffer, so that it is always released before the parent."""

    def __init__(self, buffer: Any, whole: Any) -> None:
        self.buffer, self._whole = buffer, whole

    def __del__(self) -> None:
        self.buffer.release()


class DeviceMemory:
    """Memory that only kernels and copy commands can access. With a size of 0 it is a placeholder, with no buffer."""

    def __init__(self, queue: Any, nbytes: int = 0) -> None:
        self.nbytes = nbytes
        self.buffer: Any = self._allocate(queue) if nbytes else None
        self._sub_buffers: dict[tuple[int, int], _SubBuffer] = {}

    def sub_buffer(self, offset: int, nbytes: int) -> _SubBuffer:
        """Returns the sub-buffer at `offset`. Making one is slow, so it is cached until `clear_sub_buffers`."""
        if (offset, nbytes) not in self._sub_buffers:
            self._sub_buffers[offset, nbytes] = _SubBuffer(self.buffer.get_sub_region(offset, nbytes), self.buffer)
        return self._sub_buffers[offset, nbytes]

    def clear_sub_buffers(self) -> None:
        self._sub_buffers.clear()

    def _allocate(self, queue: Any) -> Any:
        return cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, self.nbytes)


class SharedMemory(DeviceMemory):
    """Host memory that a CPU device's kernels work on in place."""

    host: Array

    def _allocate(self, queue: Any) -> Any:
        try:
            pages = mmap.mmap(-1, self.nbytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        except OSError:
            raise MemoryError from None
        with suppress(OSError):  # Huge pages, where available, avoid most page faults and TLB misses.
            pages.madvise(mmap.MADV_HUGEPAGE)
        self.host = np.frombuffer(pages, np.uint8)
        return cl.Buffer(queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=self.host)


class BorrowedMemory(DeviceMemory):
    """An existing array, such as an input file's mapped pages, that a CPU device's kernels read in place."""

    def __init__(self, queue: Any, array: Array) -> None:
        self._array = array
        super().__init__(queue, array.nbytes)

    def _allocate(self, queue: Any) -> Any:
        return cl.Buffer(queue.context, cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR, hostbuf=self._array)


class StagedMemory(DeviceMemory):
    """Device memory with a pinned staging buffer on the host, so that transfers run at the speed of the bus."""

    host: Array

    def _allocate(self, queue: Any) -> Any:
        staging = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, self.nbytes)
        self.host = _mapped(queue, staging)
        return super()._allocate(queue)


class PinnedMemory:
    """Keeps an existing array pinned, and alive, so that a GPU copies from it at the speed of the bus."""

    def __init__(self, queue: Any, array: Array) -> None:
        buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=array)
        # Unmapping may write to the array, so that must be over before the array can be freed.
        weakref.finalize(self, _unmap, queue, _mapped(queue, buffer), buffer).atexit = False


def _unmap(queue: Any, mapping: Any, _buffer: Any) -> None:
    with suppress(cl.Error):
        mapping.base.release(queue).wait()


def _mapped(queue: Any, buffer: Any) -> Array:
    """Returns the buffer mapped as an array of bytes. pyopencl unmaps it when the array's last view is freed."""
    access = cl.map_flags.READ | cl.map_flags.WRITE
    return cl.enqueue_map_buffer(queue, buffer, access, 0, (buffer.size,), np.uint8)[0]


HostVisible: TypeAlias = SharedMemory | StagedMemory
_Memory = TypeVar("_Memory", bound=DeviceMemory)


class MemoryPool(Generic[_Memory]):
    """Lends allocations, and takes each back for reuse when the last reference to the loan is dropped."""

    def __init__(self, queue: Any, kind: type[_Memory]) -> None:
        self._queue, self._kind, self._free = queue, kind, deque[_Memory]()

    def take(self, nbytes: int) -> _Memory:
        """Returns memory that nothing else refers to. Free allocations that are too small are given up."""
        while self._free and self._free[0].nbytes < nbytes:
            self._free.popleft()
        memory = self._free.popleft() if self._free else self._kind(self._queue, nbytes)
        weakref.finalize(loan := copy.copy(memory), self._free.append, memory)
        return loan


class BatchMemory:
    """The allocation behind each of a plan's buffers, for one batch. It keeps the batch's sub-buffers alive."""

    def __init__(self, allocations: dict[Buffer, DeviceMemory]) -> None:
        self._allocations = allocations
        self._sub_buffers: list[_SubBuffer] = []

    def whole(self, buffer: Buffer) -> Any:
        return self._allocations[buffer].buffer

    def from_frame(self, buffer: Buffer, frame: int) -> Any:
        """Returns a buffer that begins with that frame of the batch, after its margin."""
        if not (offset := frame * buffer.pitch + buffer.margin):
            return self.whole(buffer)
        self._sub_buffers.append(self._allocations[buffer].sub_buffer(offset, buffer.pitch - 2 * buffer.margin))
        return self._sub_buffers[-1].buffer


def constant_buffer(queue: Any, data: Array, may_share: bool) -> Any:
    """Returns a buffer with a copy of `data`. With `may_share`, a large one is put in host memory, on huge pages."""
    if data.nbytes < _HUGE_PAGE or not may_share:
        return cl.Buffer(queue.context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=data)
    memory = SharedMemory(queue, data.nbytes)
    memory.host[:] = data.reshape(-1).view(np.uint8)
    return memory.buffer
