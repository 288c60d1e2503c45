"""Reads .cube files, as Adobe specifies them and as DaVinci Resolve extends them."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from runner import limits
from runner.errors import counted
from runner.frames.spec import Array
from runner.keys.key_files import cached_for_job
from runner.keys.kinds import UserPath
from runner.keys.number_files import numbers_on_line, refuse_larger, without_comment

# Each keyword, with the count of its numbers.
_KEYWORDS = {
    **{"LUT_1D_SIZE": 1, "LUT_3D_SIZE": 1, "DOMAIN_MIN": 3, "DOMAIN_MAX": 3},
    **{"LUT_1D_INPUT_RANGE": 2, "LUT_3D_INPUT_RANGE": 2},
}
_LARGEST = 1e30


class CubeTable(NamedTuple):
    """One table of a file. Along each axis, its `side` points are evenly spaced from `low` to `high`."""

    entries: Array  # Rows of r, g and b, in float32. In three dimensions, red changes fastest.
    side: int
    low: Array
    high: Array


class Cube(NamedTuple):
    """A file's tables, of which it has one or both. The curves apply first."""

    curves: CubeTable | None
    lattice: CubeTable | None


@cached_for_job
def read_cube(path: UserPath) -> Cube:
    """Returns the tables in a .cube file. Raises ValueError or OSError."""
    refuse_larger(path, limits.CUBE_BYTES)
    # Titles and comments come in any encoding, and nothing reads them.
    text = Path(path).read_text("utf-8-sig", "replace")
    if "\0" in text:
        raise ValueError("is not UTF-8 text; save it as a .cube file in UTF-8")
    header, rows = _split(text)
    points, side = (
        _size(header, "LUT_1D_SIZE", limits.CUBE_CURVE_POINTS),
        _size(header, "LUT_3D_SIZE", limits.CUBE_SIDE),
    )
    if not points and not side:
        raise ValueError("has no line with LUT_3D_SIZE, as a .cube file must")
    entries = _entries(rows)
    if len(entries) != points + side**3:
        raise ValueError(f"has {counted(len(entries), 'row')} of colours, and its size calls for {points + side**3}")
    domain = header.get("DOMAIN_MIN", [0.0]), header.get("DOMAIN_MAX", [1.0])
    return Cube(
        _table(entries[:points], points, *header.get("LUT_1D_INPUT_RANGE", domain)),
        _table(entries[points:], side, *header.get("LUT_3D_INPUT_RANGE", (0.0, 1.0) if points else domain)),
    )


def _split(text: str) -> tuple[dict[str, list[float]], dict[int, str]]:
    """Returns the numbers after each keyword, and the other lines that are not empty, by their numbers."""
    header: dict[str, list[float]] = {}
    rows = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not (line := line.strip()) or (line[0] == "#" and not without_comment(line)):
            continue
        if not line[0].isalpha():
            rows[number] = line
            continue
        word, rest = re.split(r"\s|$", line, maxsplit=1)
        if (keyword := word.upper()) in ("LUT_IN_VIDEO_RANGE", "LUT_OUT_VIDEO_RANGE"):
            raise ValueError(f"has {keyword} on line {number}; export it for full range (data levels)")
        if keyword in _KEYWORDS:
            values = numbers_on_line(rest, number)
            if len(values) != _KEYWORDS[keyword] or not all(abs(value) < _LARGEST for value in values):
                raise ValueError(
                    f"needs {counted(_KEYWORDS[keyword], 'finite number')} after {keyword}, on line {number}"
                )
            if header.setdefault(keyword, values) != values:
                raise ValueError(f"has a second {keyword} on line {number}")
        elif not keyword.startswith("TITLE"):
            raise ValueError(
                f"has '{word[:40]}' on line {number}, which is no keyword of .cube; start a comment with #"
            )
    return header, rows


def _size(header: dict[str, list[float]], keyword: str, most: int) -> int:
    if keyword not in header:
        return 0
    (size,) = header[keyword]
    if not 2 <= size <= most or size != int(size):
        raise ValueError(f"has a {keyword} of {size:g}, which must be a whole number from 2 to {most}")
    return int(size)


def _entries(rows: dict[int, str]) -> Array:
    if not rows:
        return np.empty((0, 3), np.float32)
    try:
        entries = np.loadtxt(rows.values(), ndmin=2)
    except ValueError:
        entries = np.empty((0, 0))
    if entries.shape[1] != 3:  # Reading line by line is slower, but takes more spellings, and finds the faulty line.
        entries = np.array([_colour(line, number) for number, line in rows.items()])
    if not (is_finite := (np.abs(entries) < _LARGEST).all(axis=1)).all():
        raise ValueError(f"has a number that is not finite, or is too large, on line {[*rows][is_finite.argmin()]}")
    return entries.astype(np.float32)


def _colour(line: str, number: int) -> list[float]:
    if len(values := numbers_on_line(line, number)) != 3:
        raise ValueError(f"has {counted(len(values), 'number')} on line {number}, and a colour has 3")
    return values


def _table(entries: Array, side: int, low: float | list[float], high: float | list[float]) -> CubeTable | None:
    table = CubeTable(entries, side, np.broadcast_to(low, 3), np.broadcast_to(high, 3))
    if not (table.high - table.low > 1e-20).all():
        raise ValueError("has a domain whose maximum is not above its minimum")
    return table if side else None
