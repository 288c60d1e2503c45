"""A small product of one row a frame on a GPU (conv_one_row.cl), such as those of squeeze-and-excite.

As a tiled matrix product, a batch would be a single tile, and one work group would sum the whole depth.
"""

from runner.compute.plan import Constant, Launch, regroupable
from runner.compute.source import ints
from runner.nn.graph import REAL
from runner.nn.kernels.convolution import Convolution
from runner.rounding import rounded_up

_GROUP, _MAX_WEIGHTS = 128, 1 << 16  # Every frame reads all the weights again.
_SHALLOW = 64  # A sum of up to this many terms is shared by fewer work items.


def applies(conv: Convolution) -> bool:
    is_small = conv.rows == conv.groups == 1 and conv.filters.size <= _MAX_WEIGHTS
    return is_small and conv.is_pointwise and not conv.is_integer and not conv.device.uses_cpu_schedules


def launches(conv: Convolution) -> list[Launch]:
    constants = (Constant.of(each.astype(REAL, order="C")) for each in (conv.filters, conv.bias))
    args = (*constants, *conv.arguments(), *ints(0))  # The kernel does not use the number of frames.

    def launch_within(most: int) -> Launch:
        group = conv.device.group_size(most)
        threads = min(4 if conv.depth <= _SHALLOW else 32, group)
        program = conv.program("conv_one_row.cl", GROUP=group, THREADS=threads)
        return Launch(conv.label, program, "conv_one_row", args, (rounded_up(conv.columns * threads, group),), (group,))

    return [regroupable(launch_within, _GROUP)]
