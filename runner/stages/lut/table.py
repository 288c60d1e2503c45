"""Reads the table of a lut from a list or a file."""

import re
from pathlib import Path

import numpy as np

from runner import limits
from runner.frames.spec import Array
from runner.keys.key_files import cached_for_job
from runner.keys.kinds import UserPath
from runner.keys.number_files import numbers_on_line, read_npy, refuse_larger

TABLE_DTYPES = ("uint8", "int16", "uint16", "float32")
_TEXT_EXTENSIONS, _RAW_EXTENSIONS = (".txt", ".csv", ".tsv"), (".raw", ".bin")


@cached_for_job
def given_table(given: tuple[float, ...] | UserPath, dtype: str | None, input_dtype: str) -> Array:
    """Returns the table that the key `table` gives. Raises ValueError or OSError."""
    if not isinstance(given, UserPath):
        return _as_table(np.array(given, float), dtype or input_dtype)
    try:
        table = _read_table(given, dtype or input_dtype)
    except ValueError:
        if given.extension == ".cube":
            raise ValueError("is a colour table; use the stage lut3d for it") from None
        raise
    if not table.size:
        raise ValueError("has no entries")
    if table.dtype.kind not in "uif" or (dtype is None and table.dtype.name not in TABLE_DTYPES):
        raise ValueError(f"holds {table.dtype.name}; set 'dtype' to one of {', '.join(TABLE_DTYPES)}")
    return _as_table(table, dtype or table.dtype.name)


def _read_table(path: UserPath, dtype: str) -> Array:
    """Reads a .npy file with its own dtype, and any other file as `dtype`. Raises ValueError or OSError."""
    refuse_larger(path, limits.TABLE_BYTES)
    if path.extension == ".npy":
        table = read_npy(path)
        if table.size not in (1, *table.shape):
            raise ValueError(f"has the shape {list(table.shape)}, and a table has one axis")
        return table.reshape(-1)
    content = Path(path).read_bytes()
    has_control_bytes = re.search(rb"[\x00-\x08\x0e-\x1f]", content)
    if path.extension in _TEXT_EXTENSIONS or (path.extension not in _RAW_EXTENSIONS and not has_control_bytes):
        try:
            return _as_table(_numbers(content.decode("utf-8-sig"), dtype), dtype)
        except UnicodeDecodeError:
            raise ValueError("is not UTF-8 text; save it as UTF-8, or name a raw table .raw") from None
    if len(content) % np.dtype(dtype).itemsize:
        raise ValueError(f"has {len(content)} bytes, which is not a whole number of {dtype} entries")
    return np.frombuffer(content, dtype)


def _as_table(values: Array, dtype: str) -> Array:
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
    rows = [row for number, line in enumerate(text.splitlines(), 1) if (row := numbers_on_line(line, number))]
    _refuse_two_columns(rows, dtype == "float32" and "," in text and "." not in text)
    _refuse_curve_for_each_colour(rows)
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


def _refuse_curve_for_each_colour(rows: list[list[float]]) -> None:
    """Raises ValueError for a row of r, g and b for each level, which would be read as one scrambled curve."""
    has_row_for_each_level = len(rows) >= 256 and len(rows).bit_count() == 1
    if has_row_for_each_level and all(len(row) == 3 for row in rows):
        raise ValueError(
            f"has {len(rows)} rows of 3 columns, and a table is one curve; "
            "for a curve for each colour, give each a file and a lut with 'channels'"
        )
