"""Counts what an executor has done, and reports that to its parent."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from runner import limits
from runner.compute.binary_cache import BinaryCache
from runner.process.messages import Heartbeat, Traced
from runner.process.parent import Parent
from runner.report.spans import Span
from runner.result import STEPS

_HEARTBEAT_SECONDS = 0.1


class Progress:
    """An executor's counters. The engine and the sinks update them, and a thread sends them as heartbeats."""

    def __init__(self) -> None:
        self.frames = 0
        self.total: int | None = None
        self.busy = dict.fromkeys(STEPS, 0.0)  # Seconds spent in each step.
        self.launches_done: Callable[[], int | None] | None = None  # Of the oldest batch in flight, if there is one.
        self.notes: dict[str, str] = {}  # What the stages want the user to know, by its kind.
        self._created = time.monotonic()
        self._misses_before = BinaryCache.misses
        self._started: float | None = None
        self._ticks = self._frames_before = self._resumed_from = 0
        self._unsent, self._spans_traced = deque[list[Span]](), 0
        self._sending_spans = threading.Lock()
        self._on_pipe = {"read": False, "write": False}
        # Time that several threads spend in a step at once counts once.
        self._threads_in, self._counted_until = dict.fromkeys(STEPS, 0), dict.fromkeys(STEPS, 0.0)

    def tick(self) -> None:
        """Records work that makes no frame, such as a build, so that the time-out starts again."""
        self._ticks += 1

    def ticks_only(self) -> "Progress":
        """Returns counters that are thrown away, except that their ticks and notes count as this one's."""
        other = Progress()
        other.tick = self.tick  # type: ignore[method-assign]
        other.notes = self.notes
        return other

    def resume(self, frames: int, next_frame: int) -> None:
        """Counts the frames that earlier attempts did, which the frame rate leaves out."""
        self.frames, self._frames_before, self._resumed_from = frames, frames, next_frame

    def start(self) -> None:
        """Ends the set-up time, and starts the clock by which the frame rate is measured."""
        self._started = time.monotonic()

    def spending(self, step: str, on_pipe: bool = False) -> "_Spending":
        """Adds the block's time to a step. With `on_pipe`, that time does not count towards the time-out."""
        return _Spending(self, step, on_pipe)

    def heartbeat(self) -> Heartbeat:
        now, launches_done = time.monotonic(), self.launches_done
        launches, started = launches_done() if launches_done else None, self._started or now
        # A stuck kernel also leaves the reader with nothing to do, so an idle pipe excuses only an idle device.
        is_waiting = self._on_pipe["write"] or (self._on_pipe["read"] and launches is None)
        work = hash((self._ticks, self.frames, launches or 0))
        frames, seconds = self.frames, now - started
        fps = (frames - self._frames_before) / seconds if seconds else 0.0
        setup, is_building = started - self._created, not self._started and BinaryCache.misses > self._misses_before
        return Heartbeat(frames, self.total, seconds, fps, self._resumed_from, work, is_waiting, setup, is_building)

    def trace(self, spans: list[Span]) -> None:
        """Queues spans for `--trace`, up to the limit."""
        if self._spans_traced < limits.TRACE_SPANS:
            self._spans_traced += len(spans)
            self._unsent.append(spans)

    def send_spans(self, parent: Parent) -> None:
        with self._sending_spans:
            if spans := [span for _ in range(len(self._unsent)) for span in self._unsent.popleft()]:
                parent.send(Traced(spans))

    def report_to(self, parent: Parent) -> None:
        """Starts the thread that sends heartbeats and spans for as long as the process lives."""

        def report() -> None:
            with suppress(OSError):
                while True:
                    parent.send(self.heartbeat())
                    self.send_spans(parent)
                    time.sleep(_HEARTBEAT_SECONDS)

        threading.Thread(target=report, name="heartbeat", daemon=True).start()


class _Spending:
    """Times a block for `spending`. A generator would cost three times as much, several times for each frame."""

    __slots__ = ("_on_pipe", "_progress", "_step")

    def __init__(self, progress: Progress, step: str, on_pipe: bool) -> None:
        self._progress, self._step, self._on_pipe = progress, step, on_pipe

    def __enter__(self) -> None:
        progress, step = self._progress, self._step
        progress._threads_in[step] += 1
        if progress._threads_in[step] == 1:
            progress._counted_until[step] = time.monotonic()
        if self._on_pipe:
            progress._on_pipe[step] = True

    def __exit__(self, *_: object) -> None:
        progress, step, now = self._progress, self._step, time.monotonic()
        if self._on_pipe:
            progress._on_pipe[step] = False
        if progress._started:
            progress.busy[step] += now - progress._counted_until[step]
        progress._counted_until[step] = now
        progress._threads_in[step] -= 1
