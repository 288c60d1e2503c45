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
    source_frame: int = 0  # That of the first frame.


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

    @classmethod
    def of_single_file(cls, template: Template) -> "FileNames":
        """Returns the names of a path without placeholders, once its file exists, whatever frames that has."""
        return cls(template, [_Written("", 0, 1)])

    def state(self) -> State:
        return {"completed": self._completed.new_items(), "last": [self._last] if self._last else []}

    @property
    def last_source(self) -> str | None:
        return self._last and self._last.source

    def name_for(self, origin: Origin) -> str:
        return self._template.render(origin.stem, origin.first, origin.box, origin.source_frame)

    def is_taken(self, name: str) -> bool:
        return not self._template.by_number and name in self._taken

    def add(self, origin: Origin) -> None:
        template, last, end = self._template, self._last, origin.first + origin.count
        if last and not template.is_numbered and (template.is_single or last.source == origin.source):
            return
        is_next = last and (last.source, last.end) == (origin.source, origin.first) and not template.by_box
        if last and is_next and (not template.by_source_frame or _follows(last, origin)):
            self._last = last._replace(end=end)
            self._note_taken(_Written(origin.source, origin.first, end, origin.box, origin.source_frame))
        else:
            self._begin(_Written(origin.source, origin.first, end, origin.box, origin.source_frame))

    def __iter__(self) -> Iterator[tuple[str, str | None]]:
        """Yields the name of each file, with its input file, or with None if it may hold frames of several."""
        named = (
            (name, None if self._template.is_single else written[0])
            for written in itertools.chain(self._completed, [self._last] if self._last else [])
            for name in self._names_of(_Written(*written))
        )
        return (next(alike) for _, alike in itertools.groupby(named, lambda each: each[0]))

    def _begin(self, written: _Written) -> None:
        if self._last:
            self._completed.append(self._last)
        self._last = written
        self._note_taken(written)

    def _note_taken(self, written: _Written) -> None:
        for name in () if self._template.by_number else self._names_of(written):
            self._taken.add(name)

    def _names_of(self, written: _Written) -> Iterator[str]:
        source, first, end, box, source_frame = written
        for at in range(end - first if self._template.by_frame else 1):
            yield self._template.render(stem_of(source), first + at, box, source_frame + at)


def _follows(written: _Written, origin: Origin) -> bool:
    return origin.source_frame == written.source_frame + written.end - written.first
