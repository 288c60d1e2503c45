"""What a Writer is told about its file."""

from collections.abc import Callable, Mapping
from typing import NamedTuple


def _do_nothing() -> None:
    pass


class WriteOptions(NamedTuple):
    """The keys of an output that decide its bytes, and what a video needs to know of the input."""

    extension: str = ""
    quality: int | None = None
    codec: str | None = None
    crf: float | None = None
    encoder_options: Mapping[str, str] | None = None
    keeps_sound: bool = True
    is_by_stem: bool = False  # Whether each input file has an output file of its own.
    input_start: int = 0
    is_input_limited: bool = False  # Whether the input has `frames`, so that a file may not be read to its end.
    on_progress: Callable[[], None] = _do_nothing  # Called during work that may outlast the time-out.
