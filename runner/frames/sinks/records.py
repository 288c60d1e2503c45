"""Writes records as JSON Lines, JSON or CSV."""

import codecs
import csv
import io
import itertools
import json
import math
import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from runner import limits
from runner.errors import escaped, shown
from runner.frames.frames import TIME_FIELDS, FramesOrRecord, Record
from runner.frames.sinks.options import WriteOptions
from runner.frames.sinks.writer import Unwritable, Writer
from runner.frames.spec import FrameSpec, ImageSpec, NamedSpec
from runner.storage.output_file import replacing
from runner.storage.state import StaleCheckpoint, State

# A spreadsheet runs a cell that begins with one of these, unless an apostrophe comes first.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def records_of(item: FramesOrRecord) -> Iterator[Record]:
    """Yields the record itself, or for tensors a record each, whose field `value` has the elements in nested lists."""
    if isinstance(item, Record):
        yield item
    else:
        yield from (Record(item.origin.part(at), {"value": item.array(at).tolist()}) for at in range(len(item.data)))


def with_escapes(value: Any) -> Any:
    """Returns the value with all its text as a file in UTF-8 holds it."""
    if isinstance(value, dict):
        return {escaped(name): with_escapes(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(with_escapes, value))
    return escaped(value) if isinstance(value, str) else value


def with_nulls(value: Any) -> Any:
    """Returns the value with null for each NaN and infinity, which strict JSON does not have."""
    if isinstance(value, dict):
        return {name: with_nulls(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(with_nulls, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


class RecordWriter(Writer):
    holds_tensors = True
    _has_times = True  # A file that version 0.1 began goes on without `time` and `source_frame`.

    @classmethod
    def check(cls, spec: FrameSpec | None, options: WriteOptions) -> None:
        if spec and (isinstance(spec, ImageSpec | NamedSpec) or not cls.holds_tensors):
            raise Unwritable(f"holds records, not {spec}; write .npy, or end with a python stage that returns a dict")
        if spec and spec.count > limits.RECORD_ELEMENTS:
            raise Unwritable(f"holds tensors of up to {limits.RECORD_ELEMENTS} elements, not a {spec}; write .npy")

    def write(self, item: FramesOrRecord) -> None:
        if not isinstance(item, Record):
            self.check(item.spec, self.options)
        for record in records_of(item):
            fields = record.with_origin()
            for name in () if self._has_times else record.time_fields():
                del fields[name]
            self.write_fields(fields)

    @abstractmethod
    def write_fields(self, fields: dict[str, Any]) -> None: ...

    def state(self) -> State:
        return {"has_times": self._has_times}

    def resume(self, state: State, length: int) -> None:
        super().resume(state, length)
        self._has_times = state.get("has_times", False)

    def _write_text(self, text: str) -> None:
        self.file.write(escaped(text).encode())


class JsonlWriter(RecordWriter):
    _encoder = json.JSONEncoder(ensure_ascii=False, check_circular=False)  # `json.dumps` makes one for each record.

    def write_fields(self, fields: dict[str, Any]) -> None:
        self._write_text(self._encoder.encode(fields) + "\n")


class JsonWriter(RecordWriter):
    """Writes one array, with a line for each record."""

    _is_begun = False

    def write_fields(self, fields: dict[str, Any]) -> None:
        try:
            text = json.dumps(fields, ensure_ascii=False, allow_nan=False)
        except ValueError:
            text = json.dumps(with_nulls(fields), ensure_ascii=False)
        self._write_text((",\n" if self._is_begun else "[\n") + text)
        self._is_begun = True

    def finish(self) -> None:
        self._write_text("\n]\n" if self._is_begun else "[]\n")

    def resume(self, state: State, length: int) -> None:
        super().resume(state, length)
        self._is_begun = length > 0


class CsvWriter(RecordWriter):
    rewritten_bytes = math.inf
    holds_tensors = False

    def __init__(self, file: BinaryIO, options: WriteOptions) -> None:
        super().__init__(file, options)
        self._columns: list[str] = []
        self._rows = 0

    def write_fields(self, fields: dict[str, Any]) -> None:
        rows = [{cell(name): cell(value) for name, value in row.items()} for row in rows_of(fields)]
        if new := [name for name in dict.fromkeys(name for row in rows for name in row) if name not in self._columns]:
            self._add_columns(new)
        self._write_rows([row.get(name, "") for name in self._columns] for row in rows)
        self._rows += len(rows)

    def state(self) -> State:
        return super().state() | {"rows": self._rows}

    def resume(self, state: State, length: int) -> None:
        """Truncates the file by its number of rows, not by `length`, since columns may have been added since."""
        rows = self._stored_rows()
        with suppress(ValueError, csv.Error):
            self._columns = next(rows, [])
            self._rows = sum(1 for _ in itertools.islice(rows, state["rows"]))
        if self._rows != state["rows"]:
            raise StaleCheckpoint(f"{shown(os.path.normpath(self.file.name))} has changed")
        super().resume(state, self.file.tell())

    def _stored_rows(self) -> Iterator[list[str]]:
        self.file.seek(0)
        return rows_of_any_length(csv.reader(line.decode() for line in iter(self.file.readline, b"")))

    def _add_columns(self, new: list[str]) -> None:
        """Adds columns, and rewrites the earlier rows to match. Records need not all have the same fields."""
        earlier_columns, self._columns = self._columns, self._columns + new
        if self._has_times:
            self._columns.sort(key=TIME_FIELDS.__contains__)
        if not self._rows:
            self._write_rows([self._columns])
            return
        if not self.file.readable():
            raise Unwritable(f"has no column for '{new[0]}', and a pipe cannot be given one; write jsonl")
        with replacing(self.file) as successor:
            wider = csv.DictWriter(codecs.getwriter("utf-8")(successor), self._columns)
            wider.writeheader()
            rows = itertools.islice(self._stored_rows(), 1, None)
            wider.writerows(dict(zip(earlier_columns, row, strict=False)) for row in rows)

    def _write_rows(self, rows: Iterable[list[str]]) -> None:
        text = io.StringIO()
        csv.writer(text).writerows(rows)
        self._write_text(text.getvalue())


def rows_of_any_length(reader: Iterator[list[str]]) -> Iterator[list[str]]:
    """Yields the rows without csv's limit on a cell's length. That limit is global, so it is restored after each."""
    while True:
        limit = csv.field_size_limit(2**31 - 1)
        try:
            row = next(reader, None)
        finally:
            csv.field_size_limit(limit)
        if row is None:
            return
        yield row


def listed_field(fields: dict[str, Any]) -> str | None:
    """Returns the name of the field whose items, such as labels or boxes, each get a CSV row."""
    lists = {name: value for name, value in fields.items() if isinstance(value, list)}
    of_dicts = (name for name, items in lists.items() if items and all(isinstance(item, dict) for item in items))
    return next(of_dicts, None) or next((name for name in ("top", "boxes") if lists.get(name) == []), None)


def rows_of(fields: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns a record's CSV rows. A record with an empty list still gets one, so that its frame is in the file."""
    listed = listed_field(fields)
    shared = {name: value for name, value in fields.items() if name != listed}
    items = (fields[listed] if listed else None) or [{}]
    return [shared | {f"{listed}.{name}" if name in shared else name: v for name, v in item.items()} for item in items]


def cell(value: Any) -> str:
    if isinstance(value, str):
        return escaped(f"'{value}" if value.startswith(_FORMULA_STARTS) else value)
    return "" if value is None else json.dumps(value, ensure_ascii=False)
