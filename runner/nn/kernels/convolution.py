"""The description of a convolution layer that every algorithm takes, with the weight packing that they share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from runner.compute.device import DeviceInfo
from runner.compute.plan import Argument, Constant, Program
from runner.compute.source import ceil_div
from runner.frames.spec import Array
from runner.nn.graph import HALF, REAL
from runner.nn.kernels import source
from runner.nn.ops import Map
from runner.nn.views import View, channels_last

Pair = tuple[int, int]
_OUTSIDE_IMAGE = 2**30


@dataclass(frozen=True)
class Convolution:
    """A convolution layer with its tensors placed in memory. Lowering creates it and passes it to an algorithm.

    Views are [N, C, H, W], and `out` fills its buffer, channels last. The channels of `x` are adjacent and of a float
    type, unless the algorithm takes any layout. In an integer convolution, `x` holds bytes, the filters are int8, and
    the bias is int32.

    Most algorithms treat each group as a matrix product: [`rows`, `depth`] pixels by [`depth`, `columns`] weights.
    """

    label: str
    device: DeviceInfo
    x: View
    out: View
    filters: Array  # [outputs, channels of a group, height, width]
    bias: Array
    stride: Pair
    dilation: Pair
    before: Pair  # The padding at the top and on the left.
    groups: int
    epilogue: Map
    # The epilogue's other inputs: views laid out like `out`, or arrays with one number, or one for each channel.
    extras: tuple[View | Array, ...]
    is_half: bool  # Whether weights may be stored as float16.
    zero: int = 0  # The value of the padding.

    @property
    def is_integer(self) -> bool:
        return self.filters.dtype == np.int8

    @property
    def rows(self) -> int:
        """The number of output pixels in a frame."""
        return self.out.shape[0] * self.out.shape[2] * self.out.shape[3]

    @property
    def depth(self) -> int:
        """The number of terms in each sum: a group's input channels times the kernel's height and width."""
        return int(self.filters[0].size)

    @property
    def columns(self) -> int:
        """The number of output channels in one group."""
        return len(self.filters) // self.groups

    @property
    def weight_type(self) -> str:
        """The type of the weights, for an algorithm that multiplies floats."""
        if self.is_integer:
            return HALF  # It holds them exactly.
        return HALF if self.is_half and np.abs(self.filters).max() < np.finfo(HALF).max else REAL

    @property
    def is_padded(self) -> bool:
        axes = zip(
            self.out.shape[2:], self.stride, self.filters.shape[2:], self.dilation, self.x.shape[2:], strict=True
        )
        return any(self.before) or any(
            (n - 1) * step + (k - 1) * dilation >= length for n, step, k, dilation, length in axes
        )

    @property
    def is_pointwise(self) -> bool:
        """Whether `x` is already the matrix to multiply: the filter is 1x1, with stride 1, and `x` is dense."""
        is_one_to_one = self.stride == self.filters.shape[2:] == (1, 1) and not self.is_padded
        return is_one_to_one and self.x.shape[2:] == self.out.shape[2:] and self.x.fills_its_buffer(channels_last(4))

    def is_aligned(self, items: int) -> bool:
        """Returns whether the channels of every pixel and group can be read in aligned vectors of `items` elements."""
        x = self.x
        strides = (stride for axis, stride in enumerate(x.strides) if axis != 1 and x.shape[axis] > 1)
        distances = (self.filters.shape[1], x.pitch, x.offset, *strides)
        return x.strides[1] == 1 and not any(each % items for each in distances)

    def taps(self, depth: int) -> Array:
        """Returns the taps that convolution.cl's `is_inside` takes: the offset, dy and dx of each term of the sum.

        The table is padded to `depth` rows with taps that are outside every image.
        """
        channels, height, width = self.filters.shape[1:]
        dy, dx, channel = np.indices((height, width, channels)).reshape(3, -1) * np.c_[[*self.dilation, 1]]
        taps = np.full((depth, 4), _OUTSIDE_IMAGE, np.int32)
        taps[: self.depth, :3] = np.c_[dy * self.x.strides[2] + dx * self.x.strides[3] + channel, dy, dx]
        return taps

    def packed(
        self, values: Array, width: int, depth: int, dtype: str = REAL, make_values: Callable[[], Array] | None = None
    ) -> Constant:
        """Returns the filters or the bias packed as [group, tile of `width` columns, depth, column], padded with zeros.

        The depth runs over the kernel's rows, then its columns, and innermost the channels. If `make_values` is given,
        it is called at upload for the actual values, and `values` gives only their shape.
        """
        tiles = ceil_div(self.columns, width)

        def pack() -> Array:
            matrix = np.moveaxis(make_values() if make_values else values, 1, -1) if values.ndim > 1 else values
            padded = np.zeros((self.groups, tiles * width, depth), dtype)
            padded[:, : self.columns, : values[0].size] = matrix.reshape(self.groups, self.columns, -1)
            return np.ascontiguousarray(padded.reshape(self.groups, tiles, width, depth).swapaxes(2, 3))

        return Constant(self.groups * tiles * width * depth * np.dtype(dtype).itemsize, pack)

    def program(self, *files: str, **defines: int | str) -> Program:
        """Returns the program built from convolution.cl and `files`, with this layer's types and epilogue."""
        extras = ((f"extra{at}", *_type_and_index(each)) for at, each in enumerate(self.extras))
        types = {"IN": source.C_TYPES[self.x.dtype], "OUT": source.C_TYPES[self.out.dtype]}
        defines |= types | source.x_macro("EXTRAS", extras)
        return source.program(
            self.device, ("convolution.cl", *files), source.vector_lanes(self.device), self.epilogue, False, **defines
        )

    def arguments(self) -> tuple[Argument, ...]:
        """Returns the arguments for CONVOLUTION_PARAMETERS in convolution.cl, except the last, the number of frames."""
        x, sizes = self.x, (*self.out.shape[2:], *self.filters.shape[1:])
        layout = (x.pitch, x.offset, x.strides[0], *x.strides[2:])
        geometry = (*layout, x.shape[0], *x.shape[2:], *sizes, self.groups, self.columns)
        table = Constant.of(np.array((*geometry, *self.stride, *self.dilation, *self.before, self.zero), np.int32))
        extras = (each.memory if isinstance(each, View) else Constant.of(each) for each in self.extras)
        return (table, x.memory, self.out.memory, *extras)


def _type_and_index(extra: View | Array) -> tuple[str, str]:
    """Returns how convolution.cl loads one of the epilogue's inputs."""
    if isinstance(extra, View):
        return source.C_TYPES[extra.dtype], "at"
    return ("scalar", "0") if extra.size == 1 else ("float", "channel")
