"""Strided views of device memory. Most changes of a tensor's shape need only a new view, and no copy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import as_strided

from runner.compute.plan import Buffer, Constant
from runner.frames.spec import Array
from runner.nn.graph import Shape


def channels_last(rank: int) -> Shape:
    """Returns the axes of an [N, C, *spatial] tensor in channels-last order, outermost first."""
    return (0, *range(2, rank), 1) if rank > 1 else tuple(range(rank))


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """Returns the strides of a tensor without gaps, whose axes are stored in `order`, outermost first."""
    axes = list(order or range(len(shape)))
    return tuple(math.prod(shape[inner] for inner in axes[axes.index(axis) + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class View:
    """The location and layout of a tensor in device memory, for one frame of a batch."""

    memory: Buffer | Constant
    dtype: str  # The type in memory, which may differ from the Tensor's.
    shape: Shape
    strides: Shape  # In elements, as is the offset.
    offset: int = 0

    @classmethod
    def new(cls, dtype: str, shape: Shape, order: Sequence[int] | None = None) -> "View":
        """Returns a dense view of a new Buffer."""
        return cls(Buffer(math.prod(shape) * np.dtype(dtype).itemsize), dtype, shape, dense_strides(shape, order))

    @classmethod
    def of(cls, array: Array) -> "View":
        """Returns a view of a Constant that holds `array`."""
        memory = Constant(array.nbytes, lambda: np.ascontiguousarray(array))
        return cls(memory, array.dtype.name, array.shape, dense_strides(array.shape))

    @property
    def pitch(self) -> int:
        """The number of elements from one frame's tensor to the next. It is 0 for a constant."""
        return self.memory.pitch // np.dtype(self.dtype).itemsize if isinstance(self.memory, Buffer) else 0

    @property
    def order(self) -> Shape:
        """The axes from the outermost in memory to the innermost."""
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis])))

    def fills_its_buffer(self, order: Sequence[int] | None = None) -> bool:
        """Returns whether the view covers a frame's whole part of a Buffer, with its axes stored in `order`."""
        dense = zip(self.shape, self.strides, dense_strides(self.shape, order), strict=True)
        return self.pitch == math.prod(self.shape) and all(
            dim == 1 or stride == dense_stride for dim, stride, dense_stride in dense
        )

    def is_aligned(self, axis: int, items: int) -> bool:
        """Returns whether `axis` has adjacent items, and each of its rows starts at a multiple of `items`."""
        axis %= len(self.shape)
        others = (stride for at, stride in enumerate(self.strides) if at != axis and self.shape[at] > 1)
        return self.strides[axis] == 1 and not any(each % items for each in (self.pitch, self.offset, *others))

    @property
    def pixel_stride(self) -> int | None:
        """The distance between all the pixels of a batch, if that is even and their channels are adjacent."""
        items, channels, *sides = self.shape
        stride, rest = divmod(self.pitch, items * math.prod(sides))
        strides = dense_strides((items, stride, *sides), channels_last(len(self.shape)))
        is_even = all(dim == 1 or own == even for dim, own, even in zip(self.shape, self.strides, strides, strict=True))
        return stride if is_even and not rest and self.offset + channels <= stride else None

    def along(self, axis: int, length: int, start: int = 0, step: int = 1) -> "View":
        """Returns a slice of `length` elements along `axis`."""
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = length, strides[axis] * step
        return View(self.memory, self.dtype, tuple(shape), tuple(strides), self.offset + start * self.strides[axis])

    def broadcast(self, shape: Shape) -> "View":
        strides = (stride if dim > 1 else 0 for dim, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape, strides=tuple(strides))

    def transposed(self, order: Sequence[int]) -> "View":
        return replace(
            self, shape=tuple(self.shape[at] for at in order), strides=tuple(self.strides[at] for at in order)
        )

    def reshaped(self, shape: Shape) -> "View | None":
        """Returns a view of the same memory with a new shape, or None if that would need a copy."""
        # NumPy computes the strides, on an array whose elements are never accessed.
        dummy = as_strided(np.empty(1, np.uint8), self.shape, self.strides)
        try:
            return replace(self, shape=shape, strides=dummy.reshape(shape, copy=False).strides)
        except ValueError:
            return None
