"""Paths that stand for many files: `%stem` for each input file, `%06d` or `%06i` for each frame, `%02b` for boxes."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from runner.keys.kinds import UserPath
from runner.storage.wildcards import files_matching

# The last two numbers need their zero, since names from the web often contain %20in, %20b or %b5.
_PLACEHOLDER = re.compile(r"(%stem|%\d{0,2}d|%0\d{1,2}i|%0\db|%%)")
_LONGEST_NAME = 120


@dataclass(frozen=True)
class Template:
    path: UserPath

    def __str__(self) -> str:
        return str(self.path)

    @cached_property
    def _parts(self) -> list[str]:
        """The path split into plain text, at even indices, and the placeholders between."""
        folder = self.path.folder.replace("%", "%%")
        return _PLACEHOLDER.split(os.path.normpath(os.path.join(folder, self.path.text)))

    @cached_property
    def by_stem(self) -> bool:
        return "%stem" in self._parts[1::2]

    @cached_property
    def by_number(self) -> bool:
        return any(part.endswith("d") for part in self._parts[1::2])

    @cached_property
    def by_source_frame(self) -> bool:
        return any(part.endswith("i") for part in self._parts[1::2])

    @cached_property
    def by_frame(self) -> bool:
        """Whether each frame has files of its own, by its number in the whole input or in its own file."""
        return self.by_number or self.by_source_frame

    @cached_property
    def by_box(self) -> bool:
        return any(part.endswith("b") for part in self._parts[1::2])

    @property
    def is_numbered(self) -> bool:
        """Whether each of its files holds one frame or one box."""
        return self.by_frame or self.by_box

    @property
    def is_single(self) -> bool:
        return not self.by_stem and not self.is_numbered

    @property
    def fixed_folder(self) -> str:
        """The deepest folder that contains all of the template's files."""
        return os.path.dirname("".join(self._parts[: self._fixed_parts]).replace("%%", "%"))

    @property
    def _fixed_parts(self) -> int:
        return next((at for at, part in enumerate(self._parts) if at % 2 and part != "%%"), len(self._parts))

    def render(self, stem: str = "", number: int = 0, box: int = 0, source_frame: int = 0) -> str:
        if self.path.is_standard_stream:
            return "-"
        parts, numbers = self._parts.copy(), {"d": number, "b": box, "i": source_frame}
        for at in range(1, len(parts), 2):
            if parts[at][-1] in numbers:  # As in FFmpeg, %6d pads with zeros too.
                parts[at] = str(numbers[parts[at][-1]]).zfill(int(parts[at][1:-1] or 0))
            else:
                parts[at] = stem if parts[at] == "%stem" else "%"
        return "".join(parts)

    def with_stem(self, stem: str) -> UserPath:
        """Returns the path for one input file. The file's name is never taken for wildcards or placeholders."""
        if self.is_numbered:
            return UserPath(self.path.folder, self.path.text.replace("%stem", stem.replace("%", "%%")))
        return UserPath(self.render(stem), ".")

    def match(self, path: str) -> re.Match[str] | None:
        """Matches a path against the template. The groups are `stem`, `number`, `source_frame` and `box`, if any."""
        return self._regex.fullmatch(path)

    def existing(self, leftovers: bool = False) -> Iterator[str]:
        """Yields the existing files that match. Partial and failed files are included only with `leftovers`."""
        if self.is_single:
            return filter(os.path.exists, [self.render()])
        is_deep = self.by_stem or "/" in "".join(self._parts[self._fixed_parts :])
        paths = files_matching(self.fixed_folder, "**" if is_deep else "*")
        return (
            path for path in paths if self.match(path) and (leftovers or not is_leftover(path)) and os.path.isfile(path)
        )

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        pattern, named = "", set()
        for at, part in enumerate(self._parts):
            if at % 2 == 0 or part == "%%":
                pattern += "%" if at % 2 else re.escape(part)
                continue
            name = {"m": "stem", "d": "number", "i": "source_frame", "b": "box"}[part[-1]]
            body = ".+" if name == "stem" else rf"\d{{{int(part[1:-1] or 1)},}}"
            pattern += body if name in named else f"(?P<{name}>{body})"
            named.add(name)
        return re.compile(pattern, re.DOTALL)


def with_name(path: UserPath, name: str) -> UserPath:
    """Returns the path with `%name` filled in."""
    return UserPath(path.folder, re.sub("%%|%name", lambda found: name if found[0] == "%name" else "%%", path.text))


def has_name(path: UserPath) -> bool:
    return with_name(path, "") != path


def file_name(name: str) -> str:
    """Returns a name from a model in a form that is safe in a file name: without folders, wildcards or placeholders."""
    return re.sub(r"[^\w.-]|^\.", "_", name)[:_LONGEST_NAME] or "_"


def existing_folder(path: str) -> str:
    """Returns the nearest existing folder above a file, which is on the disk that the file will be on."""
    folder = os.path.dirname(os.path.realpath(path))
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    return folder


def partial_path(path: str) -> str:
    return f"{path}.partial"


def failed_path(path: str) -> str:
    stem, extension = os.path.splitext(path)
    return f"{stem}.failed{extension}"


def is_leftover(path: str) -> bool:
    """Returns whether this is a partial or failed file, which a run that did not pass has left behind."""
    stem, extension = os.path.splitext(path)
    return extension in (".partial", ".failed") or stem.endswith(".failed")
