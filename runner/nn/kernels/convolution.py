"""The description of a convolution layer that every algorithm takes, with the weight packing that they share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from runner.compute.device import DeviceInfo
from runner.compute.plan import Argument, Constant, Program
from runner.frames.spec import Array
from runner.nn.graph import HALF, REAL
from runner.nn.kernels import source
from runner.nn.ops import Map
from runner.nn.views import View
from runner.rounding import ceil_div

Pair = tuple[int, int]
_OUTSIDE_IMAGE = 2**30


@dataclass(frozen=True)
class Convolution:
    """A convolution layer with its tensors placed in memory. Lowering creates it and passes it to an algorithm.

    Views are [N, C, H, W], and `out` has a `pixel_stride`. The channels of `x` are adjacent and of a float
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
    # The epilogue's other inputs: views with a `pixel_stride`, or arrays with one number, or one for each channel.
    extras: tuple[View | Array, ...]
    is_half: bool  # Whether weights may be stored as float16.
    zero: int = 0  # The value of the padding.
    prologue: Map | None = None  # What is applied to `x` before it is multiplied.
    # The prologue's other inputs: views with one pixel that fill their buffers, or arrays as in `extras`.
    input_extras: tuple[View | Array, ...] = ()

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
    def flops(self) -> int:
        """The operations of a direct convolution, for one frame."""
        return 2 * self.rows * self.filters.size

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
        """Whether `x` is already the matrix to multiply: its pixels are evenly spaced, and each is read just once."""
        is_one_to_one = self.stride == self.filters.shape[2:] == (1, 1) and not self.is_padded
        return is_one_to_one and self.x.shape[2:] == self.out.shape[2:] and self.x.pixel_stride is not None

    def is_aligned(self, items: int) -> bool:
        """Returns whether the channels of every pixel and group can be read in aligned vectors of `items` elements."""
        return self.x.is_aligned(1, items) and not self.filters.shape[1] % items

    def has_aligned_epilogue(self, items: int) -> bool:
        """Returns whether the output and the epilogue's inputs can be accessed in aligned vectors of `items`."""
        views = (each for each in (self.out, *self.extras) if isinstance(each, View))
        return not self.columns % items and all(view.is_aligned(1, items) for view in views)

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

    def program(self, *files: str, lanes: int = 0, **defines: int | str) -> Program:
        """Returns the program built from convolution.cl and `files`, with this layer's types and epilogue."""
        extras = ((f"extra{at}", *_type_and_index(each, at)) for at, each in enumerate(self.extras, 1))
        out_type, out_index = _type_and_index(self.out, 0)
        defines |= {"IN": source.C_TYPES[self.x.dtype], "OUT": out_type, "OUT_INDEX": out_index}
        defines |= source.x_macro("EXTRAS", extras)
        inputs = ((f"input{at}", *_type_and_index(each, None)) for at, each in enumerate(self.input_extras, 1))
        defines |= source.x_macro("INPUT_EXTRAS", inputs)
        lanes, files = lanes or source.vector_lanes(self.device), ("convolution.cl", *files)
        return source.program(self.device, files, lanes, self.epilogue, False, self.prologue, **defines)

    def arguments(self) -> tuple[Argument, ...]:
        """Returns the arguments for CONVOLUTION_PARAMETERS in convolution.cl, except the last, the number of frames."""
        x, sizes = self.x, (*self.out.shape[2:], *self.filters.shape[1:])
        layout = (x.pitch, x.offset, x.strides[0], *x.strides[2:])
        geometry = (*layout, x.shape[0], *x.shape[2:], *sizes, self.groups, self.columns)
        views = (self.out, *self.extras)
        places = [(each.pixel_stride or 0, each.offset) if isinstance(each, View) else (0, 0) for each in views]
        steps = (*self.stride, *self.dilation, *self.before, self.zero, x.pixel_stride or 0)
        table = Constant.of(np.array((*geometry, *steps, *np.ravel(places)), np.int32))
        extras = (*self.extras, *self.input_extras)
        memories = (each.memory if isinstance(each, View) else Constant.of(each) for each in extras)
        return (table, x.memory, self.out.memory, *memories)


def _type_and_index(extra: View | Array, number: int | None) -> tuple[str, str]:
    """Returns how a kernel reaches the output (number 0), an input of the epilogue, or one of the prologue (None)."""
    if isinstance(extra, View) and number is None:
        return source.C_TYPES[extra.dtype], "CHANNEL_OF_IMAGE"
    if isinstance(extra, View):
        return source.C_TYPES[extra.dtype], "at" if extra.pixel_stride == extra.shape[1] else f"PLACE({number})"
    return ("scalar", "0") if extra.size == 1 else ("float", "channel")
