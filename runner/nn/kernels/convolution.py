"""Convolution: one layer as every algorithm is given it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from runner.compute.device import DeviceInfo
from runner.compute.plan import Argument, Constant, Program
from runner.compute.source import parts_of
from runner.frames.spec import Array
from runner.nn.graph import HALF, REAL
from runner.nn.kernels import source
from runner.nn.ops import Map
from runner.nn.views import View, channels_last

Pair = tuple[int, int]
_NOWHERE = 2**30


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

    @property
    def weight_type(self) -> str:
        return HALF if self.is_half and np.abs(self.filters).max() < np.finfo(HALF).max else REAL

    @property
    def is_padded(self) -> bool:
        axes = zip(
            self.out.shape[2:], self.stride, self.filters.shape[2:], self.dilation, self.x.shape[2:], strict=True
        )
        return any(self.before) or any((n - 1) * step + (k - 1) * gap >= side for n, step, k, gap, side in axes)

    @property
    def is_pointwise(self) -> bool:
        """Whether `x` is the matrix to multiply, as it lies."""
        is_one_to_one = self.stride == self.filters.shape[2:] == (1, 1) and not self.is_padded
        return is_one_to_one and self.x.shape[2:] == self.out.shape[2:] and self.x.fills_its_buffer(channels_last(4))

    def is_aligned(self, items: int) -> bool:
        """Whether the channels of every pixel and group can be read so many at a time."""
        x = self.x
        moves = (stride for axis, stride in enumerate(x.strides) if axis != 1 and x.shape[axis] > 1)
        places = (self.filters.shape[1], x.pitch, x.offset, *moves)
        return x.strides[1] == 1 and not any(each % items for each in places)

    def taps(self, depth: int) -> Array:
        """Those of convolution.cl, along the depth. Any beyond it lie outside every image."""
        channels, height, width = self.filters.shape[1:]
        dy, dx, channel = np.indices((height, width, channels)).reshape(3, -1) * np.c_[[*self.dilation, 1]]
        taps = np.full((depth, 4), _NOWHERE, np.int32)
        taps[: self.depth, :3] = np.c_[dy * self.x.strides[2] + dx * self.x.strides[3] + channel, dy, dx]
        return taps

    def packed(
        self, values: Array, width: int, depth: int, dtype: str = REAL, late: Callable[[], Array] | None = None
    ) -> Constant:
        """Filters or the bias as [group, tile of `width` columns, depth, column], padded with zeros.

        Along the depth go the kernel's rows, its columns, and innermost the channels. Values that are
        made `late` take the place of `values`.
        """
        tiles = parts_of(self.columns, width)

        def pack() -> Array:
            matrix = np.moveaxis(late() if late else values, 1, -1) if values.ndim > 1 else values
            padded = np.zeros((self.groups, tiles * width, depth), dtype)
            padded[:, : self.columns, : values[0].size] = matrix.reshape(self.groups, self.columns, -1)
            return np.ascontiguousarray(padded.reshape(self.groups, tiles, width, depth).swapaxes(2, 3))

        return Constant(self.groups * tiles * width * depth * np.dtype(dtype).itemsize, pack)

    def program(self, *files: str, **defines: int | str) -> Program:
        """Its kernel's last parameters are the CONVOLUTION_PARAMETERS of convolution.cl, which `arguments` fill."""
        extras = (
            (f"extra{at}", *((source.C_TYPES[each.dtype], "at") if isinstance(each, View) else ("float", "channel")))
            for at, each in enumerate(self.extras)
        )
        types = {"IN": source.C_TYPES[self.x.dtype], "OUT": source.C_TYPES[self.out.dtype]}
        defines |= types | source.listed("EXTRAS", extras)
        return source.program(
            self.device, ("convolution.cl", *files), source.lanes_of(self.device), self.then, False, **defines
        )

    def arguments(self) -> tuple[Argument, ...]:
        x, sizes = self.x, (*self.out.shape[2:], *self.filters.shape[1:])
        places = (x.pitch, x.offset, x.strides[0], *x.strides[2:])
        geometry = (*places, x.shape[0], *x.shape[2:], *sizes, self.groups, self.columns)
        table = Constant.of(np.array((*geometry, *self.stride, *self.dilation, *self.before), np.int32))
        extras = (each.memory if isinstance(each, View) else Constant.of(each) for each in self.extras)
        return (table, x.memory, self.out.memory, *extras)
