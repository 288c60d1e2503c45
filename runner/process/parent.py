"""A child's connection to the process that started it."""

import threading
from collections.abc import Callable
from contextlib import suppress

from runner.process.channel import Channel
from runner.process.messages import Call, ExecutorCommand, LastMessage, Note, Update


class Parent:
    """The parent process, as a child sees it. The fork server passes one to each entry point."""

    def __init__(
        self,
        channel: Channel[Update | LastMessage, Call | ExecutorCommand],
        standard_output: int,
        descriptors: tuple[int, ...],
    ) -> None:
        self.standard_output = standard_output  # The command's own, since descriptor 1 goes to the child's log.
        self.descriptors = descriptors  # Those that the parent passed when it started the child.
        self._channel = channel

    def send(self, update: Update) -> None:
        self._channel.send(update)

    def notify(self, note: str) -> None:
        """Shows a note to the user now, and adds it to the result."""
        self.send(Note(note))

    def on_command(self, command: ExecutorCommand, action: Callable[[], None]) -> None:
        """Calls `action` on another thread when the parent sends `command`. A child can listen for only one."""

        def listen() -> None:
            with suppress(EOFError, OSError):
                while self._channel.receive() is not command:
                    pass
                action()

        threading.Thread(target=listen, name="commands", daemon=True).start()
