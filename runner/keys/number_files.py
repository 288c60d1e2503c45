"""Reads the numbers in the small files that keys name, such as tables and matrices."""

import os
import re
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.errors import in_units
from runner.keys.kinds import UserPath

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(inf|nan)|0x[0-9a-f]{1,99}", re.IGNORECASE | re.ASCII)


def refuse_larger(path: UserPath, most_bytes: int) -> None:
    if os.path.getsize(path) > most_bytes:
        raise ValueError(f"is larger than {in_units(most_bytes)}")


def read_npy(path: UserPath | str) -> NDArray[Any]:
    """Returns the array in a .npy file. Raises ValueError or OSError."""
    try:
        array: NDArray[Any] = np.lib.format.open_memmap(os.fspath(path), "r").copy()
    # NumPy parses the header as Python, and lets the errors of a damaged one through.
    except (ValueError, EOFError, SyntaxError, TokenError, TypeError, OverflowError) as error:
        raise ValueError(f"is not a whole .npy file of numbers ({error})") from None
    return array


def without_comment(line: str) -> str:
    # A spreadsheet's error, such as #DIV/0!, is not a comment.
    return re.sub(r"#(?![A-Z/0]+[!?]|N/A).*", "", line)


def numbers_on_line(line: str, number: int) -> list[float]:
    """Returns the numbers on line `number` of a text file. Raises ValueError if it has anything else, or is ambiguous.

    Spaces, commas, semicolons, quotes and brackets separate numbers, and `#` starts a comment.
    """
    line = without_comment(line).replace("\u2212", "-")
    if re.search(r"(^|[,;])\s*[,;]\s*[-+.\d]", line):
        raise ValueError(f"has an empty cell on line {number}, which would shift the entries after it")
    words = re.findall(r"""[^\s,;"'\[\]{}]+""", line)
    for word in words:
        if not _NUMBER.fullmatch(word):
            raise ValueError(f"has '{word[:40]}' on line {number}, which is not a number; start a comment with #")
    # A comma is inside a number if the line also has other separators, or if a leading zero follows the comma.
    spaced = re.search(r"\d(\s*;\s*|\s+)[-+]?\d", line) and re.search(r"\d,\d", line)
    if spaced or re.search(r'"\d+,\d+"|(^|[^\d.])[1-9]\d{0,2},0\d\d\b', line):
        raise ValueError(f"has a comma inside a number on line {number}; write 1234.5, not 1,234.5 or 1234,5")
    return [float(int(word, 16)) if word[:2].lower() == "0x" else float(word) for word in words]
