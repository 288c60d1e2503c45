"""Division that rounds up, for integers and for arrays of them."""

from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from numpy.typing import NDArray

_Whole = TypeVar("_Whole", int, "NDArray[Any]")


def ceil_div(total: _Whole, part: "int | _Whole") -> _Whole:
    """Returns `total / part`, rounded up."""
    return -(-total // part)


def rounded_up(total: _Whole, part: "int | _Whole") -> _Whole:
    """Returns `total`, rounded up to a multiple of `part`."""
    return ceil_div(total, part) * part
