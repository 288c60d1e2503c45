"""Writes records as JSON Lines or CSV."""

import csv
import io
import json
from collections.abc import Iterable
from typing import Any, BinaryIO

from runner.frames.frames import Frames, Product
from runner.frames.sinks.writer import Unwritable, Writer
from runner.frames.spec import FrameSpec

# A spreadsheet runs a cell that begins with one of these, unless an apostrophe comes first.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


class RecordWriter(Writer):
    @classmethod
    def check(cls, spec: FrameSpec | None, extension: str) -> None:
        if spec is not None:
            raise Unwritable(f"holds records, not {spec}; write .npy, or end with a python stage that returns a dict")

    def _fields(self, product: Product) -> dict[str, Any]:
        if isinstance(product, Frames):
            self.check(product.spec, self.extension)
        assert not isinstance(product, Frames)
        return product.with_origin()

    def _write_text(self, text: str) -> None:
        self.file.write(text.encode(errors="backslashreplace"))


class JsonlWriter(RecordWriter):
    def write(self, product: Product) -> None:
        self._write_text(json.dumps(self._fields(product), ensure_ascii=False) + "\n")


class CsvWriter(RecordWriter):
    def __init__(self, file: BinaryIO, extension: str) -> None:
        super().__init__(file, extension)
        self._columns: list[str] = []

    def write(self, product: Product) -> None:
        rows = [{cell(name): cell(value) for name, value in row.items()} for row in rows_of(self._fields(product))]
        if new := [name for name in dict.fromkeys(name for row in rows for name in row) if name not in self._columns]:
            self._widen(new)
        self._write_rows([row.get(name, "") for name in self._columns] for row in rows)

    def _widen(self, new: list[str]) -> None:
        """Records need not all have the same fields, so a new one means writing the earlier rows again."""
        earlier: list[list[str]] = []
        if self._columns:
            if not self.file.readable():
                raise Unwritable(f"has no column for '{new[0]}', and a pipe cannot be given one; write jsonl")
            self.file.seek(0)
            _, *earlier = csv.reader(io.StringIO(self.file.read().decode(), newline=""))
            self.file.seek(0)
        self._columns += new
        self._write_rows([self._columns, *(row + [""] * len(new) for row in earlier)])

    def _write_rows(self, rows: Iterable[list[str]]) -> None:
        text = io.StringIO()
        csv.writer(text).writerows(rows)
        self._write_text(text.getvalue())


def listed_field(fields: dict[str, Any]) -> str | None:
    """The field whose items, such as labels or boxes, get a row each."""
    lists = {name: value for name, value in fields.items() if isinstance(value, list)}
    of_dicts = (name for name, items in lists.items() if items and all(isinstance(item, dict) for item in items))
    return next(of_dicts, None) or next((name for name in ("top", "boxes") if lists.get(name) == []), None)


def rows_of(fields: dict[str, Any]) -> list[dict[str, Any]]:
    """A frame with nothing listed still has a row, so that it does not vanish from the file."""
    listed = listed_field(fields)
    shared = {name: value for name, value in fields.items() if name != listed}
    items = (fields[listed] if listed else None) or [{}]
    return [shared | {f"{listed}.{name}" if name in shared else name: v for name, v in item.items()} for item in items]


def cell(value: Any) -> str:
    if isinstance(value, str):
        return f"'{value}" if value.startswith(_FORMULA_STARTS) else value
    return "" if value is None else json.dumps(value, ensure_ascii=False)
