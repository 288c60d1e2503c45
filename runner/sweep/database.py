"""Stores sweeps in SQLite. Every change is committed as it is made."""

import json
import math
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from runner.errors import JobError, Place, RunnerError, choose_from, escaped, os_problem, shown
from runner.report.sample import Sample
from runner.result import METRICS, restored
from runner.sweep.records import Point, PointAccuracy, Sweep

VERSION = 2
_APPLICATION_ID = int.from_bytes(b"rnnr")
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS sweeps (
    id INTEGER PRIMARY KEY, label TEXT NOT NULL, started TEXT NOT NULL, finished TEXT,
    host TEXT NOT NULL, git_commit TEXT, versions TEXT NOT NULL, work TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS points (
    id INTEGER PRIMARY KEY, sweep INTEGER NOT NULL REFERENCES sweeps,
    job TEXT NOT NULL, executor TEXT NOT NULL, vars TEXT NOT NULL, flags TEXT NOT NULL, input TEXT NOT NULL,
    devices TEXT NOT NULL, device_model TEXT NOT NULL, driver TEXT NOT NULL,
    repeats INTEGER NOT NULL, failure TEXT, message TEXT NOT NULL, golden TEXT, accuracy TEXT
);
CREATE TABLE IF NOT EXISTS samples (
    id INTEGER PRIMARY KEY, point INTEGER NOT NULL REFERENCES points, host TEXT NOT NULL,
    fps REAL NOT NULL, frames INTEGER NOT NULL, seconds REAL NOT NULL, batch INTEGER NOT NULL, depth INTEGER NOT NULL,
    latency_p50 REAL NOT NULL, latency_p99 REAL NOT NULL, peak_memory INTEGER NOT NULL, device_memory INTEGER NOT NULL,
    steps TEXT NOT NULL, launches TEXT NOT NULL, "limit" TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS points_by_sweep ON points (sweep);
CREATE INDEX IF NOT EXISTS samples_by_point ON samples (point);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {VERSION};
COMMIT;
"""
_JSON_COLUMNS = ("versions", "vars", "steps", "launches", "accuracy")
_NOT_COLUMNS = ("id", "points", "samples")
_TABLES = {Sweep: "sweeps", Point: "points", Sample: "samples"}
_LAUNCH_TYPES: dict[str, Any] = {"label": str, "kernel": str, "seconds": int | float, "flops": int | float}
_PLACE = Place("--db")
_Record = TypeVar("_Record", Sweep, Point, Sample)


class Database:
    def __init__(self, path: str, create: bool) -> None:
        self._name = shown(path)
        if not create and not os.path.exists(path):
            raise JobError(f"{self._name} does not exist; 'runner sweep' makes it", _PLACE)
        if os.path.exists(path) and not os.path.isfile(path):
            raise JobError(f"{self._name} is {'a folder' if os.path.isdir(path) else 'not a file'}", _PLACE)
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(os.path.abspath(path), timeout=60)
            self._connection.row_factory = sqlite3.Row
            if create and not self._scalar("SELECT count(*) FROM sqlite_master"):
                self._connection.executescript(_SCHEMA)
            application, version = self._scalar("PRAGMA application_id"), self._scalar("PRAGMA user_version")
        except UnicodeDecodeError:  # SQLite's message quotes the damaged bytes.
            raise self._damaged("its schema is malformed") from None
        except (sqlite3.Error, OSError) as error:
            reason = os_problem(error) if isinstance(error, OSError) else f"{self._name}: {error}"
            raise JobError(f"cannot open {reason}", _PLACE) from None
        if application != _APPLICATION_ID:
            raise JobError(f"{self._name} is not a database of sweeps", _PLACE)
        if version > VERSION:
            raise JobError(f"{self._name} is of version {version}, and this runner reads up to {VERSION}", _PLACE)
        self._require_undamaged(version)

    def close(self) -> None:
        self._connection.close()

    def add(self, sweep: Sweep) -> None:
        self._upgrade()
        with self._transaction():
            sweep.id = self._insert(sweep, {})
            for point in sweep.points:
                point.id = self._insert(point, {"sweep": sweep.id})

    def record(self, points: list[Point], samples: Mapping[Point, Sample]) -> None:
        """Updates what the checks of `points` found, and adds `samples`, in one transaction."""
        self._upgrade()
        update = "UPDATE points SET failure = ?, message = ?, golden = ?, accuracy = ? WHERE id = ?"
        with self._transaction():
            for point in points:
                state = point.failure, _storable(point.message), point.golden, _as_json(point.accuracy), point.id
                self._connection.execute(update, state)
            for point, sample in samples.items():
                self._insert(sample, {"point": point.id})

    def finish(self, sweep: Sweep) -> None:
        with self._transaction():
            self._connection.execute("UPDATE sweeps SET finished = ? WHERE id = ?", (sweep.finished, sweep.id))

    def sweeps(self) -> list[Sweep]:
        """Returns all stored sweeps, oldest first, without their points."""
        with self._transaction():
            rows = self._connection.execute("SELECT * FROM sweeps ORDER BY id")
            return [self._from_row(Sweep, row, points=[]) for row in rows]

    def with_points(self, sweep: Sweep) -> Sweep:
        """Loads a sweep's points and their samples into it, and returns it."""
        with self._transaction():
            rows = self._connection.execute("SELECT * FROM points WHERE sweep = ? ORDER BY id", (sweep.id,))
            points = {row["id"]: self._from_row(Point, row) for row in rows}
            query = "SELECT samples.* FROM samples JOIN points ON point = points.id WHERE sweep = ? ORDER BY samples.id"
            for row in self._connection.execute(query, (sweep.id,)):
                points[row["point"]].samples.append(self._from_row(Sample, row))
        if not points:
            raise self._damaged(f"sweep {sweep.id} has no points")
        sweep.points = list(points.values())
        return sweep

    def labelled(self, label: str, flag: str) -> Sweep:
        """Returns the latest complete sweep with this label. Raises JobError, naming `flag`, if there is none."""
        sweeps = self.sweeps()
        complete = {sweep.label: sweep for sweep in sweeps if sweep.finished}
        if label not in complete:
            is_begun = any(sweep.label == label for sweep in sweeps)
            advice = "'runner sweep --resume' completes it" if is_begun else choose_from(label, list(complete)[-20:])
            raise JobError(f"{self._name} has no complete sweep labelled '{label}'; {advice}", Place(flag))
        return self.with_points(complete[label])

    def history(self, sweep: Sweep, max_labels: int) -> list[Sweep]:
        """Returns the sweeps to plot over time, oldest first and ending with `sweep`.

        Each other label gives its latest complete sweep that is older than `sweep` and shares a job with it.
        """
        query = (
            "SELECT DISTINCT sweep FROM points WHERE sweep < ?1 AND job IN (SELECT job FROM points WHERE sweep = ?1)"
        )
        with self._transaction():
            related = {row[0] for row in self._connection.execute(query, (sweep.id,))}
        latest = {
            each.label: each
            for each in self.sweeps()
            if each.finished and each.id in related and each.label != sweep.label
        }
        return [*map(self.with_points, sorted(latest.values(), key=lambda each: each.id)[-max_labels:]), sweep]

    def _upgrade(self) -> None:
        """Brings a database of version 1 to this version. Only writing needs that, so reading changes no file."""
        with self._transaction():
            self._connection.execute("BEGIN IMMEDIATE")
            if self._scalar("PRAGMA user_version") < VERSION:
                self._connection.execute("ALTER TABLE points ADD COLUMN accuracy TEXT")
                self._connection.execute(f"PRAGMA user_version = {VERSION}")

    def _require_undamaged(self, version: int) -> None:
        """Checks the pages and the columns, so that damage is found before anything is measured or written."""
        with self._transaction():
            if (finding := self._scalar("PRAGMA integrity_check(1)")) != "ok":
                raise self._damaged(finding.splitlines()[-1])
            for kind, table in _TABLES.items():
                stored = {row["name"] for row in self._connection.execute(f"PRAGMA table_info({table})")}
                stored |= {"accuracy"} if version < VERSION else set()
                if missing := {"id", *(each.name for each in fields(kind) if each.name not in _NOT_COLUMNS)} - stored:
                    raise self._damaged(f"table '{table}' has no column '{min(missing)}'")

    def _from_row(self, kind: type[_Record], row: sqlite3.Row, **others: Any) -> _Record:
        def invalid(column: object) -> JobError:
            return self._damaged(f"row {row['id']} of table '{_TABLES[kind]}' has an invalid '{column}'")

        values = dict(row) | others
        for column in (name for name in _JSON_COLUMNS if values.get(name) is not None):
            try:
                values[column] = json.loads(values[column])
            except (ValueError, TypeError, RecursionError):
                raise invalid(column) from None
        try:
            record = restored(kind, values)
        except ValidationError as error:
            raise invalid(error.errors()[0]["loc"][0]) from None
        if isinstance(record, Sample) and (impossible := next(_impossible_columns(record), None)):
            raise invalid(impossible)
        if isinstance(record, Point) and record.accuracy and not _is_possible(record.accuracy):
            raise invalid("accuracy")
        return record

    def _damaged(self, problem: str) -> JobError:
        return JobError(f"{self._name} is damaged: {problem}; restore or repair it, or name a new file", _PLACE)

    def _scalar(self, query: str) -> Any:
        return self._connection.execute(query).fetchone()[0]

    def _insert(self, record: Sweep | Point | Sample, foreign_keys: dict[str, int]) -> int:
        row = {
            each.name: getattr(record, each.name) for each in fields(record) if each.name not in _NOT_COLUMNS
        } | foreign_keys
        values = [_as_json(value) if name in _JSON_COLUMNS else _storable(value) for name, value in row.items()]
        columns = ", ".join(f'"{name}"' for name in row)
        cursor = self._connection.execute(
            f"INSERT INTO {_TABLES[type(record)]} ({columns}) VALUES ({', '.join('?' * len(row))})", values
        )
        return cursor.lastrowid or 0

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            with self._connection:
                yield
        except UnicodeDecodeError:
            raise self._damaged("it has text that is not UTF-8") from None
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorname", "").startswith("SQLITE_CORRUPT"):
                raise self._damaged(str(error)) from None
            raise RunnerError(f"{self._name}: {error}", _PLACE) from None


def _as_json(value: Any) -> str | None:
    return None if value is None else json.dumps(value, default=asdict)


def _storable(value: Any) -> Any:
    """Escapes text that SQLite cannot store, since a file's name need not be UTF-8."""
    return escaped(value) if isinstance(value, str) else value


def _is_possible(accuracy: PointAccuracy) -> bool:
    return all(
        name in METRICS and 0 <= value <= 1 for name, value in [*accuracy.scores.items(), *accuracy.bounds.items()]
    )


def _impossible_columns(sample: Sample) -> Iterator[str]:
    """Yields the columns whose values have the right type but cannot have been measured."""
    if not 0 < sample.fps < math.inf:
        yield "fps"
    for name in ("seconds", "latency_p50", "latency_p99"):
        if not 0 <= getattr(sample, name) < math.inf:
            yield name
    if not all(map(math.isfinite, sample.steps.values())):
        yield "steps"
    if not all(isinstance(each.get(name), kind) for each in sample.launches for name, kind in _LAUNCH_TYPES.items()):
        yield "launches"
