"""Checks against goldens that hold records, as JSON Lines, JSON, CSV or Parquet."""

import csv
import itertools
import json
import math
import sys
from collections import defaultdict, deque
from collections.abc import Generator, Iterable, Iterator
from typing import Any, TextIO

from runner.errors import counted, escaped
from runner.frames.frames import TIME_FIELDS, FramesOrRecord, Origin, Record
from runner.frames.sinks.parquet import AS_JSON, MISSING_PYARROW
from runner.frames.sinks.records import listed_field, records_of, rows_of_any_length, with_escapes, with_nulls
from runner.frames.spec import ImageSpec, TensorSpec
from runner.golden.check import Check, NoGolden
from runner.golden.compare import Comparison
from runner.golden.keys import GoldenKeys
from runner.golden.record_compare import compare_records
from runner.golden.tally import Tally
from runner.result import Mismatch, WrongFile
from runner.storage.state import State

_ORIGIN = ("frame", "source", "width", "height")


class _StoredRecord(Record):
    """A record from a file. It has only the time that the file gives it, which another file may lack."""

    def with_origin(self) -> dict[str, Any]:
        fields = super().with_origin()
        return {name: value for name, value in fields.items() if name in self.fields or name in _ORIGIN}

    def time_fields(self) -> dict[str, Any]:
        return {name: self.fields.get(name) for name in TIME_FIELDS}


class RecordCheck(Check):
    """Compares records, paired by input file and within one file in order.

    Only the golden's records that are read before their turn are kept in memory.
    """

    def __init__(self, keys: GoldenKeys, tally: Tally) -> None:
        super().__init__(keys, tally)
        self._length = sum(1 for _ in self._read())
        if not self._length:
            raise self.broken("has no records", NoGolden)
        self._unread = self._read()
        self._read_ahead: dict[str, deque[Any]] = defaultdict(deque)

    def compare(self, item: FramesOrRecord) -> None:
        if not isinstance(item, Record) and (isinstance(item.spec, ImageSpec) or self.keys.kind == "csv"):
            raise self.broken(f"holds records, and the pipeline makes frames of {item.spec}")
        for record in records_of(item):
            self._compare_record(record)

    def _compare_record(self, record: Record) -> None:
        origin, actual = record.origin, record.with_origin()
        stored = self._next_for(origin.source)
        if stored is None:
            mismatch = Mismatch(origin.first, origin.source, f"{self.name} has no record for it")
            self._add(origin, Comparison(mismatch, is_tolerable=False))
            return
        expected = stored
        if self.keys.kind == "csv":
            actual = with_escapes(actual)
            expected = with_escapes(_from_rows(stored, actual))
        elif self.keys.kind == "json":
            actual = with_nulls(actual)
        elif self.keys.kind == "parquet":
            actual = with_escapes(actual)
            expected = _from_columns(stored, actual)
        # A golden may well lack the size and the time, and frame numbers shift when files are added.
        ignored = {"frame", "source"} | ({*_ORIGIN, *record.time_fields()} - (expected.keys() & actual.keys()))
        actual, expected = ({k: v for k, v in fields.items() if k not in ignored} for fields in (actual, expected))
        found = compare_records(origin, actual, expected, self.keys)
        if "top" in actual and "top" in expected:
            self.tally.top1[0] += not found.is_misclassified
            self.tally.top1[1] += 1
        self._add(origin, found)

    def _add(self, origin: Origin, found: Comparison) -> None:
        self.tally.add(origin, found)
        if found.miss:
            severity = math.inf if found.is_misclassified else min(found.needed_atol or 0, sys.float_info.max)
            wrong = WrongFile(origin.source, origin.first, origin.source_frame, found.miss.reason)
            self.tally.wrong_records.add(wrong, severity)

    def records(self) -> Iterator[Record]:
        """Yields the file's own records, so that `runner diff` can compare it with another file."""
        for number, (source, stored) in enumerate(self._read()):
            fields = _guessed(stored) if self.keys.kind == "csv" else stored
            width, height, frame = fields.get("width"), fields.get("height"), fields.get("frame")
            spec = TensorSpec("uint8", (height, width) if type(width) is type(height) is int else (1,))
            origin = Origin(frame if isinstance(frame, int) else number, 1, source, spec)
            yield _StoredRecord(origin, {name: value for name, value in fields.items() if name not in _ORIGIN})

    def resume(self, state: State, sources: Iterable[str]) -> None:
        super().resume(state, sources)
        for source in sources:
            self._next_for(source)

    def length(self) -> int:
        return self._length

    def finish(self) -> None:
        unmatched = [source for source, left in self._read_ahead.items() for _ in left]
        unmatched += [source for source, _ in self._unread]
        if unmatched:
            self.tally.problem(
                f"{self.name} has {counted(len(unmatched), 'record')} that the output lacks, as for {unmatched[0]}"
            )

    def close(self) -> None:
        self._unread.close()

    def _next_for(self, source: str) -> Any:
        source = escaped(source)  # CSV has no other way to hold a name that is not UTF-8.
        if self._read_ahead.get(source):
            return self._read_ahead[source].popleft()
        for other, stored in self._unread:
            if other == source:
                return stored
            self._read_ahead[other].append(stored)
        return None

    def _read(self) -> Generator[tuple[str, Any], None, None]:
        if self.keys.kind == "parquet":
            yield from self._read_parquet()
            return
        with open(self.keys.path[0], encoding="utf-8-sig", newline="") as file:
            try:
                yield from {"csv": self._read_csv, "jsonl": self._read_jsonl, "json": self._read_json}[self.keys.kind](
                    file
                )
            except UnicodeDecodeError:
                raise self.broken("is not UTF-8 text; save it as UTF-8") from None
            except csv.Error as error:
                raise self.broken(f"is not valid CSV: {error}") from None

    def _read_jsonl(self, file: TextIO) -> Iterator[tuple[str, Any]]:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise self.broken(f"is not one JSON object on line {number}: {getattr(error, 'msg', error)}") from None
            yield self._with_source(record, f"on line {number}")

    def _read_json(self, file: TextIO) -> Iterator[tuple[str, Any]]:
        try:
            records = json.loads(file.read())
        except (json.JSONDecodeError, RecursionError) as error:
            raise self.broken(f"is not valid JSON: {error}") from None
        if not isinstance(records, list):
            raise self.broken("is not a JSON array of records")
        return (self._with_source(record, f"as item {number}") for number, record in enumerate(records, 1))

    def _read_parquet(self) -> Iterator[tuple[str, Any]]:
        try:
            import pyarrow.parquet as pq
        except ImportError:
            raise self.broken(MISSING_PYARROW) from None
        with open(self.keys.path[0], "rb") as file:
            try:
                table = pq.ParquetFile(file)
                as_json = [field.name for field in table.schema_arrow if field.metadata == AS_JSON]
                for number, row in enumerate((row for batch in table.iter_batches(64) for row in batch.to_pylist()), 1):
                    row |= {name: json.loads(row[name]) for name in as_json if row[name] is not None}
                    yield self._with_source(row, f"in row {number}")
            except (ValueError, NotImplementedError) as error:
                raise self.broken(f"is not valid Parquet: {error}") from None

    def _with_source(self, record: Any, where: str) -> tuple[str, Any]:
        if not isinstance(record, dict) or not isinstance(record.get("source"), str):
            raise self.broken(f"has no record with a 'source' {where}")
        return escaped(record["source"]), record

    def _read_csv(self, file: TextIO) -> Iterator[tuple[str, Any]]:
        is_spaced = ", " in file.readline()
        file.seek(0)
        reader = csv.reader(file, strict=True, skipinitialspace=is_spaced)
        rows = (row for row in rows_of_any_length(reader) if "".join(row).strip())
        columns = [_text(name.strip()) for name in next(rows, [])]
        if "source" not in columns:
            raise self.broken(
                "has no column 'source' in its first row; write it in lower case, and part columns with commas"
            )

        def named(row: list[str]) -> dict[str, str]:
            if any(row[len(columns) :]):
                raise self.broken(f"has more cells than columns on line {reader.line_num}")
            return dict(zip(columns, row, strict=False))

        for (source, _), group in itertools.groupby(
            map(named, rows), lambda row: (row.get("source", ""), row.get("frame"))
        ):
            yield _text(source), list(group)


