"""Collections that may have an entry for each input file, and so keep one page in memory and the rest on disk."""

import itertools
import pickle
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, TypeVar, overload

from runner.errors import RunnerError

PAGE = 1024
_CACHE_KIB = 512
_Item = TypeVar("_Item")


class _SpillDatabase:
    """A temporary SQLite file, deleted with the last collection that uses it. All share one, to use one descriptor."""

    _alive: ClassVar["weakref.WeakSet[_SpillDatabase]"] = weakref.WeakSet()

    def __init__(self) -> None:
        import sqlite3  # Most runs never spill, and start sooner without it.

        self._error, self._lock, self.owner_numbers = sqlite3.Error, threading.Lock(), itertools.count()
        self._connection = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._connection.close).atexit = False
        self._connection.executescript(
            f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -{_CACHE_KIB};"
            "CREATE TABLE pages (owner, key, value, PRIMARY KEY (owner, key));"
            "CREATE TABLE entries (owner, key, value, PRIMARY KEY (owner, key)) WITHOUT ROWID"
        )
        self._alive.add(self)

    @classmethod
    def shared(cls) -> "_SpillDatabase":
        return next(iter(cls._alive), None) or cls()

    def run(self, statement: str, *values: object) -> list[Any]:
        with self._locked():
            return self._connection.execute(statement, values).fetchall()

    def run_many(self, statement: str, rows: Iterable[tuple[object, ...]]) -> None:
        with self._locked():
            self._connection.executemany(statement, rows)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except self._error as error:
            self._alive.discard(self)
            raise RunnerError(
                f"cannot keep the list of files in the temporary folder: {error}; TMPDIR names another"
            ) from None


class _SpillCollection:
    """The base of the collections. It opens the database the first time that a page is full."""

    _database: _SpillDatabase | None = None
    _owner = 0  # The number that marks its rows in the shared database.

    def _disk(self) -> _SpillDatabase:
        if self._database is None:
            self._database = _SpillDatabase.shared()
            self._owner = next(self._database.owner_numbers)
        return self._database


class SpillList(_SpillCollection, Sequence[_Item]):
    """An append-only list that spills to disk. One thread may read it while another appends.

    Prefer iteration to indexing, which loads a whole page for each item.
    """

    def __init__(self, items: Iterable[_Item] = ()) -> None:
        self._last_page: tuple[int, list[_Item]] = 0, []  # One tuple, so that the number and the page change at once.
        self.extend(items)

    def append(self, item: _Item) -> None:
        number, page = self._last_page
        page.append(item)
        if len(page) == PAGE:
            self._disk().run("INSERT INTO pages VALUES (?, ?, ?)", self._owner, number, pickle.dumps(page))
            self._last_page = number + 1, []

    def extend(self, items: Iterable[_Item]) -> None:
        for item in items:
            self.append(item)

    def __len__(self) -> int:
        number, page = self._last_page
        return number * PAGE + len(page)

    def __iter__(self) -> Iterator[_Item]:
        return self.between(0, len(self))

    @overload
    def __getitem__(self, at: int) -> _Item: ...
    @overload
    def __getitem__(self, at: slice) -> Sequence[_Item]: ...
    def __getitem__(self, at: int | slice) -> _Item | Sequence[_Item]:
        return _SpillSlice(self, range(len(self)))[at]

    def between(self, start: int, stop: int) -> Iterator[_Item]:
        for first in range(start - start % PAGE, stop, PAGE):
            number, page = self._last_page
            if first != number * PAGE:
                query = "SELECT value FROM pages WHERE owner = ? AND key = ?"
                page = pickle.loads(self._disk().run(query, self._owner, first // PAGE)[0][0])
            yield from page[max(start - first, 0) : stop - first]


class _SpillSlice(Sequence[_Item]):
    """A slice of a SpillList that copies nothing."""

    def __init__(self, whole: SpillList[_Item], indices: range) -> None:
        assert indices.step == 1
        self._whole, self._indices = whole, indices

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[_Item]:
        return self._whole.between(self._indices.start, self._indices.stop)

    def __getitem__(self, at: Any) -> Any:
        found = self._indices[at]
        return (
            _SpillSlice(self._whole, found) if isinstance(found, range) else next(self._whole.between(found, found + 1))
        )


class SpillMap(_SpillCollection):
    """A map from strings to strings that spills to disk, and iterates in the order of its keys."""

    def __init__(self, items: Iterable[tuple[str, str]] = ()) -> None:
        self._newest: dict[str, str] = {}
        for key, value in items:
            self[key] = value

    def __setitem__(self, key: str, value: str) -> None:
        self._newest[key] = value
        if len(self._newest) == PAGE:
            self._spill()

    def get(self, key: str) -> str | None:
        if key in self._newest or self._database is None:
            return self._newest.get(key)
        rows = self._database.run("SELECT value FROM entries WHERE owner = ? AND key = ?", self._owner, _encoded(key))
        return _decoded(rows[0][0]) if rows else None

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self.get(key) is not None

    def __bool__(self) -> bool:
        return bool(self._newest or self._database)

    def __iter__(self) -> Iterator[str]:
        return (key for key, _ in self.items())

    def items(self) -> Iterator[tuple[str, str]]:
        if self._database is None:
            yield from sorted(self._newest.items())
            return
        self._spill()
        query, least = "SELECT key, value FROM entries WHERE owner = ? AND key >= ? ORDER BY key LIMIT ?", b""
        while rows := self._database.run(query, self._owner, least, PAGE):
            yield from ((_decoded(key), _decoded(value)) for key, value in rows)
            least = rows[-1][0] + b"\0"

    def _spill(self) -> None:
        rows = ((self._owner, _encoded(key), _encoded(value)) for key, value in sorted(self._newest.items()))
        self._disk().run_many("REPLACE INTO entries VALUES (?, ?, ?)", rows)
        self._newest = {}


class SpillSet(SpillMap):
    """A set of strings that spills to disk, and iterates in sorted order."""

    def __init__(self, keys: Iterable[str] = ()) -> None:
        super().__init__((key, "") for key in keys)

    def add(self, key: str) -> None:
        self[key] = ""


def sorted_distinct(texts: Iterable[str]) -> SpillList[str]:
    return SpillList(SpillSet(texts))


def count_distinct(texts: Iterable[str]) -> int:
    return sum(1 for _ in SpillSet(texts))


def _encoded(text: str) -> bytes:
    """Returns bytes that sort as the text does, and keep the surrogates that stand for a file name's invalid bytes."""
    return text.encode(errors="surrogatepass")


def _decoded(content: bytes) -> str:
    return content.decode(errors="surrogatepass")
