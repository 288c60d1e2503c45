"""The portable convolution (conv_gpu.cl), which any GPU can run: a matrix product tiled in local memory."""

from functools import partial

from runner.compute.plan import Constant, Launch, TiledLaunch, regroupable
from runner.compute.source import flags, ints
from runner.nn.graph import REAL
from runner.nn.kernels import source
from runner.nn.kernels.convolution import Convolution
from runner.rounding import ceil_div, rounded_up

_GROUP, _MIN_GROUP, _DEPTH = 256, 8, 16
# For a tile's width in columns: the number of work items across it, and the columns that each computes.
_TILES = {128: (16, 8), 64: (16, 4), 32: (8, 4)}


def launches(conv: Convolution) -> list[Launch]:
    return [regroupable(partial(_launch_within, conv), _GROUP)]


def _launch_within(conv: Convolution, max_group: int) -> Launch:
    """Returns the launch for work groups of at most `max_group` work items.

    The group size changes which work item computes a sum but not the order of its terms, so the results are the same.
    """
    group = max(conv.device.group_size(max_group), _MIN_GROUP)
    while group > _MIN_GROUP and _local_bytes(group) > conv.device.local_memory:
        group //= 2
    block_rows = group // 2
    # A wider tile does more for each fetch, which is worth a few columns of padding.
    widths = (columns for columns in _TILES if columns <= _max_tile_width(group))
    width = min(widths, key=lambda columns: ceil_div(conv.columns, columns) * (columns + 24))
    across, span = _TILES[width]
    depth, dtype = rounded_up(conv.depth, _DEPTH), conv.weight_type
    packed = conv.packed(conv.filters, width, depth, dtype)
    weights = Constant(packed.nbytes, lambda: packed.data().reshape(-1, 4, across).swapaxes(1, 2).copy())
    sizes = {"GROUP": group, "BLOCK_ROWS": block_rows, "DEPTH": _DEPTH, "ACROSS": across, "SPAN": span}
    sizes |= flags(ALIGNED=conv.is_aligned(4))
    program = conv.program("conv_gpu.cl", WEIGHT=source.C_TYPES[dtype], **sizes)
    args = (
        weights,
        Constant.of(conv.bias.astype(REAL)),
        Constant.of(conv.taps(depth)),
        *ints(depth),
        *conv.arguments(),
    )
    items = (conv.groups * ceil_div(conv.columns, width) * group,)
    return TiledLaunch(conv.label, program, "conv_tiles", args, items, (group,), conv.rows, block_rows)


def _max_tile_width(group: int) -> int:
    """Returns the most columns that a tile may have for a work group of this size.

    A small group takes a narrow tile, or each work item would need too many registers to fetch its weights.
    """
    return max(group // 2, min(_TILES))


def _local_bytes(group: int) -> int:
    return 4 * _DEPTH * (group // 2 + 4 + _max_tile_width(group))
