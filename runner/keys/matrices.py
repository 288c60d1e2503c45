"""Keys that take a matrix, either as a list of rows or as the path of a text or .npy file."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from runner import limits
from runner.errors import counted, os_problem
from runner.keys.key_files import cached_for_job
from runner.keys.kinds import LARGEST_NUMBER, NUMBER, PATH, Kind, UserPath, several
from runner.keys.model import Keys
from runner.keys.number_files import numbers_on_line, read_npy, refuse_larger, without_comment
from runner.keys.tree import described

GivenMatrix: TypeAlias = tuple[tuple[float, ...], ...] | UserPath
_ROW = several(NUMBER)
# What NumPy's and PyTorch's repr, or a line of Python or MATLAB, has around the brackets.
_OPENING = re.compile(r"^(\s*+)(\w++ *+= *+)?([\w.]++\()?(?=[\[{])")
_CLOSING = re.compile(r"(?<=\])(,\s*+dtype=[\w.]++)?\)(?=\s*+$)")
_OPENCV_TAG = "opencv-matrix"
_OPENCV_FIELDS = re.compile(r"\bcols\W++(\d++)\W++(?:cols\W++)?dt\W++[a-zA-Z]\W++(?:dt\W++)?data[\s\":>\[]++([^\]<]*+)")


def _read_key(value: Any) -> GivenMatrix:
    if isinstance(value, str):
        path: UserPath = PATH.read(value)
        return path
    if not isinstance(value, list) or not value:
        raise ValueError(f"expected a list of rows, such as [[1, 0], [0, 1]], or a path, not {described(value)}")
    return tuple(map(_ROW.read, value if any(isinstance(row, list) for row in value) else [value]))


ROWS_OR_PATH = Kind(_read_key, "list of rows, or path", {"type": ["array", "string"]})


def matrix_of(keys: Keys, name: str, shapes: Sequence[tuple[int, int]] = ()) -> NDArray[np.float64]:
    """Returns the two-dimensional matrix that the key `name`, of the kind ROWS_OR_PATH, gives. Raises JobError.

    With `shapes`, it must have one of those numbers of rows and columns, or be a flat list of that many numbers.
    """
    given = getattr(keys, name)
    try:
        return _shaped(_matrix(given), shapes)
    except OSError as error:
        raise keys.error(os_problem(error), name) from None
    except ValueError as error:
        raise keys.error(f"{given} {error}" if isinstance(given, UserPath) else str(error), name) from None


def _shaped(matrix: NDArray[np.float64], shapes: Sequence[tuple[int, int]]) -> NDArray[np.float64]:
    for rows, columns in shapes:
        if matrix.shape in ((rows, columns), (1, rows * columns), (rows * columns, 1)):
            return matrix.reshape(rows, columns)
    if shapes:
        found, wanted = matrix.shape, " or ".join(f"{counted(rows, 'row')} of {columns}" for rows, columns in shapes)
        raise ValueError(f"has {counted(found[0], 'row')} of {counted(found[1], 'number')}, and needs {wanted}")
    return matrix


@cached_for_job
def _matrix(given: GivenMatrix) -> NDArray[np.float64]:
    """Returns a read-only matrix. It is cached, since a running job must not see the file change."""
    if isinstance(given, UserPath):
        refuse_larger(given, limits.MATRIX_BYTES)
        matrix = _from_npy(given) if given.extension == ".npy" else _from_rows(_rows_in(given))
    else:
        matrix = _from_rows(given)
    if not matrix.size:
        raise ValueError("has no numbers")
    if not (fits := np.abs(matrix) < LARGEST_NUMBER).all():
        raise ValueError(f"has {matrix[~fits][0]:g}, and needs finite numbers that float32 can hold")
    matrix.flags.writeable = False
    return matrix


def _from_npy(path: UserPath) -> NDArray[np.float64]:
    array = read_npy(path)
    if array.dtype.kind not in "buif" or array.ndim not in (1, 2):
        raise ValueError(f"holds {array.dtype.name} of the shape {list(array.shape)}, not rows of numbers")
    return np.atleast_2d(np.array(array, np.float64))


def _from_rows(rows: Sequence[Sequence[float]]) -> NDArray[np.float64]:
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]):
            raise ValueError(f"has {counted(len(rows[0]), 'number')} in row 1, and {len(row)} in row {number}")
    return np.array(rows, np.float64)


def _rows_in(path: UserPath) -> list[list[float]]:
    """Reads a row from each line. In nested brackets, as JSON and NumPy have them, a row ends at its bracket instead.

    In one pair of brackets, as MATLAB and OpenCV print them, a semicolon also ends a row.
    """
    try:
        text = Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("is not UTF-8 text; save it as UTF-8, or as .npy") from None
    if _OPENCV_TAG in text:
        return _opencv_rows(text)
    text = "\n".join(without_comment(line) for line in text.splitlines())
    lines = _CLOSING.sub("", _OPENING.sub(r"\1", text)).splitlines()
    bare = "".join("".join(lines).split())
    is_nested = bare.startswith(("[[", "{{"))
    row_end = r"[\]}]\s*,?" if is_nested else "[;\n]" if bare.startswith("[") else "\n"
    rows: list[list[float]] = [[]]
    for number, line in enumerate(lines, 1):
        first, *others = (numbers_on_line(part, number) for part in re.split(row_end, f"{line}\n"))
        rows[-1] += first
        rows += others
    return [row for row in rows if row]


def _opencv_rows(text: str) -> list[list[float]]:
    """Reads the only matrix in a YAML, XML or JSON file of OpenCV's FileStorage."""
    if (count := text.count(_OPENCV_TAG)) > 1:
        raise ValueError(f"has {count} of OpenCV's matrices; save the one to use in a file of its own")
    if not (found := _OPENCV_FIELDS.search(text)) or not (columns := int(found[1])):
        raise ValueError("has an OpenCV matrix that is empty, has several channels, or lacks 'cols', 'dt' or 'data'")
    lines = enumerate(found[2].splitlines(), 1 + text.count("\n", 0, found.start(2)))
    numbers = [value for number, line in lines for value in numbers_on_line(line, number)]
    return [numbers[at : at + columns] for at in range(0, len(numbers), columns)]
