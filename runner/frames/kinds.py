"""The kinds of job key that describe frames: pixel format, colour matrix and range, dtype, shape and rate."""

import re
from dataclasses import replace
from fractions import Fraction
from typing import Any

from runner.frames.colour import MATRICES, RANGES
from runner.frames.formats import ALIASES, FORMATS
from runner.frames.spec import DTYPES
from runner.keys.kinds import choice, number, several, whole

_FORMAT_NAME = choice(FORMATS, ALIASES)


def _read_format(value: Any) -> str:
    if found := re.fullmatch(r"(?:raw|bayer_?)(8|1[0246])p?", str(value).strip().lower()):
        names = " or ".join(name for name, fmt in FORMATS.items() if (fmt.order, fmt.depth) == ("rggb", int(found[1])))
        raise ValueError(f"'{value}' does not give the order of the colours; write {names}, or grbg, gbrg or bggr")
    name: str = _FORMAT_NAME.read(value)
    return name


FORMAT = replace(_FORMAT_NAME, read=_read_format, text="pixel format")
MATRIX = choice(MATRICES, {"bt.601": "bt601", "bt.709": "bt709", "bt.2020": "bt2020"})
RANGE = choice(RANGES, {"tv": "limited", "pc": "full"})
TRANSFER = choice(("pq", "hlg"), {"smpte2084": "pq", "arib-std-b67": "hlg"})
DTYPE = choice(DTYPES)
SHAPE = replace(several(whole(1), most=8), text="list of lengths")

_RATES = number(0.00001, 100_000)


def _rate(value: Any) -> Fraction:
    """Reads a rate as the ratio that was meant, such as 30000/1001. Its terms fit the 32 bits that containers have."""
    rate = Fraction(_RATES.read(value))
    return rate.limit_denominator(min(10**6, int(10**9 / rate)))


RATE = replace(_RATES, read=_rate, text="number or ratio from 0.00001 to 100000")
