"""Lets a kernel that works on whole rows or matrices find each of them in its operands (positions.cl)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from runner.compute.plan import Constant
from runner.nn.kernels.loop import merged_axes
from runner.nn.views import View


class Positions(NamedTuple):
    """The table for `locate`, and the number of positions in a frame."""

    table: Constant
    total: int


def positions(views: Sequence[View], inner_axes: Sequence[int]) -> Positions:
    """Returns the positions along all axes but `inner_axes`. The other views are broadcast to the first."""
    for axis in inner_axes:
        views = [view.along(axis, 1) for view in views]
    axes = merged_axes([view.broadcast(views[0].shape) for view in views])
    rows = [[len(axes), *(view.pitch for view in views)], [0, *(view.offset for view in views)], *axes]
    return Positions(Constant.of(np.array(rows, np.int32)), math.prod(axis[0] for axis in axes))
