"""A 1x1 convolution and the depthwise one after it, in one launch on a CPU (conv_expansion.cl).

Mobile networks widen a tensor several times over before they filter it. Storing that takes longer than computing it.
"""

from dataclasses import replace

from runner.compute.plan import Launch
from runner.compute.source import flags, ints
from runner.nn.kernels import sliding, source, strips
from runner.nn.kernels.convolution import Convolution
from runner.nn.views import View
from runner.rounding import ceil_div

_PART_WIDTH, _BAND_ROWS = 56, 28  # The most outputs across and down that one work item makes.
_MAX_SIDE, _MAX_STRIDE = 5, 2
# Beyond these limits arithmetic takes most of the time, and `strips` does that faster.
_LEAST_WIDTH, _MAX_DEPTH = 5, 192
# The pixels, and the vectors of channels, of the tiles that fit in the registers: with AVX-512, and without.
_WIDE_TILES, _NARROW_TILES = ((8, 7, 5), (3, 2)), ((6, 5, 4), (2,))
_RUNS = 8, 7, 5


def applies(first: Convolution, second: Convolution) -> bool:
    """Returns whether the depthwise convolution `second` can compute its input, which is the output of `first`."""
    width, filter_width = second.x.shape[3], second.filters.shape[3]
    right_padding = (second.out.shape[3] - 1) * second.stride[1] + filter_width - second.before[1] - width
    return (
        strips.applies(first)
        and first.is_pointwise
        and first.depth <= _MAX_DEPTH
        and not any(isinstance(each, View) for each in first.extras)
        and sliding.applies(second)
        and second.dilation == (1, 1)
        and max(second.filters.shape[2:]) <= _MAX_SIDE
        and second.stride[1] <= _MAX_STRIDE
        and max(second.before[1], right_padding) < filter_width
        and width >= _LEAST_WIDTH
    )


def launch(first: Convolution, second: Convolution) -> Launch:
    lanes, (items, channels, height, width) = source.vector_lanes(second.device), second.out.shape
    tile_rows, tile_vectors = _WIDE_TILES if second.device.avx512f else _NARROW_TILES
    vectors = strips.best_step(tile_vectors, ceil_div(channels, lanes))
    sizes = {"HEIGHT": second.filters.shape[2], "WIDTH": second.filters.shape[3], "STRIDE": second.stride[1]}
    sizes |= {"ROWS": strips.best_step(tile_rows, second.x.shape[3]), "RUN": strips.best_step(_RUNS, width)}
    sizes |= {"VECTORS": vectors, "PART_WIDTH": _PART_WIDTH} | flags(WHOLE_VECTORS=not channels % lanes)
    both = replace(second, x=first.x, prologue=first.epilogue, input_extras=first.extras)
    columns, band_rows = vectors * lanes, ceil_div(height, ceil_div(height, _BAND_ROWS))
    weights = first.packed(first.filters, columns, first.depth), first.packed(first.bias, columns, 1)
    args = (*weights, sliding.packed(second, lanes), *ints(first.depth, band_rows), *both.arguments(), *ints(0))
    count = items * ceil_div(height, band_rows) * ceil_div(width, _PART_WIDTH) * ceil_div(channels, columns)
    program = both.program("conv_expansion.cl", **sizes)
    return Launch(second.label, program, "conv_expansion", args, (count,), (1,), flops=first.flops + second.flops)
