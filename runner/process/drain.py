"""The request that an executor finish its batches in flight and stop."""

import time
from collections.abc import Callable


class Drained(Exception):
    """The executor was asked to stop, and has not reached the end of its input."""


class Drain:
    """A flag that one thread sets and others check."""

    def __init__(self) -> None:
        self.requested_at: float | None = None
        self._wake: Callable[[], None] = lambda: None

    def request(self) -> None:
        self.requested_at = time.monotonic()
        self._wake()

    def on_request(self, wake: Callable[[], None]) -> None:
        """Has `wake` called at least once if the drain is or has been requested, for code that blocks."""
        self._wake = wake
        if self.requested_at is not None:
            wake()

    def check(self, grace_seconds: float = 0) -> None:
        """Raises Drained if the drain was requested at least `grace_seconds` ago."""
        if self.requested_at is not None and time.monotonic() - self.requested_at >= grace_seconds:
            raise Drained
