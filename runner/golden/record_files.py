"""Reads records back from JSON Lines, JSON, CSV and Parquet files."""

import csv
import itertools
import json
import os
from collections.abc import Iterator
from typing import Any, TextIO

from runner.errors import escaped
from runner.frames.frames import TIME_FIELDS
from runner.frames.sinks.parquet import AS_JSON, MISSING_PYARROW
from runner.frames.sinks.records import listed_field, rows_of_any_length
from runner.frames.sources.reader import BadFile

ORIGIN_FIELDS = ("frame", "source", "width", "height")


def read(path: os.PathLike[str], kind: str) -> Iterator[tuple[str, Any]]:
    """Yields each record's source and its fields, or for CSV its rows. Raises BadFile or OSError."""
    if kind == "parquet":
        yield from _read_parquet(path)
        return
    with open(path, encoding="utf-8-sig", newline="") as file:
        try:
            yield from {"csv": _read_csv, "jsonl": _read_jsonl, "json": _read_json}[kind](file)
        except UnicodeDecodeError:
            raise BadFile("is not UTF-8 text; save it as UTF-8") from None
        except csv.Error as error:
            raise BadFile(f"is not valid CSV: {error}") from None


def _read_jsonl(file: TextIO) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(file, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise BadFile(f"is not one JSON object on line {number}: {getattr(error, 'msg', error)}") from None
        yield _with_source(record, f"on line {number}")


def _read_json(file: TextIO) -> Iterator[tuple[str, Any]]:
    text = file.read()
    try:
        records = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadFile(f"is not valid JSON: {error}") from None
    if not isinstance(records, list):
        raise BadFile("is not a JSON array of records")
    return (_with_source(record, f"as item {number}") for number, record in enumerate(records, 1))


def _read_parquet(path: os.PathLike[str]) -> Iterator[tuple[str, Any]]:
    try:
        import pyarrow.parquet as pq
    except ImportError:
        raise BadFile(MISSING_PYARROW) from None
    with open(path, "rb") as file:
        try:
            table = pq.ParquetFile(file)
            as_json = [field.name for field in table.schema_arrow if field.metadata == AS_JSON]
            for number, row in enumerate((row for batch in table.iter_batches(64) for row in batch.to_pylist()), 1):
                row |= {name: json.loads(row[name]) for name in as_json if row[name] is not None}
                yield _with_source(row, f"in row {number}")
        except (ValueError, NotImplementedError) as error:
            raise BadFile(f"is not valid Parquet: {error}") from None


def _with_source(record: Any, where: str) -> tuple[str, Any]:
    if not isinstance(record, dict) or not isinstance(record.get("source"), str):
        raise BadFile(f"has no record with a 'source' {where}")
    return escaped(record["source"]), record


def _read_csv(file: TextIO) -> Iterator[tuple[str, Any]]:
    is_spaced = ", " in file.readline()
    file.seek(0)
    reader = csv.reader(file, strict=True, skipinitialspace=is_spaced)
    rows = (row for row in rows_of_any_length(reader) if "".join(row).strip())
    columns = [_text(name.strip()) for name in next(rows, [])]
    if "source" not in columns:
        raise BadFile(
            "has no column 'source' in its first row; write it in lower case, and separate columns with commas"
        )

    def named(row: list[str]) -> dict[str, str]:
        if any(row[len(columns) :]):
            raise BadFile(f"has more cells than columns on line {reader.line_num}")
        return dict(zip(columns, row, strict=False))

    for (source, _), group in itertools.groupby(
        map(named, rows), lambda row: (row.get("source", ""), row.get("frame"))
    ):
        yield _text(source), list(group)


def from_columns(stored: Any, like: Any) -> Any:
    """Leaves out the nulls that Parquet has for the fields that a record lacks."""
    if isinstance(stored, dict) and isinstance(like, dict):
        kept = {name: each for name, each in stored.items() if each is not None or name in like}
        return {name: from_columns(each, like.get(name)) for name, each in kept.items()}
    if isinstance(stored, list) and isinstance(like, list) and len(stored) == len(like):
        return list(map(from_columns, stored, like))
    return stored


def from_rows(rows: list[dict[str, str]], like: dict[str, Any]) -> dict[str, Any]:
    """Rebuilds a record from its CSV rows. CSV has no types or nesting, so those are taken from the record `like`."""
    listed = listed_field(like) or next(
        (name for name, value in like.items() if value == [] and not rows[0].get(name)), None
    )
    shared = {name: value for name, value in like.items() if name != listed}
    record = {name: _value(rows[0][name], value) for name, value in shared.items() if name in rows[0]}
    actual_items: list[dict[str, Any]] = like[listed] if listed else []
    nothing: dict[str, Any] = {}
    items = []
    for row, actual in zip(rows, itertools.chain(actual_items, itertools.repeat(nothing)), strict=False):
        cells = {name.removeprefix(f"{listed}."): cell for name, cell in row.items() if name not in shared}
        items.append({name: _value(cell, actual.get(name)) for name, cell in cells.items() if cell or name in actual})
    if listed is None:
        return record | items[0] | ({"rows": len(rows)} if rows[1:] else {})
    return record | {listed: [] if items in ([{}], [{listed: []}]) else items}


def guessed_from_rows(rows: list[dict[str, str]]) -> dict[str, Any]:
    """Rebuilds a record with no other to go by. The column names say whether the rows are boxes, labels or neither."""
    like: dict[str, Any] = dict.fromkeys(name for name in (*ORIGIN_FIELDS, *TIME_FIELDS) if name in rows[0])
    if "cx" in rows[0] or "score" in rows[0]:
        like["boxes" if "cx" in rows[0] else "top"] = [{"label": ""} if row.get("label") else {} for row in rows]
    elif rows[1:]:
        like["rows"] = [{}]
    return from_rows(rows, like)


def _text(cell: str) -> str:
    return cell.removeprefix("'")


def _value(cell: str, like: Any) -> Any:
    if isinstance(like, str):
        return _text(cell)
    try:
        return json.loads(cell.lower() if isinstance(like, bool) else cell) if cell else None
    except (ValueError, RecursionError):
        return _text(cell)
