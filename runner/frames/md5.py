"""The MD5 of a stream of frames, for `.md5` outputs and goldens.

hashlib cannot save a hash halfway, so a resumed run hashes the frames before its checkpoint again.
"""

import hashlib
from typing import NamedTuple

import numpy as np

from runner.frames.spec import Array
from runner.storage.state import StaleCheckpoint, State


class Md5:
    """An MD5 that starts empty after a resume, and can check that it has been given the same bytes again."""

    def __init__(self) -> None:
        self._hash = hashlib.md5(usedforsecurity=False)
        self._at_checkpoint: str | None = None

    def update(self, data: Array) -> None:
        self._hash.update(np.ascontiguousarray(data).data)

    def hexdigest(self) -> str:
        return self._hash.hexdigest()

    def state(self) -> State:
        return {"md5_so_far": self.hexdigest()}

    def resume(self, state: State) -> None:
        # Version 0.1 saved OpenSSL's internal state under another key, and no sum to compare with.
        self._at_checkpoint = state.get("md5_so_far")

    def require_as_at_checkpoint(self) -> None:
        """Raises StaleCheckpoint unless the bytes that were hashed again equal those hashed before the checkpoint."""
        if self._at_checkpoint not in (None, self.hexdigest()):
            raise StaleCheckpoint(
                "the frames before its checkpoint were different when they were hashed again for an .md5 file"
            )


class PendingMd5(NamedTuple):
    """An MD5 that has been resumed, and still lacks the frames from `first_frame` up to the checkpoint."""

    md5: Md5
    first_frame: int
    value: int | None = None  # Which of the pipeline's values it covers, if several are wanted.
    output_name: str | None = None  # Which of a network's several outputs it covers.
    raw_file: str | None = None  # A file that holds exactly the bytes of those frames, if there is one.
