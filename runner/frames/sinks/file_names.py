"""The names of the files that one output path has been given so far."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from runner.frames.frames import Origin, stem_of
from runner.storage.spill import SpillSet
from runner.storage.state import AppendLog, State
from runner.storage.template import Template


class _Written(NamedTuple):
    """Consecutive frames of one input file, or one box of one frame."""

    source: str
    first: int
    end: int
    box: int = 0


class FileNames:
    """Derives the names from ranges of frame numbers, which takes less memory than a list. OutputFiles keeps one."""

    def __init__(self, template: Template, written: Iterable[Iterable[Any]] = ()) -> None:
        self._template = template
        self._completed = AppendLog[_Written]()
        self._last: _Written | None = None
        self._taken = SpillSet()  # Without a frame's number in the path, two frames can ask for the same name.
        for each in itertools.islice(written, 1 if template.is_single else None):
            self._begin(_Written(*each))

    @classmethod
    def resumed(cls, template: Template, state: State) -> "FileNames":
        names = cls(template, itertools.chain(state["completed"], state["last"]))
        names._completed.resume()
        return names

    def state(self) -> State:
        return {"completed": self._completed.new_items(), "last": [self._last] if self._last else []}

    @property
    def last_source(self) -> str | None:
        return self._last and self._last.source

    def name_for(self, origin: Origin) -> str:
        return self._template.render(origin.stem, origin.first, origin.box)

    def is_taken(self, name: str) -> bool:
        return not self._template.by_number and name in self._taken

    def add(self, origin: Origin) -> None:
        template, last, end = self._template, self._last, origin.first + origin.count
        if last and not template.is_numbered and (template.is_single or last.source == origin.source):
            return
        if last and not template.by_box and (last.source, last.end) == (origin.source, origin.first):
            self._last = last._replace(end=end)
        else:
            self._begin(_Written(origin.source, origin.first, end, origin.box))

    def __iter__(self) -> Iterator[tuple[str, str | None]]:
        """Yields the name of each file, with its input file, or with None if it may hold frames of several."""
        template = self._template
        named = (
            (template.render(stem_of(source), number, box), None if template.is_single else source)
            for source, first, end, box in itertools.chain(self._completed, [self._last] if self._last else [])
            for number in range(first, end if template.by_number else first + 1)
        )
        return (next(alike) for _, alike in itertools.groupby(named, lambda each: each[0]))

    def _begin(self, written: _Written) -> None:
        if self._last:
            self._completed.append(self._last)
        self._last = written
        if not self._template.by_number:
            self._taken.add(self._template.render(stem_of(written.source), box=written.box))
