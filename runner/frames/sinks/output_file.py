"""One output file, which takes its name only when it is whole."""

import os
from contextlib import suppress
from typing import BinaryIO

from runner.frames import containers
from runner.frames.template import failed_path, partial_path


class OutputFile:
    def __init__(self, path: str, standard_output: int) -> None:
        self.is_stream = containers.is_stream(path)
        self.file: BinaryIO
        if self.is_stream:
            self.path = path
            self.file = open(standard_output if path == "-" else path, "wb")  # noqa: SIM115 (closed by seal)
            os.set_blocking(self.file.fileno(), True)
        else:
            # Through a link, or renaming would put a file in the link's place.
            self.path = os.path.realpath(path) if os.path.islink(path) else path
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            self.file = open(partial_path(self.path), "w+b")  # noqa: SIM115 (closed by seal)

    def seal(self) -> None:
        with self.file:
            self.file.flush()
            if not self.is_stream:
                os.fsync(self.file.fileno())

    def abandon(self) -> None:
        """Leaves what was written under its partial name, unless that is nothing."""
        with suppress(OSError):
            self.file.close()
        with suppress(OSError):
            if not self.is_stream and not os.path.getsize(partial_path(self.path)):
                os.remove(partial_path(self.path))


def write_whole(path: str, content: bytes, standard_output: int = 1) -> None:
    target = OutputFile(path, standard_output)
    target.file.write(content)
    target.seal()
    if not target.is_stream:
        publish(target.path)


def publish(path: str, failed: bool = False) -> str:
    """Gives a sealed file its name, and returns that."""
    name = failed_path(path) if failed else path
    os.replace(partial_path(path), name)
    return name


def sync_folder(folder: str) -> None:
    """Makes the names in it survive a loss of power."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems cannot, and need not.
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
