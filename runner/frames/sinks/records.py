"""Writes records as JSON Lines or CSV."""

import csv
import io
import itertools
import json
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from runner.errors import escaped, shown
from runner.frames.frames import Frames, FramesOrRecord
from runner.frames.sinks.writer import Unwritable, Writer
from runner.frames.spec import FrameSpec
from runner.storage.state import StaleCheckpoint, State
from runner.storage.template import partial_path

# A spreadsheet runs a cell that begins with one of these, unless an apostrophe comes first.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


class RecordWriter(Writer):
    @classmethod
    def check(cls, spec: FrameSpec | None, extension: str) -> None:
        if spec is not None:
            raise Unwritable(f"holds records, not {spec}; write .npy, or end with a python stage that returns a dict")

    def _fields(self, item: FramesOrRecord) -> dict[str, Any]:
        if isinstance(item, Frames):
            self.check(item.spec, self.extension)
        assert not isinstance(item, Frames)
        return item.with_origin()

    def _write_text(self, text: str) -> None:
        self.file.write(escaped(text).encode())


class JsonlWriter(RecordWriter):
    def write(self, item: FramesOrRecord) -> None:
        self._write_text(json.dumps(self._fields(item), ensure_ascii=False) + "\n")


class CsvWriter(RecordWriter):
    rewritten_bytes = math.inf

    def __init__(self, file: BinaryIO, extension: str) -> None:
        super().__init__(file, extension)
        self._columns: list[str] = []
        self._rows = 0

    def write(self, item: FramesOrRecord) -> None:
        rows = [{cell(name): cell(value) for name, value in row.items()} for row in rows_of(self._fields(item))]
        if new := [name for name in dict.fromkeys(name for row in rows for name in row) if name not in self._columns]:
            self._add_columns(new)
        self._write_rows([row.get(name, "") for name in self._columns] for row in rows)
        self._rows += len(rows)

    def state(self) -> State:
        return {"rows": self._rows}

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
        self._columns += new
        if not self._rows:
            self._write_rows([self._columns])
            return
        if not self.file.readable():
            raise Unwritable(f"has no column for '{new[0]}', and a pipe cannot be given one; write jsonl")
        # The rows go to a second file that then replaces the first, so that a kill leaves one of them complete.
        with open(partial_path(self.file.name), "w+", encoding="utf-8", newline="") as wider:
            earlier = (row + [""] * len(new) for row in itertools.islice(self._stored_rows(), 1, None))
            csv.writer(wider).writerows(itertools.chain([self._columns], earlier))
            wider.flush()
            os.fsync(wider.fileno())
            os.replace(wider.name, self.file.name)
            os.dup2(wider.fileno(), self.file.fileno(), inheritable=False)
        self.file.seek(0, os.SEEK_END)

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
