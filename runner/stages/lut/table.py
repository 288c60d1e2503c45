"""Reads the table of a lut from a file."""

import os
import re
from pathlib import Path

import numpy as np

from runner import limits
from runner.errors import in_units
from runner.frames.spec import Array
from runner.keys.kinds import UserPath

TABLE_DTYPES = ("uint8", "int16", "uint16", "float32")
_TEXT_EXTENSIONS, _RAW_EXTENSIONS = (".txt", ".csv", ".tsv"), (".raw", ".bin")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(inf|nan)|0x[0-9a-f]+", re.IGNORECASE | re.ASCII)


def read_table(path: UserPath, dtype: str) -> Array:
    """Reads a .npy file with its own dtype, and any other file as `dtype`. Raises ValueError or OSError."""
    if os.path.getsize(path) > limits.TABLE_BYTES:
        raise ValueError(f"is larger than {in_units(limits.TABLE_BYTES)}")
    if path.extension == ".npy":
        try:
            table: Array = np.lib.format.open_memmap(os.fspath(path), "r").copy()
        except (ValueError, EOFError) as error:
            raise ValueError(f"is not a whole .npy file of numbers ({error})") from None
        if table.size not in (1, *table.shape):
            raise ValueError(f"has the shape {list(table.shape)}, and a table has one axis")
        return table.reshape(-1)
    content = Path(path).read_bytes()
    has_control_bytes = re.search(rb"[\x00-\x08\x0e-\x1f]", content)
    if path.extension in _TEXT_EXTENSIONS or (path.extension not in _RAW_EXTENSIONS and not has_control_bytes):
        try:
            return as_table(_numbers(content.decode("utf-8-sig"), dtype), dtype)
        except UnicodeDecodeError:
            raise ValueError("is not UTF-8 text; save it as UTF-8, or name a raw table .raw") from None
    if len(content) % np.dtype(dtype).itemsize:
        raise ValueError(f"has {len(content)} bytes, which is not a whole number of {dtype} entries")
    return np.frombuffer(content, dtype)


def as_table(values: Array, dtype: str) -> Array:
    """Returns the values as `dtype`. Raises ValueError if an integer dtype cannot hold one of them."""
    if dtype != "float32":
        fits = (values == np.rint(values)) & (values >= np.iinfo(dtype).min) & (values <= np.iinfo(dtype).max)
        if not fits.all():
            at = int(np.argmin(fits))
            raise ValueError(
                f"has {values[at]:g} at entry {at}, which {dtype} cannot hold; set 'dtype' to one that can"
            )
    with np.errstate(over="ignore"):
        return values.astype(dtype)


def _numbers(text: str, dtype: str) -> Array:
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        # A spreadsheet's error, such as #DIV/0!, is not a comment.
        line = re.sub(r"#(?![A-Z/0]+[!?]|N/A).*", "", line).replace("\u2212", "-")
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
        if words:
            rows.append([float(int(word, 16)) if word[:2].lower() == "0x" else float(word) for word in words])
    _refuse_two_columns(rows, dtype == "float32" and "," in text and "." not in text)
    return np.array([value for row in rows for value in row])


def _refuse_two_columns(rows: list[list[float]], commas_may_be_decimal: bool) -> None:
    """Raises ValueError for a column of indices or for decimal commas, which would silently double the table."""
    lengths = [len(row) for row in rows]
    if len(rows) < 3 or max(lengths) != 2:
        return
    if commas_may_be_decimal or 1 in lengths[:-1]:
        raise ValueError("has commas that may be inside numbers; write 1234.5, not 1,234.5 or 1234,5")
    if all(row[0] - rows[0][0] == at for at, row in enumerate(rows)):
        raise ValueError("has two columns, and the first counts the rows; keep only the values")
