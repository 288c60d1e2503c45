"""The weights and levels of `demosaic`, which its NumPy reference and its generated code share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from runner.frames.spec import Array

# The neighbours of a pixel that have one colour and one weight, as offsets in x and y.
TAPS = {
    "centre": ((0, 0),),
    "beside": ((-1, 0), (1, 0)),
    "above_below": ((0, -1), (0, 1)),
    "corners": ((-1, -1), (1, -1), (-1, 1), (1, 1)),
    "far_beside": ((-2, 0), (2, 0)),
    "far_above_below": ((0, -2), (0, 2)),
}
_Weights = dict[str, int]


class DemosaicFilters(NamedTuple):
    """The weights that give a colour, by where the nearest pixels of that colour are."""

    centre: _Weights
    cross: _Weights
    beside: _Weights
    above_below: _Weights
    corners: _Weights


# Bilinear interpolation, in quarters.
BILINEAR = DemosaicFilters(
    {"centre": 4}, {"beside": 1, "above_below": 1}, {"beside": 2}, {"above_below": 2}, {"corners": 1}
)
# What Malvar, He and Cutler add to it, in sixteenths. Each sums to zero, and reads only the pixel's own colour.
CORRECTION = DemosaicFilters(
    {},
    {"centre": 8, "far_beside": -2, "far_above_below": -2},
    {"centre": 10, "corners": -2, "far_beside": -2, "far_above_below": 1},
    {"centre": 10, "corners": -2, "far_beside": 1, "far_above_below": -2},
    {"centre": 12, "far_beside": -3, "far_above_below": -3},
)


class ColourLevels(NamedTuple):
    """For each of r, g and b: an output sample is `scale * (an interpolated input sample) + offset`."""

    scale: Array
    offset: Array

    @property
    def has_one_scale(self) -> bool:
        return bool((self.scale == self.scale[0]).all())


def by_colour(where: Callable[..., Any], is_green: Any, is_red_row: Any, estimates: Sequence[Any]) -> list[Any]:
    """Returns r, g and b from the result of each of the DemosaicFilters, for NumPy or for the generated code."""
    centre, cross, beside, above_below, corners = estimates
    of_this_row, of_other_rows = where(is_green, beside, centre), where(is_green, above_below, corners)
    red, blue = where(is_red_row, of_this_row, of_other_rows), where(is_red_row, of_other_rows, of_this_row)
    return [red, where(is_green, centre, cross), blue]
