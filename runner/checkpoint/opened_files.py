"""Fingerprints of the modules and data files that a python stage reads as it runs."""

import os
import site
import sysconfig
import threading
from collections.abc import Iterable, Iterator
from functools import cache

from runner.checkpoint.fingerprints import IGNORED, Fingerprinter
from runner.storage.spill import SpillMap, SpillSet
from runner.storage.state import AppendLog, NewItems


class OpenedFiles:
    """The files that a python stage depends on. A file that it writes, such as a log or a cache, is not one."""

    def __init__(self) -> None:
        self._log, self._read, self._written = AppendLog[tuple[str, str]](), SpillSet(), SpillSet()
        self._fingerprinter, self._lock = Fingerprinter(), threading.Lock()

    def add(self, path: str, is_written: bool) -> None:
        """Takes note of a file that any thread is about to open. Only the first read of each is fingerprinted."""
        with self._lock:
            if path in self._written:
                return
            if is_written:
                self._written.add(path)
                if path in self._read:
                    self._log.append((path, IGNORED))
            elif path not in self._read:
                self._read.add(path)
                if fingerprinter := self._fingerprinter_for(path):
                    self._log.append((path, fingerprinter.fingerprint(path)))

    def __iter__(self) -> Iterator[tuple[str, str]]:
        """Yields each file that the stage depends on, with its fingerprint."""
        return (each for each in SpillMap(self._log).items() if each[1] != IGNORED)

    def new_items(self) -> NewItems:
        with self._lock:
            return self._log.new_items()

    def resume(self, saved: Iterable[tuple[str, str]]) -> None:
        """Loads a checkpoint's fingerprints, and keeps those of files first opened while frames were hashed again."""
        opened_already, self._log = self._log, AppendLog[tuple[str, str]]()
        self._log.resume(saved)
        known = SpillSet(path for path, _ in self._log)
        self._log.extend(each for each in opened_already if each[0] not in known)
        for path, fingerprint in self._log:
            (self._written if fingerprint == IGNORED else self._read).add(path)

    def _fingerprinter_for(self, path: str) -> Fingerprinter | None:
        if path.startswith(_package_folders()):
            # Each node of a cluster may have its own copy of a package, so only content can be compared.
            return Fingerprinter() if path.endswith(".py") else None
        is_system_file = path.startswith(("/proc/", "/sys/", os.path.join(sysconfig.get_path("stdlib"), "")))
        return None if is_system_file or (os.path.exists(path) and not os.path.isfile(path)) else self._fingerprinter


@cache
def _package_folders() -> tuple[str, ...]:
    return tuple(os.path.join(folder, "") for folder in (*site.getsitepackages(), site.getusersitepackages()))