def _from_columns(stored: Any, like: Any) -> Any:
    """Leaves out the nulls that Parquet has for the fields that a record lacks."""
    if isinstance(stored, dict) and isinstance(like, dict):
        kept = {name: each for name, each in stored.items() if each is not None or name in like}
        return {name: _from_columns(each, like.get(name)) for name, each in kept.items()}
    if isinstance(stored, list) and isinstance(like, list) and len(stored) == len(like):
        return list(map(_from_columns, stored, like))
    return stored


def _from_rows(rows: list[dict[str, str]], like: dict[str, Any]) -> dict[str, Any]:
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


def _guessed(rows: list[dict[str, str]]) -> dict[str, Any]:
    """Rebuilds a record with no other to go by. The column names say whether the rows are boxes, labels or neither."""
    like: dict[str, Any] = dict.fromkeys(name for name in (*_ORIGIN, *TIME_FIELDS) if name in rows[0])
    if "cx" in rows[0] or "score" in rows[0]:
        like["boxes" if "cx" in rows[0] else "top"] = [{"label": ""} if row.get("label") else {} for row in rows]
    elif rows[1:]:
        like["rows"] = [{}]
    return _from_rows(rows, like)


def _text(cell: str) -> str:
    return cell.removeprefix("'")


def _value(cell: str, like: Any) -> Any:
    if isinstance(like, str):
        return _text(cell)
    try:
        return json.loads(cell.lower() if isinstance(like, bool) else cell) if cell else None
    except ValueError:
        return _text(cell)
