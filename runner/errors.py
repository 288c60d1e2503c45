"""The errors that a user can cause, and helpers for wording their messages."""

import difflib
import json
import os
import signal
from collections.abc import Iterable
from dataclasses import dataclass

_LEAST_SIMILARITY = 0.75  # One wrong letter in four.
_SHORTEST_ABBREVIATION = 3


@dataclass(frozen=True)
class Place:
    """The file, line and key at which a value was written, for error messages."""

    file: str
    line: int | None = None
    key: str = ""

    def __str__(self) -> str:
        where = self.file if self.line is None else f"{self.file}:{self.line}"
        return f"{where}: {self.key}" if self.key else where


class RunnerError(Exception):
    """A failure whose message is meant for the user, without a traceback."""

    def __init__(self, message: str, place: Place | None = None) -> None:
        super().__init__(message, place)
        self.message = message
        self.place = place

    def __str__(self) -> str:
        return f"{self.place}: {self.message}" if self.place else self.message


class JobError(RunnerError):
    """An error in the command line or in a job file."""


class InputError(RunnerError):
    """A file of frames is missing or broken."""


class ProcessCrash(RunnerError):
    """A process that an executor started has crashed or been killed. It is retried like a crash of the executor."""


def closest(word: str, known: Iterable[str]) -> str | None:
    """Returns the known word that `word` is a typo or an abbreviation of, if there is one."""
    word, by_lower_case = word.lower(), {each.lower(): each for each in known}
    # A typo hardly changes the length: "rotate" has all the letters of "rate", but is another word.
    alike = [each for each in by_lower_case if abs(len(each) - len(word)) <= max(1, len(word) // 4)]
    close = difflib.get_close_matches(word, alike, n=1, cutoff=_LEAST_SIMILARITY)
    if not close and len(word) >= _SHORTEST_ABBREVIATION:
        longer = [each for each in by_lower_case if f"_{word}" in f"_{each}".replace("-", "_")]
        close = longer if len(longer) == 1 else []
    return by_lower_case[close[0]] if close else None


def choose_from(word: str, known: Iterable[str]) -> str:
    """Returns advice for an unknown `word`: a known one that is close, or else the list of all."""
    choices = list(known)
    if close := closest(word, choices):
        return f"did you mean '{close}'?"
    return f"choose from {', '.join(choices)}" if choices else "there are none to choose from"


def shown(path: str | os.PathLike[str]) -> str:
    """Returns a path as the user would type it from the working folder."""
    return os.fspath(path).removeprefix(os.getcwd().rstrip("/") + "/")


def escaped(text: str) -> str:
    """Returns text that UTF-8 can hold. A byte of a file name that is not UTF-8, such as 0xE9, becomes `\\udce9`."""
    return text.encode(errors="backslashreplace").decode()


def os_problem(error: OSError) -> str:
    """Returns the path and reason of an OSError, without its error number."""
    reason = error.strerror or str(error)
    return f"{shown(os.path.normpath(os.fsdecode(error.filename)))}: {reason}" if error.filename else reason


def how_it_ended(code: int | None) -> str:
    """Describes a process that ended before its work was done, from its exit code or minus its signal's number."""
    if code is None:
        return "the process stopped answering before it had finished"
    if code >= 0:
        return f"the process exited with status {code} before it had finished"
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    if name == "SIGKILL":
        return "the process was killed (SIGKILL), by a user or for lack of memory"
    hint = "; this happens when an input shrinks or its disk goes away" if name == "SIGBUS" else ""
    return f"the process crashed with {name} ({signal.strsignal(-code)}){hint}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def value_text(value: object) -> str:
    """Returns a variable's value as the names of cases and the tables of sweeps show it, without quotes."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False).replace('"', "")


def in_units(nbytes: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if nbytes < 1024:
            return f"{nbytes:.4g} {unit}"
        nbytes /= 1024
    return f"{nbytes:.4g} TiB"
