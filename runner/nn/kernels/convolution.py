"""Convolution: one layer as every algorithm is given it."""

from dataclasses import dataclass

import numpy as np

from runner.compute.device import DeviceInfo
from runner.compute.plan import Argument, Constant, Program
from runner.frames.spec import Array
from runner.nn.graph import REAL
from runner.nn.kernels import source
from runner.nn.ops import Map
from runner.nn.views import View
from runner.stages.source import parts_of

Pair = tuple[int, int]


@dataclass(frozen=True)
class Convolution:
    """Views are [N, C, H, W], and `out` fills its buffer, channels last.

    The channels of `x` are adjacent and of a float type, unless the algorithm takes any layout.
    """

    label: str
    device: DeviceInfo
    x: View
    out: View
    filters: Array  # [outputs, channels of a group, height, width]
    bias: Array
    stride: Pair
    dilation: Pair
    before: Pair
    groups: int
    then: Map
    extras: tuple[View | Array, ...]  # The further inputs of `then`: laid out like `out`, or a number a channel.
    is_half: bool  # Whether weights may be stored as float16.
    batch: int  # The frames that it will mostly get. This may choose a tile, but never the order of a sum.

    @property
    def rows(self) -> int:
        """As a matrix product, it has a row for each pixel of the output, and sums over `depth`."""
        return self.out.shape[0] * self.out.shape[2] * self.out.shape[3]

    @property
    def depth(self) -> int:
        return int(self.filters[0].size)

    @property
    def columns(self) -> int:
        """Of one group."""
        return len(self.filters) // self.groups

    def packed(self, values: Array, width: int, depth: int, dtype: str = REAL) -> Constant:
        """Filters or the bias as [group, tile of `width` columns, depth, column], padded with zeros.

        Along the depth go the kernel's rows, its columns, and innermost the channels.
        """
        tiles = parts_of(self.columns, width)

        def pack() -> Array:
            matrix = np.moveaxis(values, 1, -1) if values.ndim > 1 else values
            padded = np.zeros((self.groups, tiles * width, depth), dtype)
            padded[:, : self.columns, : values[0].size] = matrix.reshape(self.groups, self.columns, -1)
            return np.ascontiguousarray(padded.reshape(self.groups, tiles, width, depth).swapaxes(2, 3))

        return Constant(self.groups * tiles * width * depth * np.dtype(dtype).itemsize, pack)

    def program(self, file: str, **defines: int | str) -> Program:
        """Its kernel's last parameters are the CONVOLUTION_PARAMETERS of convolution.cl, which `arguments` fill."""
        extras = (
            (f"extra{at}", *((source.C_TYPES[each.dtype], "at") if isinstance(each, View) else ("float", "channel")))
            for at, each in enumerate(self.extras)
        )
        types = {"IN": source.C_TYPES[self.x.dtype], "OUT": source.C_TYPES[self.out.dtype]}
        defines |= types | source.listed("EXTRAS", extras)
        return source.program(self.device, ("convolution.cl", file), self.then, False, **defines)

    def arguments(self) -> tuple[Argument, ...]:
        x, sizes = self.x, (*self.out.shape[2:], *self.filters.shape[1:])
        places = (x.pitch, x.offset, x.strides[0], *x.strides[2:])
        geometry = (*places, x.shape[0], *x.shape[2:], *sizes, self.groups, self.columns)
        table = Constant.of(np.array((*geometry, *self.stride, *self.dilation, *self.before), np.int32))
        extras = (each.memory if isinstance(each, View) else Constant.of(each) for each in self.extras)
        return (table, x.memory, self.out.memory, *extras)
