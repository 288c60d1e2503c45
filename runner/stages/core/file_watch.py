"""Reports which files the user's Python code imports, reads and writes, through an audit hook."""

import os
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import source_from_cache
from typing import Any

# A listener gets an absolute path, which need not exist, and whether the code writes or removes that file.
Listener = Callable[[str, bool], None]

_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_EVENTS = frozenset(("open", "import", "ctypes.dlopen", "os.remove", "os.rename"))


class _ThreadState(threading.local):
    is_calling_user = False
    is_in_listener = False


_listener: Listener | None = None
_folders: tuple[str, ...] = ()  # The folder of each stage's code, once that code has been called.
_thread = _ThreadState()


def listen(listener: Listener | None) -> None:
    """Sets the one listener of this process."""
    global _listener, _folders
    _listener, _folders = listener, ()


def collect() -> deque[tuple[str, bool]]:
    """In a forked process, replaces any listener with one that appends to the result, for the parent's `report`."""
    opened = deque[tuple[str, bool]]()
    if _listener:
        listen(lambda path, is_written: opened.append((path, is_written)))
    return opened


def report(opened: Iterable[tuple[str, bool]]) -> None:
    """Tells the listener of the files that the user's code has opened in another process."""
    if listener := _listener:
        for path, is_written in opened:
            with suppress(OSError, ValueError):
                listener(path, is_written)


@contextmanager
def watching(folder: str) -> Iterator[None]:
    """Marks this thread as running the user's code, whose file is in `folder`."""
    global _folders
    if _listener:
        _add_hook()
    if folder not in _folders:
        _folders += (folder,)
    _thread.is_calling_user = True
    try:
        yield
    finally:
        _thread.is_calling_user = False


@cache
def _add_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, args: tuple[Any, ...]) -> None:
    if event not in _EVENTS or _listener is None or not _folders or _thread.is_in_listener:
        return
    _thread.is_in_listener = True  # The listener opens files too.
    try:
        if _thread.is_calling_user or _is_user_thread():
            with suppress(OSError, ValueError):  # The call that is being audited reports a bad path itself.
                for path, is_written in _files_of(event, args):
                    _listener(path, is_written)
    finally:
        _thread.is_in_listener = False


def _is_user_thread() -> bool:
    """Returns whether the user's code started this thread. A thread of runner's has runner's code on its stack."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe()))
    return not any(name.startswith("runner.") and name != __name__ for name in modules)


def _files_of(event: str, args: tuple[Any, ...]) -> Iterator[tuple[str, bool]]:
    """Yields each path that an audit event concerns, and whether the event writes or removes it."""
    if event == "open" and not isinstance(args[0], int):
        path = _absolute(args[0])
        is_bytecode = os.path.basename(os.path.dirname(path)) == "__pycache__" and path.endswith(".pyc")
        yield source_from_cache(path) if is_bytecode else path, bool(args[2] & _WRITING)
    elif event == "import" and args[1]:  # Only an extension module comes with its file.
        yield _absolute(args[1]), False
    elif event == "import" and "." not in args[0]:  # A module of that name would be found here first.
        yield from ((os.path.join(folder, f"{args[0]}.py"), False) for folder in _folders)
    elif event == "ctypes.dlopen" and args[0] and "/" in os.fsdecode(args[0]):
        yield _absolute(args[0]), False
    elif event == "os.remove":
        yield _absolute(args[0], args[1]), True
    elif event == "os.rename":
        yield from ((_absolute(args[0], args[2]), True), (_absolute(args[1], args[3]), True))


def _absolute(name: Any, folder_descriptor: int = -1) -> str:
    folder = os.readlink(f"/proc/self/fd/{folder_descriptor}") if folder_descriptor >= 0 else os.getcwd()
    path = os.path.join(folder, os.fsdecode(name))
    # Symbolic links stay unresolved where possible, so that retargeting one shows as a change.
    return os.path.realpath(path) if ".." in path.split("/") else os.path.normpath(path)
