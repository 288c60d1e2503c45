"""A child process, as its parent sees it: its messages, its log, its time-out and its end."""

import os
import re
import signal
import socket
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple, TypeAlias

from runner.errors import how_it_ended, os_problem
from runner.process.channel import Channel
from runner.process.fork_requests import EXIT_SECONDS
from runner.process.launcher import Launcher
from runner.process.messages import Call, ExecutorCommand, Failed, Finished, Heartbeat, LastMessage, Update
from runner.result import ExecutorResult, Status
from runner.task.task import Task

POLL_SECONDS = 0.1
# Added to each time-out, so that the gap between two heartbeats cannot exceed a short one.
_GRACE_SECONDS = 0.25
_LINES_KEPT = 8
_READ_BYTES = 1 << 16
# The compiler prints this by itself; the errors that it counts are in the result.
_COMPILER_COUNT = re.compile(r"\d+ (warning|error)s?( and \d+ errors?)? generated\.")


class Printed(NamedTuple):
    """A line that a child wrote to its standard output or standard error."""

    line: str


class Ended(NamedTuple):
    """The last event of every child, once it has exited, failed to start, or been given up on."""

    last_message: LastMessage | None
    status: Status  # This and the next two describe a child that sent no last message.
    problem: str
    is_crash: bool
    heartbeat: Heartbeat
    pid: int | None
    is_stuck: bool = False  # Whether it was killed, and has still not exited.

    @property
    def may_retry(self) -> bool:
        return self.last_message.is_crash if isinstance(self.last_message, Finished) else self.is_crash

    def result_for(self, task: Task) -> ExecutorResult:
        """Returns the result that the executor sent, or else one made from what its parent saw."""
        if isinstance(last := self.last_message, Finished):
            result = last.result
        else:
            user_code_note = task.executor.stages.user_code_note() if self.problem and self.pid else ""
            message = str(last.error) if isinstance(last, Failed) else self.problem + user_code_note
            result = ExecutorResult(task.executor.name, self.status, message, task.assignment.labels, self.pid)
            result.attempts = task.attempt if self.pid else 0
            self.heartbeat.copy_to(result)
        if self.is_stuck:
            result.notes.append(f"process {self.pid} was killed, but has not exited; a driver or a disk may be stuck")
        return result


Event: TypeAlias = Update | Printed | Ended


