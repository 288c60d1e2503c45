"""Compares one record with its golden."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from runner.frames.frames import Origin
from runner.golden.compare import Comparison
from runner.golden.keys import GoldenKeys
from runner.result import Mismatch

_COORDINATES = ("cx", "cy", "w", "h")
_EXACT = ("index", "label", "width", "height")
_ABSENT = "nothing"


class _Gap(NamedTuple):
    """One place where two records differ. `size` is None unless both hold a number that a tolerance applies to."""

    path: str
    made: Any
    expected: Any
    size: float | None = None
    excess: float = math.inf  # What `atol` would have to cover.


def compare_records(origin: Origin, made: dict[str, Any], expected: dict[str, Any], keys: GoldenKeys) -> Comparison:
    gaps = list(_gaps("", made, expected, keys))
    found = Comparison(error=max((gap.size for gap in gaps if gap.size is not None), default=0))
    if missed := [gap for gap in gaps if gap.excess > keys.atol]:
        worst = max(missed, key=lambda gap: gap.excess)
        reason = f"{worst.path} is {_brief(worst.made)}, expected {_brief(worst.expected)}"
        found.miss = Mismatch(
            origin.first, origin.source, reason, output=worst.made, golden=worst.expected, missed=len(missed)
        )
        found.miss.max_abs_error, found.needed_atol = found.error, worst.excess
    return found


def _gaps(path: str, made: Any, expected: Any, keys: GoldenKeys) -> Iterator[_Gap]:
    if isinstance(made, dict) and isinstance(expected, dict):
        for name in made | expected:
            inner = f"{path}.{name}" if path else name
            if name not in made or name not in expected or (name in _EXACT and made[name] != expected[name]):
                yield _Gap(inner, made.get(name, _ABSENT), expected.get(name, _ABSENT))
            elif name == "boxes" and _are_boxes(made[name]) and _are_boxes(expected[name]):
                yield from _box_gaps(inner, made[name], expected[name], keys)
            else:
                yield from _gaps(inner, made[name], expected[name], keys)
    elif isinstance(made, list) and isinstance(expected, list):
        if len(made) != len(expected):
            yield _Gap(f"the length of {path}", len(made), len(expected))
        for at, pair in enumerate(zip(made, expected, strict=False)):
            yield from _gaps(f"{path}[{at}]", *pair, keys)
    elif _is_number(made) and _is_number(expected):
        if made != expected and not (math.isnan(made) and math.isnan(expected)):
            size = abs(made - expected) if math.isfinite(made) and math.isfinite(expected) else math.inf
            yield _Gap(path, made, expected, size, size - keys.rtol * abs(expected) if size < math.inf else size)
    elif type(made) is not type(expected) or made != expected:
        yield _Gap(path, made, expected)


def _box_gaps(path: str, made: list[Any], expected: list[Any], keys: GoldenKeys) -> Iterator[_Gap]:
    """Yields the differences between two lists of boxes, paired in any order so that as many match as can."""

    def pair_gaps(at: int, other: int) -> list[_Gap]:
        a, b = made[at], expected[other]
        if keys.min_iou is None:
            return list(_gaps(f"{path}[{at}]", a, b, keys))
        rest = ({name: value for name, value in box.items() if name not in _COORDINATES} for box in (a, b))
        gaps = list(_gaps(f"{path}[{at}]", next(rest), next(rest), keys))
        is_same_box = all(a[name] == b[name] for name in _COORDINATES)
        if not is_same_box and not (overlap := _iou(a, b)) >= keys.min_iou:
            gaps.append(_Gap(f"the IoU of {path}[{at}]", round(overlap, 4), f"at least {keys.min_iou}"))
        return gaps

    if len(made) != len(expected):
        yield _Gap(f"the number of {path}", len(made), len(expected))
        return
    if made == expected:
        return
    table = [[pair_gaps(at, other) for other in range(len(expected))] for at in range(len(made))]
    costs = [[(max((g.excess for g in gaps), default=0), len(gaps)) for gaps in row] for row in table]
    partners = _matching([[other for other, cost in enumerate(row) if cost[0] <= keys.atol] for row in costs])
    for at in range(len(made)):
        if at not in partners.values():
            free = (other for other in range(len(expected)) if other not in partners)
            partners[min(free, key=costs[at].__getitem__)] = at
    for other, at in partners.items():
        yield from table[at][other]


def _matching(candidates: list[list[int]]) -> dict[int, int]:
    """Returns a maximum bipartite matching, from right index to left. A greedy one could take a later box's partner."""
    left_of: dict[int, int] = {}
    right_of: dict[int, int] = {}
    for start in range(len(candidates)):
        reached_from: dict[int, int] = {}
        frontier, free = [start], None
        for left in frontier:
            new = [right for right in candidates[left] if right not in reached_from]
            reached_from |= dict.fromkeys(new, left)
            if (free := next((right for right in new if right not in left_of), None)) is not None:
                break
            frontier += [left_of[right] for right in new]
        while free is not None:
            left = left_of[free] = reached_from[free]
            right_of[left], free = free, right_of.get(left)
    return left_of


def _iou(a: dict[str, float], b: dict[str, float]) -> float:
    shared = 1.0
    for centre, side in (("cx", "w"), ("cy", "h")):
        low = max(a[centre] - a[side] / 2, b[centre] - b[side] / 2)
        shared *= max(min(a[centre] + a[side] / 2, b[centre] + b[side] / 2) - low, 0)
    union = a["w"] * a["h"] + b["w"] * b["h"] - shared
    is_finite = all(math.isfinite(box[name]) for box in (a, b) for name in _COORDINATES)
    return shared / union if is_finite and union > 0 else 0.0


def _are_boxes(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(box, dict) and all(_is_number(box.get(name)) for name in _COORDINATES) for box in value
    )


def _is_number(value: Any) -> bool:
    return (isinstance(value, int | float) and not isinstance(value, bool) and not abs(value) > 1e308) or isinstance(
        value, float
    )


def _brief(value: Any) -> str:
    text = _ABSENT if value is _ABSENT else repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
