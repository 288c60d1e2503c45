"""What an executor has done so far, and the thread that tells the supervisor."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from runner import limits
from runner.process.parent import Heartbeat, Parent
from runner.report.spans import Span
from runner.result import STEPS

_BEAT_SECONDS = 0.1


class Progress:
    def __init__(self) -> None:
        self.frames = 0
        self.total: int | None = None
        self.busy = dict.fromkeys(STEPS, 0.0)
        self.in_flight: Callable[[], int | None] = lambda: None  # Launches done so far; None if nothing is running.
        self._born = time.monotonic()
        self._started: float | None = None
        self._work = self._frames_before = self._resumed_from = 0
        self._unsent, self._spans_traced = deque[list[Span]](), 0
        self._sending_spans = threading.Lock()
        self._waiting = {"read": False, "write": False}

    def tick(self) -> None:
        self._work += 1

    def resume(self, frames: int, next_frame: int) -> None:
        self.frames, self._frames_before, self._resumed_from = frames, frames, next_frame

    def start(self) -> None:
        self._started = time.monotonic()

    @contextmanager
    def spending(self, step: str, on_pipe: bool = False) -> Iterator[None]:
        began, self._waiting[step] = time.monotonic(), on_pipe
        try:
            yield
        finally:
            self._waiting[step] = False
            self.busy[step] += time.monotonic() - began if self._started else 0

    def progress(self) -> Heartbeat:
        now, launches = time.monotonic(), self.in_flight()
        started = self._started or now
        # A stuck kernel also leaves the reader with nothing to do, so an idle pipe excuses only an idle device.
        is_waiting = self._waiting["write"] or (self._waiting["read"] and launches is None)
        work = hash((self._work, self.frames, launches or 0))
        frames, seconds = self.frames, now - started
        fps = (frames - self._frames_before) / seconds if seconds else 0.0
        return Heartbeat(frames, self.total, seconds, fps, self._resumed_from, work, is_waiting, started - self._born)

    def trace(self, spans: list[Span]) -> None:
        if self._spans_traced < limits.TRACE_SPANS:
            self._spans_traced += len(spans)
            self._unsent.append(spans)

    def send_spans(self, parent: Parent) -> None:
        with self._sending_spans:
            if spans := [span for _ in range(len(self._unsent)) for span in self._unsent.popleft()]:
                parent.send(spans)

    def beat(self, parent: Parent) -> None:
        def send_progress() -> None:
            with suppress(OSError):
                while True:
                    parent.send(self.progress())
                    self.send_spans(parent)
                    time.sleep(_BEAT_SECONDS)

        threading.Thread(target=send_progress, name="pulse", daemon=True).start()
