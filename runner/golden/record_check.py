"""Checks against goldens that hold records, as JSON Lines, JSON, CSV or Parquet."""

import math
import sys
from collections import defaultdict, deque
from collections.abc import Generator, Iterable, Iterator
from typing import Any

from runner.errors import counted, escaped
from runner.frames.frames import TIME_FIELDS, FramesOrRecord, Origin, Record
from runner.frames.sinks.records import records_of, with_escapes, with_nulls
from runner.frames.sources.reader import BadFile
from runner.frames.spec import ImageSpec, TensorSpec
from runner.golden import record_files
from runner.golden.check import Check, NoGolden
from runner.golden.compare import Comparison
from runner.golden.keys import GoldenKeys
from runner.golden.record_compare import compare_records
from runner.golden.record_files import ORIGIN_FIELDS
from runner.golden.tally import Tally
from runner.result import Mismatch, WrongFile
from runner.storage.state import State


class _StoredRecord(Record):
    """A record from a file. It has only the time that the file gives it, which another file may lack."""

    def with_origin(self) -> dict[str, Any]:
        fields = super().with_origin()
        return {name: value for name, value in fields.items() if name in self.fields or name in ORIGIN_FIELDS}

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
            expected = with_escapes(record_files.from_rows(stored, actual))
        elif self.keys.kind == "json":
            actual = with_nulls(actual)
        elif self.keys.kind == "parquet":
            actual = with_escapes(actual)
            expected = record_files.from_columns(stored, actual)
        # A golden may well lack the size and the time, and frame numbers shift when files are added.
        ignored = {"frame", "source"} | ({*ORIGIN_FIELDS, *record.time_fields()} - (expected.keys() & actual.keys()))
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
            fields = record_files.guessed_from_rows(stored) if self.keys.kind == "csv" else stored
            width, height, frame = fields.get("width"), fields.get("height"), fields.get("frame")
            spec = TensorSpec("uint8", (height, width) if type(width) is type(height) is int else (1,))
            origin = Origin(frame if isinstance(frame, int) else number, 1, source, spec)
            yield _StoredRecord(origin, {name: value for name, value in fields.items() if name not in ORIGIN_FIELDS})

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
        try:
            yield from record_files.read(self.keys.path[0], self.keys.kind)
        except BadFile as problem:
            raise self.broken(str(problem)) from None
