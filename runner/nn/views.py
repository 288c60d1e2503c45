"""View: where a tensor lies in device memory. Most changes of shape are only another view."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import as_strided

from runner.compute.plan import Buffer, Constant
from runner.frames.spec import Array
from runner.nn.graph import Shape


def channels_last(rank: int) -> Shape:
    """An order of axes, outermost first."""
    return (0, *range(2, rank), 1) if rank > 1 else tuple(range(rank))


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    axes = list(order or range(len(shape)))
    return tuple(math.prod(shape[inner] for inner in axes[axes.index(axis) + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class View:
    memory: Buffer | Constant
    dtype: str  # As stored.
    shape: Shape
    strides: Shape  # In items, as is the offset.
    offset: int = 0

    @classmethod
    def new(cls, dtype: str, shape: Shape, order: Sequence[int] | None = None) -> "View":
        return cls(Buffer(math.prod(shape) * np.dtype(dtype).itemsize), dtype, shape, dense_strides(shape, order))

    @classmethod
    def of(cls, array: Array) -> "View":
        memory = Constant(array.nbytes, lambda: np.ascontiguousarray(array))
        return cls(memory, array.dtype.name, array.shape, dense_strides(array.shape))

    @property
    def pitch(self) -> int:
        """The items from one frame's tensor to the next."""
        return self.memory.pitch // np.dtype(self.dtype).itemsize if isinstance(self.memory, Buffer) else 0

    @property
    def order(self) -> Shape:
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis])))

    def fills_its_buffer(self, order: Sequence[int] | None = None) -> bool:
        dense = zip(self.shape, self.strides, dense_strides(self.shape, order), strict=True)
        return self.pitch == math.prod(self.shape) and all(side == 1 or has == needs for side, has, needs in dense)

    def along(self, axis: int, length: int, start: int = 0, step: int = 1) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = length, strides[axis] * step
        return View(self.memory, self.dtype, tuple(shape), tuple(strides), self.offset + start * self.strides[axis])

    def broadcast(self, shape: Shape) -> "View":
        strides = (stride if side > 1 else 0 for side, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape, strides=tuple(strides))

    def transposed(self, order: Sequence[int]) -> "View":
        return replace(
            self, shape=tuple(self.shape[at] for at in order), strides=tuple(self.strides[at] for at in order)
        )

    def reshaped(self, shape: Shape) -> "View | None":
        """None where it would take a copy."""
        # NumPy works the strides out, on an array whose items are never touched.
        stand_in = as_strided(np.empty(1, np.uint8), self.shape, self.strides)
        try:
            return replace(self, shape=shape, strides=stand_in.reshape(shape, copy=False).strides)
        except ValueError:
            return None
