"""Finds the paths that might name the same files as another, without comparing it with each of them."""

import bisect
import os
import re
from collections.abc import Callable
from typing import Generic, TypeVar

from runner.keys.kinds import UserPath

_Bucket = TypeVar("_Bucket")


def fixed_prefixes(path: UserPath) -> set[str]:
    """Returns the text before a path's first wildcard or placeholder, both as written and with links followed."""
    return {re.split(r"[%*?\[]", each, maxsplit=1)[0] for each in (os.fspath(path), os.path.realpath(path))}


def common_start(a: str, b: str) -> str:
    return a if b.startswith(a) else a[: next(at for at, each in enumerate(a) if b[at : at + 1] != each)]


class PathIndex(Generic[_Bucket]):
    """A collection for each prefix. Two paths can share files only if the prefix of one begins that of the other."""

    def __init__(self, new_bucket: Callable[[], _Bucket]) -> None:
        self._new_bucket = new_bucket
        self._buckets: dict[str, _Bucket] = {}
        self._sorted: list[str] = []

    def at(self, prefix: str) -> _Bucket:
        if prefix not in self._buckets:
            self._buckets[prefix] = self._new_bucket()
            bisect.insort(self._sorted, prefix)
        return self._buckets[prefix]

    def near(self, *prefixes: str) -> list[_Bucket]:
        """Returns the collections of the prefixes that begin any of these, or that begin with any of them."""
        found: set[str] = set()
        for prefix in prefixes:
            found.update(self._buckets.keys() & (prefix[:length] for length in range(len(prefix))))
            at = bisect.bisect_left(self._sorted, prefix)
            while at < len(self._sorted) and self._sorted[at].startswith(prefix):
                found.add(self._sorted[at])
                at += 1
        return [self._buckets[prefix] for prefix in sorted(found)]
