"""A child's end of its connection to the supervisor. Frames never cross it."""

import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from runner.result import ExecutorResult
    from runner.task.task import Task


class Heartbeat(NamedTuple):
    frames: int = 0  # With those from before a break.
    total: int | None = None
    seconds: float = 0.0
    fps: float = 0.0
    resumed_from: int = 0
    work: int = 0  # Changes with every finished build, launch and frame.
    is_waiting: bool = False  # On a pipe, which is not its fault.
    setup_seconds: float = 0.0

    def describe(self, result: "ExecutorResult", task: "Task", pid: int) -> None:
        result.devices, result.pid, result.attempts = task.assignment.labels, pid, task.attempt
        result.frames, result.resumed_from, result.fps = self.frames, self.resumed_from, self.fps
        result.setup_seconds, result.seconds = self.setup_seconds, self.seconds


class Ended(NamedTuple):
    result: "ExecutorResult"
    is_crash: bool


class Parent:
    def __init__(self, connection: Connection, standard_output: int, descriptors: tuple[int, ...]) -> None:
        self.standard_output, self.descriptors = standard_output, descriptors
        self._connection = connection
        self._lock = threading.Lock()

    def send(self, message: object) -> None:
        with self._lock:
            self._connection.send(message)

    def notify(self, note: str) -> None:
        """Tells the user now, and in the result."""
        self.send(note)

    def on_word(self, obey: Callable[[], None]) -> None:
        """A supervisor asks one thing of an executor: to drain, or in a timed run to start the clock."""

        def listen() -> None:
            with suppress(EOFError, OSError):
                self._connection.recv()
                obey()

        threading.Thread(target=listen, name="listen", daemon=True).start()
