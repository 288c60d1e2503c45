"""Handles Ctrl-C and SIGTERM for `run`, `sweep` and `serve`."""

import signal
from collections.abc import Callable


class SignalHandler:
    """Calls `on_signal` with the name of each SIGINT or SIGTERM, and remembers the first for the exit code."""

    def __init__(self, on_signal: Callable[[str], None]) -> None:
        self._first: int | None = None

        def handle(number: int, _: object) -> None:
            self._first = self._first or number
            on_signal(signal.Signals(number).name)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, handle)

    def exit_code(self, has_passed: bool) -> int:
        return 128 + self._first if self._first else int(not has_passed)