class ChildProcess:
    """One child. A Watcher creates it and polls it; none of its methods waits for the child."""

    def __init__(self, launcher: Launcher, call: Call, timeout: float, descriptors: Sequence[int]) -> None:
        """Starts the child. If that fails, the first `poll` says why."""
        self.heartbeat = Heartbeat()
        self._launcher, self._timeout, self._last_worked = launcher, timeout, time.monotonic()
        self._last_message: LastMessage | None = None
        self._status: Status = "error"
        self._killed_at: float | None = None
        self._ended: Ended | None = None
        self._is_log_open, self._unfinished_line, self._last_lines = True, b"", deque[str](maxlen=_LINES_KEPT)
        try:
            self._spawn(call, descriptors)
        except OSError as error:
            problem = f"could not start a process for the executor: {os_problem(error)}"
            self._ended = Ended(None, "error", problem, False, self.heartbeat, None)

    @property
    def descriptors(self) -> list[int]:
        """The descriptors that become readable when the child has something to report."""
        if self._ended or self._killed_at is not None:
            return []
        return [self._channel.socket.fileno(), *([self._log] if self._is_log_open else [])]

    @property
    def seconds_to_next_poll(self) -> float:
        """The longest that `poll` may be put off. A killed child usually exits within milliseconds."""
        if self._ended:
            return 0
        if self._killed_at is None:
            return POLL_SECONDS
        return min(max((time.monotonic() - self._killed_at) / 4, 0.001), POLL_SECONDS)

    @property
    def has_passed(self) -> bool:
        """Whether it has sent a result that passed, and so has only to exit."""
        return isinstance(self._last_message, Finished) and self._last_message.result.status == "pass"

    def send(self, command: ExecutorCommand) -> None:
        if not self._ended:
            with suppress(OSError):  # A child that has died is explained by its Ended event.
                self._channel.send(command)

    def kill(self, status: Status = "interrupted") -> None:
        """Kills the child. Its Ended event follows once it has exited."""
        if self._killed_at is None and not self._ended:
            self._status, self._killed_at = status, time.monotonic()
            self._exit_code = self._launcher.kill(self._pid)

    def poll(self) -> list[Event]:
        """Returns what has happened since the last call, and kills the child if it has finished or timed out."""
        if self._ended:
            return [self._ended]
        events: list[Event] = [*self._read_log()]
        if self._killed_at is None:
            events += self._read_messages()
            if time.monotonic() - self._last_worked > self._timeout + _GRACE_SECONDS:
                self.kill("timeout")
        elif self._exit_code is None:
            self._exit_code = self._launcher.kill(self._pid)
        if self._killed_at is not None and (
            self._exit_code is not None or time.monotonic() - self._killed_at > EXIT_SECONDS
        ):
            # One read empties the pipe, and the second finds its end, which completes the last line.
            events += [*self._read_log(), *self._read_log(), self._end()]
        return events

    def _spawn(self, call: Call, descriptors: Sequence[int]) -> None:
        with ExitStack() as childs_ends, ExitStack() as on_failure:
            ours, theirs = socket.socketpair()
            on_failure.enter_context(ours)
            childs_ends.enter_context(theirs)
            self._log, log_writer = os.pipe()
            on_failure.callback(os.close, self._log)
            childs_ends.callback(os.close, log_writer)
            self._pid = self._launcher.spawn([theirs.fileno(), log_writer, *descriptors])
            on_failure.pop_all()
        os.set_blocking(self._log, False)
        self._channel = Channel[Call | ExecutorCommand, Update | LastMessage](ours)
        with suppress(ConnectionError):
            self._channel.send(call)
        self._last_worked = time.monotonic()

    def _read_messages(self) -> list[Update]:
        updates = []
        try:
            for message in self._channel.receive_ready():
                if isinstance(message, LastMessage):
                    self._last_message = message
                    raise EOFError
                if isinstance(message, Heartbeat):
                    if message.is_waiting or message.work != self.heartbeat.work:
                        self._last_worked = time.monotonic()
                    self.heartbeat = message
                updates.append(message)
        except (EOFError, OSError):
            self.kill("error")  # This also ends any processes that it has left behind.
        return updates

    def _read_log(self) -> list[Printed]:
        try:
            chunk = os.read(self._log, _READ_BYTES)
        except BlockingIOError:
            return []
        self._is_log_open = bool(chunk)
        *lines, self._unfinished_line = (self._unfinished_line + chunk).split(b"\n")
        if self._unfinished_line and (not chunk or len(self._unfinished_line) > _READ_BYTES):
            lines.append(self._unfinished_line)
            self._unfinished_line = b""
        decoded = [line.decode(errors="replace") for line in lines]
        self._last_lines += decoded
        return [Printed(line) for line in decoded if not _COMPILER_COUNT.fullmatch(line)]

    def _end(self) -> Ended:
        os.close(self._log)
        self._channel.socket.close()
        code, problem = self._exit_code, ""
        if self._status == "timeout":
            problem = f"timed out: no frame or build finished in {self._timeout:g} s, so it was killed"
        elif self._status == "error" and self._last_message is None:
            output = "".join(f"\n  {line[:300]}" for line in self._last_lines if line.strip())
            problem = how_it_ended(code) + (f"; its last output:{output}" if output else "")
        # SIGBUS is how a mapped input shows that it has shrunk, and a bad input is not tried again.
        is_crash = bool(problem) and code != -signal.SIGBUS
        self._ended = Ended(
            self._last_message, self._status, problem, is_crash, self.heartbeat, self._pid, code is None
        )
        return self._ended
