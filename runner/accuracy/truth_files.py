"""Reads files of labels and boxes. Each parser raises ValueError with a phrase to follow the file's name."""

import csv
import io
import itertools
import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from runner import limits
from runner.accuracy.names import plain_label
from runner.accuracy.scorer import Scorer
from runner.errors import os_problem
from runner.keys.number_files import refuse_larger

_Truth = TypeVar("_Truth")
# The headings that data sets use, in order of preference.
_SOURCE_HEADINGS = (
    "source",
    "path",
    "filepath",
    "imagepath",
    "filename",
    "file",
    "imagename",
    "image",
    "imageid",
    "id",
)
_LABEL_HEADINGS = ("label", "labels", "class", "classname", "category", "target", "classid")
_DELIMITERS = ",;\t| "
_TITLE_ROWS = 20  # How far down the header is looked for, since a spreadsheet may have a title above it.


def read_truth(scorer: Scorer, parse: Callable[[str], _Truth]) -> _Truth:
    """Returns what `parse` makes of the text of the scorer's truth. Raises InputError."""
    path = scorer.keys.truth
    assert path is not None
    try:
        refuse_larger(path, limits.TRUTH_BYTES)
        with open(path, encoding="utf-8-sig") as file:
            return parse(file.read())
    except OSError as error:
        raise scorer.broken(os_problem(error)) from None
    except UnicodeDecodeError:
        raise scorer.broken(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except csv.Error as error:
        raise scorer.broken(f"{path} is not valid CSV: {error}") from None
    except ValueError as problem:
        raise scorer.broken(f"{path} {problem}") from None


def labels_in(text: str) -> dict[str, str]:
    """Returns the label of each name in a table. Without a header, it has those two columns alone."""
    delimiter, header_line, columns, width = _layout(text)
    reader, labels = _reader(text, delimiter), dict[str, str]()
    for row in reader:
        cells, line = _cells(row), reader.line_num
        if line <= header_line or not cells or (not cells[1:] and cells[0].startswith("#")):
            continue
        if len(cells) > width:
            raise ValueError(
                f"has {len(cells)} cells on line {line}, not {width}; quote a name that has '{delimiter}' in it"
            )
        # A spreadsheet, and runner's own CSV, put ' before text that would be taken for a formula.
        name, label = (cells[at].removeprefix("'") if at < len(cells) else "" for at in columns)
        if not name or not label:
            raise ValueError(f"has no {'label' if name else 'source'} on line {line}")
        if (first := labels.setdefault(name, plain_label(label))) != plain_label(label):
            raise ValueError(f"gives {name} a second label on line {line}: '{label}', after '{first}'")
    if not labels:
        raise ValueError("has no labels")
    return labels


def _reader(text: str, delimiter: str) -> Any:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)


def _cells(row: list[str]) -> list[str]:
    """Returns the cells without the spaces around them, and without empty ones at the end."""
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _layout(text: str) -> tuple[str, int, tuple[int, int], int]:
    """Returns the delimiter, the header's line or 0, the columns of the name and the label, and the table's width."""
    start, headerless = text[: limits.TEXT_LENGTH], None
    for delimiter in _DELIMITERS:
        reader = _reader(start, delimiter)
        for at, cells in enumerate(itertools.islice(filter(None, map(_cells, reader)), _TITLE_ROWS)):
            headings = ["".join(filter(str.isalnum, cell.lower())) for cell in cells]
            source, label = (
                next((headings.index(name) for name in names if name in headings), None)
                for names in (_SOURCE_HEADINGS, _LABEL_HEADINGS)
            )
            if source is not None and label is not None and (delimiter != " " or not at):
                return delimiter, reader.line_num, (source, label), len(cells)
            if not at and len(cells) == 2:
                headerless = headerless or delimiter
    if headerless is None:
        raise ValueError("needs the columns 'source' and 'label', named in its first row")
    return headerless, 0, (0, 1), 2


class TrueBox(NamedTuple):
    category: str
    bbox: list[float]  # Left, top, width and height, in pixels.
    is_crowd: bool


class CocoImage(NamedTuple):
    name: str
    size: tuple[float, float] | None
    boxes: list[TrueBox]


def images_in(text: str) -> tuple[list[CocoImage], list[str]]:
    """Returns the images of a COCO file, in the order of their ids, and the names of its categories."""
    try:
        document = json.loads(text, object_hook=_without_outline)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is not valid JSON: {error}") from None
    lists = ("images", "annotations", "categories")
    if not isinstance(document, dict) or not all(isinstance(document.get(name), list) for name in lists):
        raise ValueError("is not a COCO file, which has the lists 'images', 'annotations' and 'categories'")
    categories, images = _by_id(document, "categories", _category), _by_id(document, "images", _image)
    used: dict[str, Any] = {}
    for at, entry in enumerate(document["annotations"]):
        place = f"annotations[{at}]"
        image, category = (_id(entry, name, place) for name in ("image_id", "category_id"))
        if category not in categories:
            raise ValueError(f"has the category_id {category} in {place}, and no such category")
        if used.setdefault(name := categories[category], category) != category:
            raise ValueError(f"has two categories named '{name}'")
        bbox = list(map(_number, entry["bbox"])) if isinstance(entry.get("bbox"), list) else []
        if len(bbox) != 4 or not all(map(math.isfinite, bbox)) or min(bbox[2:]) < 0:
            raise ValueError(f"needs 'bbox' in {place}, as [left, top, width, height]")
        if image in images:  # A subset is often made by shortening the list of images alone.
            images[image].boxes.append(TrueBox(name, bbox, entry.get("iscrowd") not in (None, 0, "0")))
    if not any(not box.is_crowd for image in images.values() for box in image.boxes):
        raise ValueError("has no boxes in any of its images")
    in_order = sorted(images, key=lambda each: (isinstance(each, str), each))
    return [images[each] for each in in_order], list(categories.values())


def _without_outline(entry: dict[str, Any]) -> dict[str, Any]:
    """Drops an annotation's outline as it is read, since those take most of a file's memory."""
    entry.pop("segmentation", None)
    return entry


def _by_id(document: dict[str, Any], name: str, read: Callable[[dict[str, Any], str], _Truth]) -> dict[Any, _Truth]:
    found: dict[Any, _Truth] = {}
    for at, entry in enumerate(document[name]):
        if (key := _id(entry, "id", place := f"{name}[{at}]")) in found:
            raise ValueError(f"has the id {key} a second time in {place}")
        found[key] = read(entry, place)
    return found


def _id(entry: Any, name: str, place: str) -> int | float | str:
    value = entry.get(name) if isinstance(entry, dict) else None
    if not isinstance(value, int | float | str):
        raise ValueError(f"needs '{name}' in {place}")
    return int(value) if isinstance(value, str) and value.isascii() and value.isdecimal() else value


def _category(entry: dict[str, Any], place: str) -> str:
    if not isinstance(entry.get("name"), str | int):
        raise ValueError(f"needs 'name' in {place}")
    return str(entry["name"]).strip()


def _image(entry: dict[str, Any], place: str) -> CocoImage:
    if not isinstance(name := entry.get("file_name", entry.get("coco_url")), str):
        raise ValueError(f"needs 'file_name' in {place}")
    width, height = _number(entry.get("width")), _number(entry.get("height"))
    return CocoImage(name.strip(), (width, height) if 0 < width < math.inf and 0 < height < math.inf else None, [])


def _number(value: Any) -> float:
    """Returns NaN for anything but a number, or one in quotes."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
