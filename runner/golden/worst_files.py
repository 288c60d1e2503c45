"""Chooses the few wrong frames that a result lists."""

import heapq
from dataclasses import astuple
from typing import Any, NamedTuple

from runner import limits
from runner.result import WrongFile


class _Entry(NamedTuple):
    severity: float
    order: int  # Of two equally wrong frames, the earlier ranks higher.
    file: WrongFile
    detail: Any


class WorstFiles:
    """Counts the wrong frames and keeps the worst few, in constant memory."""

    def __init__(self, one_per_file: bool) -> None:
        self.count = 0
        self._one_per_file = one_per_file
        self._kept: dict[object, _Entry] = {}

    def add(self, file: WrongFile, severity: float, detail: Any = None, count: int = 1) -> None:
        """`detail` is any JSON value, which `listed` gives back."""
        self.count += count
        self._keep(_Entry(severity, -self.count, file, detail))
        if len(self._kept) > 2 * limits.WRONG_FILES:
            self._kept = {self._key(each.file): each for each in self._worst()}

    def listed(self) -> list[tuple[WrongFile, Any]]:
        """Returns the worst frames with their details, worst first."""
        return [(each.file, each.detail) for each in self._worst()]

    def state(self) -> list[Any]:
        return [self.count, [(*each[:2], astuple(each.file), each.detail) for each in self._worst()]]

    def resume(self, state: list[Any]) -> None:
        self.count, entries = state
        for severity, order, file, detail in entries:
            self._keep(_Entry(severity, order, WrongFile(*file), detail))

    def _key(self, file: WrongFile) -> object:
        return file.source if self._one_per_file else file.frame

    def _keep(self, entry: _Entry) -> None:
        key = self._key(entry.file)
        self._kept[key] = max(self._kept.get(key, entry), entry, key=lambda each: each[:2])

    def _worst(self) -> list[_Entry]:
        return heapq.nlargest(limits.WRONG_FILES, self._kept.values(), key=lambda each: each[:2])
