"""Generates the sorting networks with which `median` handles a small window.

A network is a list of steps, each of which puts two places of an array in order. It sorts more than the median needs,
and the kernel's compiler drops the halves of steps whose results are unused.
"""

from functools import cache

from runner.keys.kinds import Size

_Steps = list[tuple[int, int]]


@cache
def median_network(window: Size) -> dict[str, str]:
    """Returns the macros for a window whose samples are in `values`, row by row.

    SORT_ROW sorts the first row. Once every row is sorted, MERGE_SHARED_ROWS merges all but the first, which are those
    that the window below also has. Only the merged samples at CANDIDATES can be the median of either window.
    ROW_ORDER has the places of a sorted row's samples, from the least on.
    """
    (width, height), middle = window, window.width * window.height // 2
    row_steps: _Steps = []
    steps: _Steps = []
    order = _sorted(list(range(width)), row_steps)
    lists = [[row * width + at for at in order] for row in range(1, height)]
    while len(lists) > 1:
        lists = [*lists[2:], _merged(lists[0], lists[1], steps)]
    return {
        "SORT_ROW": _as_code(row_steps),
        "MERGE_SHARED_ROWS": _as_code(steps),
        "CANDIDATES": ", ".join(map(str, lists[0][middle - width : middle + 1] if lists else [0])),
        "ROW_ORDER": ", ".join(map(str, order)),
    }


def _sorted(places: list[int], steps: _Steps) -> list[int]:
    """Adds the steps that sort the values at `places`, and returns where those then lie, from the least on."""
    if len(places) < 2:
        return places
    half = len(places) // 2
    return _merged(_sorted(places[:half], steps), _sorted(places[half:], steps), steps)


def _merged(a: list[int], b: list[int], steps: _Steps) -> list[int]:
    """Does the work of `_sorted` for two sorted lists, with Batcher's odd-even merge."""
    if not a or not b:
        return a + b
    if len(a) == len(b) == 1:
        steps.append((a[0], b[0]))
        return a + b
    (least, *even), odd = _merged(a[::2], b[::2], steps), _merged(a[1::2], b[1::2], steps)
    pairs = list(zip(odd, even, strict=False))
    steps += pairs
    return [least, *(place for pair in pairs for place in pair), *odd[len(pairs) :], *even[len(pairs) :]]


def _as_code(steps: _Steps) -> str:
    return " ".join(f"SORT({a}, {b})" for a, b in steps)
