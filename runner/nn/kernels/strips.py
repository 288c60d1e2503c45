"""1x1 convolution on a CPU (conv_strips.cl): a matrix product that reads its input in place."""

from collections.abc import Callable, Iterable

from runner.compute.plan import Launch, TiledLaunch
from runner.compute.source import ints
from runner.frames.spec import Array
from runner.nn.graph import REAL
from runner.nn.kernels import source
from runner.nn.kernels.convolution import Convolution
from runner.rounding import ceil_div

_BLOCK_ROWS = 96
_CACHED_WEIGHTS = 1 << 16
_MAX_MAPPED_DEPTH = 2048  # The channels of a pixel that a work item has room for, after a prologue.
# For a tile's width in vectors, the number of rows that fit in the registers: with AVX-512, and without.
_WIDE_TILES, _NARROW_TILES = {4: 6, 3: 8, 2: 8, 1: 8}, {2: 6, 1: 8}


def applies(conv: Convolution) -> bool:
    return (
        conv.device.uses_cpu_schedules
        and conv.x.dtype == REAL
        and conv.filters.shape[2:] == (1, 1)
        and not conv.is_padded
    )


def takes_prologue(conv: Convolution) -> bool:
    """Each block of weights computes the prologue again, so there must be few."""
    return conv.depth <= _MAX_MAPPED_DEPTH and conv.filters.size <= 4 * _CACHED_WEIGHTS


def best_step(steps: Iterable[int], length: int) -> int:
    """Returns the step that covers `length` fastest. A longer one does more for each load, which is worth padding."""
    return min(steps, key=lambda step: ceil_div(length, step) * (step + 0.5))


def launches(conv: Convolution, make_filters: Callable[[], Array] | None = None) -> list[Launch]:
    """Returns the launch for `conv`. `make_filters`, if given, is called at upload for the values of its filters."""
    lanes, shapes = source.vector_lanes(conv.device), _WIDE_TILES if conv.device.avx512f else _NARROW_TILES
    vectors = best_step(shapes, ceil_div(conv.columns, lanes))
    width = vectors * lanes
    tiles = ceil_div(conv.columns, width)
    blocks = ceil_div(tiles, max(_CACHED_WEIGHTS // (width * conv.depth), 1))
    sizes = {"ROWS": shapes[vectors], "VECTORS": vectors, "BLOCK_ROWS": _BLOCK_ROWS}
    program = conv.program("conv_strips.cl", **sizes, MAX_MAPPED_DEPTH=_MAX_MAPPED_DEPTH)
    weights = conv.packed(conv.filters, width, conv.depth, make_values=make_filters), conv.packed(conv.bias, width, 1)
    args = (*weights, *ints(ceil_div(tiles, blocks), conv.is_pointwise), *conv.arguments())
    items = (conv.groups * blocks,)
    return [TiledLaunch(conv.label, program, "conv_strips", args, items, (1,), conv.rows, _BLOCK_ROWS)]
