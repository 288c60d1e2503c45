"""The base class of the writers whose formats cannot be cut short and continued, such as MP4 and Parquet."""

import math
import os
from abc import abstractmethod
from collections.abc import Callable
from typing import BinaryIO, ClassVar

from runner.errors import shown
from runner.frames.sinks.options import WriteOptions
from runner.frames.sinks.writer import Writer
from runner.storage.output_file import replacing, sample_of
from runner.storage.state import StaleCheckpoint, State


class SpoolingWriter(Writer):
    """Appends to a spool under the file's partial name, and at the end replaces that with the real file.

    A resume may find either. If it is the real file, that already has everything that the writer will be given again.
    """

    rewritten_bytes = math.inf
    signature: ClassVar[bytes]  # The spool's first line, with its version.

    def __init__(self, file: BinaryIO, options: WriteOptions) -> None:
        super().__init__(file, options)
        self.is_whole = False
        self._end = 0

    def append(self, *parts: bytes | memoryview) -> None:
        """Adds to the spool. The file's own position stays at 0, as the real file may be shorter than the spool."""
        for part in parts if self._end else (self.signature, *parts):
            left = memoryview(part).cast("B")
            while left:
                written = os.pwrite(self.file.fileno(), left, self._end)
                self._end, left = self._end + written, left[written:]

    def spool_state(self) -> State:
        """Returns what `resume` needs under the key `spool`."""
        return {"end": self._end, "sample": None if self.is_whole else sample_of(self.file, 0, self._end)}

    def resume(self, state: State, length: int) -> None:
        size, end = os.fstat(self.file.fileno()).st_size, state["spool"]["end"]
        if self.is_real_file(os.pread(self.file.fileno(), len(self.signature), 0)):
            self.is_whole = True
        elif size >= end and sample_of(self.file, 0, end) == state["spool"]["sample"]:
            self._end = self.file.truncate(end)
        else:
            raise StaleCheckpoint(f"{shown(os.path.normpath(self.file.name))} is gone or has changed")

    @abstractmethod
    def is_real_file(self, head: bytes) -> bool:
        """Whether a file with these first bytes is of the real format."""

    def replace_spool(self, convert: Callable[[BinaryIO, BinaryIO], None]) -> None:
        """Has `convert` read the spool, from after its signature, and write the real file."""
        if not self.is_whole:
            self.append()
            with open(self.file.name, "rb") as spool, replacing(self.file) as target:
                spool.seek(len(self.signature))
                convert(spool, target)
