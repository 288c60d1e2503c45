"""Compares one record with its golden."""

import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from runner.frames.frames import Origin
from runner.golden.compare import Comparison
from runner.golden.keys import GoldenKeys
from runner.result import Mismatch
from runner.stages.core import run_lengths

_COORDINATES = ("cx", "cy", "w", "h")
_EXACT = ("index", "label", "width", "height", "source_frame")
_ABSENT = "nothing"


class _Difference(NamedTuple):
    """One place where two records differ. `size` is None unless both hold a number that a tolerance applies to."""

    path: str
    actual: Any
    expected: Any
    size: float | None = None
    excess: float = math.inf  # What `atol` would have to cover.


def compare_records(origin: Origin, actual: dict[str, Any], expected: dict[str, Any], keys: GoldenKeys) -> Comparison:
    diffs = list(_differences("", actual, expected, keys))
    found = Comparison(error=max((diff.size for diff in diffs if diff.size is not None), default=0))
    if missed := [diff for diff in diffs if diff.excess > keys.atol]:
        tops = _first_of_top(actual), _first_of_top(expected)
        found.is_misclassified = "top" in actual and "top" in expected and _are_other_classes(*tops, keys)
        worst = max(missed, key=lambda diff: diff.excess)
        reason = f"{worst.path} is {_brief(worst.actual)}, expected {_brief(worst.expected)}"
        if found.is_misclassified:
            reason = f"the top class is {_class_text(tops[0])}, expected {_class_text(tops[1])}"
        # Checkpoints and reports store it as JSON, and a Parquet file may hold dates, decimals or bytes.
        golden = json.loads(json.dumps(worst.expected, default=str))
        found.miss = Mismatch(
            origin.first, origin.source, reason, output=worst.actual, golden=golden, missed=len(missed)
        )
        found.miss.max_abs_error, found.needed_atol = found.error, worst.excess
    return found


def _first_of_top(record: dict[str, Any]) -> Any:
    top = record.get("top")
    return top[0] if isinstance(top, list) and top else top


def _are_other_classes(actual: Any, expected: Any, keys: GoldenKeys) -> bool:
    if not isinstance(actual, dict) or not isinstance(expected, dict):
        return bool(actual != expected)
    return any(diff.path in ("index", "label") for diff in _differences("", actual, expected, keys))


def _class_text(entry: Any) -> str:
    if not isinstance(entry, dict):
        return _brief(entry or _ABSENT)
    facts = [f"index {_brief(entry['index'])}"] if "index" in entry else []
    facts += [f"score {entry['score']:.3g}"] if _is_number(entry.get("score")) else []
    return _brief(entry.get("label", _ABSENT)) + (f" ({', '.join(facts)})" if facts else "")


def _differences(path: str, actual: Any, expected: Any, keys: GoldenKeys) -> Iterator[_Difference]:
    if isinstance(actual, dict) and isinstance(expected, dict):
        # A golden from before labels were read from models has the classes' numbers in their place.
        is_unnamed = "index" in expected and "label" in actual and expected.get("label") == str(expected["index"])
        for name in actual | expected:
            if name == "label" and is_unnamed:
                continue
            inner = f"{path}.{name}" if path else name
            if name not in actual or name not in expected or (name in _EXACT and actual[name] != expected[name]):
                yield _Difference(inner, actual.get(name, _ABSENT), expected.get(name, _ABSENT))
            elif name == "boxes" and _are_boxes(actual[name]) and _are_boxes(expected[name]):
                yield from _box_differences(inner, actual[name], expected[name], keys)
            else:
                yield from _differences(inner, actual[name], expected[name], keys)
    elif isinstance(actual, list) and isinstance(expected, list):
        if len(actual) != len(expected):
            yield _Difference(f"the length of {path}", len(actual), len(expected))
        for at, pair in enumerate(zip(actual, expected, strict=False)):
            yield from _differences(f"{path}[{at}]", *pair, keys)
    elif _is_number(actual) and _is_number(expected):
        if actual != expected and not (math.isnan(actual) and math.isnan(expected)):
            size = abs(actual - expected) if math.isfinite(actual) and math.isfinite(expected) else math.inf
            excess = size - keys.rtol * abs(expected) if size < math.inf else size
            yield _Difference(path, actual, expected, size, excess)
    elif type(actual) is not type(expected) or actual != expected:
        yield _Difference(path, actual, expected)


def _box_differences(path: str, actual: list[Any], expected: list[Any], keys: GoldenKeys) -> Iterator[_Difference]:
    """Yields the differences between two lists of boxes, paired in any order so that as many match as can."""

    def pair_differences(at: int, other: int) -> list[_Difference]:
        a, b = actual[at], expected[other]
        if keys.min_iou is None:
            return list(_differences(f"{path}[{at}]", a, b, keys))
        mask_iou = _mask_iou(a, b)
        by_overlap = _COORDINATES if mask_iou is None else (*_COORDINATES, "mask")
        rest_a, rest_b = ({name: value for name, value in box.items() if name not in by_overlap} for box in (a, b))
        diffs = list(_differences(f"{path}[{at}]", rest_a, rest_b, keys))
        if mask_iou is not None and mask_iou < keys.min_iou:
            diffs.append(_Difference(f"the IoU of {path}[{at}].mask", round(mask_iou, 4), f"at least {keys.min_iou}"))
        is_same_box = all(a[name] == b[name] for name in _COORDINATES)
        if not is_same_box and not (overlap := _iou(a, b)) >= keys.min_iou:
            diffs.append(_Difference(f"the IoU of {path}[{at}]", round(overlap, 4), f"at least {keys.min_iou}"))
        return diffs

    if len(actual) != len(expected):
        yield _Difference(f"the number of {path}", len(actual), len(expected))
        return
    if actual == expected:
        return
    table = [[pair_differences(at, other) for other in range(len(expected))] for at in range(len(actual))]
    costs = [[(max((diff.excess for diff in diffs), default=0), len(diffs)) for diffs in row] for row in table]
    partners = _matching([[other for other, cost in enumerate(row) if cost[0] <= keys.atol] for row in costs])
    for at in range(len(actual)):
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
        while free is not None:  # Back along the augmenting path, each left index takes the right one that it reached.
            left = reached_from[free]
            given_up = right_of.get(left)
            left_of[free], right_of[left] = left, free
            free = given_up
    return left_of


def _iou(a: dict[str, float], b: dict[str, float]) -> float:
    shared = 1.0
    for centre, side in (("cx", "w"), ("cy", "h")):
        low = max(a[centre] - a[side] / 2, b[centre] - b[side] / 2)
        shared *= max(min(a[centre] + a[side] / 2, b[centre] + b[side] / 2) - low, 0)
    union = a["w"] * a["h"] + b["w"] * b["h"] - shared
    is_finite = all(math.isfinite(box[name]) for box in (a, b) for name in _COORDINATES)
    return shared / union if is_finite and union > 0 else 0.0


def _mask_iou(a: dict[str, Any], b: dict[str, Any]) -> float | None:
    """Returns None unless both boxes have masks of one size."""
    try:
        return run_lengths.overlap(a["mask"], b["mask"])
    except (KeyError, ValueError):
        return None


def _are_boxes(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(box, dict) and all(_is_number(box.get(name)) for name in _COORDINATES) for box in value
    )


def _is_number(value: Any) -> bool:
    """Whether it is a float, or an integer that converts to one."""
    return isinstance(value, float) or (isinstance(value, int) and not isinstance(value, bool) and abs(value) <= 1e308)


def _brief(value: Any) -> str:
    text = _ABSENT if value is _ABSENT else repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
