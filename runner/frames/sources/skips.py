"""The list of unreadable files that `on_bad_input: skip` has left out."""

from collections.abc import Iterable

from runner.errors import InputError, Place, counted
from runner.frames.sources.listing import InputFile
from runner.storage.state import AppendLog

_NOTE = "skipped: "


class Skips:
    def __init__(self, place: Place, notes: list[str] | None) -> None:
        """`notes` is None for a range of an input. The process that sees the whole input then counts and reports."""
        self.log = AppendLog[tuple[str, str, str]]()  # The path, the source and the problem of each.
        self.sources: list[str] = []
        self._place, self._notes = place, notes
        self._paths: set[str] = set()
        self._last_problem = ""

    def __contains__(self, file: InputFile) -> bool:
        return file.path in self._paths

    def add(self, file: InputFile, problem: str, files: int) -> None:
        """Records a skipped file. Raises InputError once more than half of the input's `files` are skipped."""
        if file.path not in self._paths:
            self._paths.add(file.path)
            self.log.append((*file, problem))
            self._last_problem = problem
            if self._notes is not None:
                self.sources.append(file.source)
                self._notes.append(_NOTE + problem)
        self.require_few(files)

    def sort(self, files: Iterable[InputFile]) -> None:
        """Sorts the list into the order of `files`. The order of discovery varies if a run is split or resumed."""
        if self._notes is None or len(self.sources) < 2:
            return
        problems = {path: problem for path, _, problem in self.log}
        ordered = list(dict.fromkeys(file for file in files if file in self))
        self.sources[:] = [file.source for file in ordered]
        others = [note for note in self._notes if not note.startswith(_NOTE)]
        self._notes[:] = others + [_NOTE + problems[file.path] for file in ordered]

    def require_few(self, files: int, has_frames: bool = True) -> None:
        if self.sources and (not has_frames or len(self.sources) > files / 2):
            message = f"most of the input is unreadable: {len(self.sources)} of {counted(files, 'file')} so far"
            raise InputError(f"{message}, such as {self._last_problem}", self._place)
