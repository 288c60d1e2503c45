"""A child's end of its connection to the supervisor. Frames never cross it."""

import threading
from multiprocessing.connection import Connection
from typing import NamedTuple


class Progress(NamedTuple):
    frames: int
    total: int | None
    seconds: float
    work: int  # Changes with every finished build, launch and frame.
    is_waiting: bool  # On a pipe, which is not its fault.
    setup_seconds: float


class Link:
    def __init__(self, connection: Connection, standard_output: int, descriptors: tuple[int, ...]) -> None:
        self.standard_output, self.descriptors = standard_output, descriptors
        self._connection = connection
        self._lock = threading.Lock()

    def send(self, message: object) -> None:
        with self._lock:
            self._connection.send(message)
