"""What stages share to read the files that their keys name, such as tables and maps."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import ParamSpec, TypeVar, cast

from runner.errors import os_problem
from runner.keys.model import Keys

_Arguments = ParamSpec("_Arguments")
_Content = TypeVar("_Content")
_cache_clearers: list[Callable[[], None]] = []


def cached_for_job(read: Callable[_Arguments, _Content]) -> Callable[_Arguments, _Content]:
    """Caches a function that reads a file. Each new frame size asks again, and a running job must not see a change."""
    cached = cache(read)
    _cache_clearers.append(cached.cache_clear)
    return cast(Callable[_Arguments, _Content], cached)


def forget_files() -> None:
    """Empties the caches of `cached_for_job`, since a notebook or a node may load a job again after an edit."""
    for clear in _cache_clearers:
        clear()


@contextmanager
def reporting_file_errors(stage: Keys, key: str, name: object) -> Iterator[None]:
    """Turns an OSError, or a ValueError whose text continues the file's `name`, into a JobError at the key's line."""
    try:
        yield
    except OSError as error:
        raise stage.error(os_problem(error), key) from None
    except ValueError as error:
        raise stage.error(f"{name} {error}", key) from None
