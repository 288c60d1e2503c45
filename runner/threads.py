"""A thread pool for work that is handed over thousands of times a second."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

_Result = TypeVar("_Result")


class ThreadPool:
    """Runs functions in the order that they were given, on up to `most` threads, which start as they are needed.

    A call costs a tenth of what a ThreadPoolExecutor's does. Each idle thread also waits on a lock of its own, so
    that several wake at once, where those that share a queue wake one another in turn.
    """

    def __init__(self, name: str, most: int) -> None:
        self._name, self._unstarted, self._is_closed = name, most, False
        self._work = deque[Callable[[], None]]()
        self._idle: list[threading.Lock] = []  # Releasing one of these wakes its thread.
        self._changing = threading.Lock()  # Guards the rest of the state.

    def run(self, work: Callable[[], None]) -> None:
        """Queues a function that raises nothing."""
        with self._changing:
            self._work.append(work)
            if self._idle:
                self._idle.pop().release()
                return
            if not self._unstarted:
                return
            self._unstarted -= 1
        threading.Thread(target=self._serve, name=self._name, daemon=True).start()

    def begin(self, work: Callable[[], _Result]) -> Callable[[], _Result]:
        """Queues a function, and returns one that waits for its result, or raises what it raised."""
        call = _Outcome(work)
        self.run(call.run)
        return call.result

    def close(self) -> None:
        """Lets the threads end once they have done their work."""
        with self._changing:
            self._is_closed = True
            while self._idle:
                self._idle.pop().release()

    def _serve(self) -> None:
        asleep = threading.Lock()
        asleep.acquire()
        while True:
            with self._changing:
                work = self._work.popleft() if self._work else None
                if work is None and self._is_closed:
                    self._unstarted += 1
                    return
                if work is None:
                    self._idle.append(asleep)
            if work:
                work()
                del work  # It may hold a frame's pixels.
            else:
                asleep.acquire()


class _Outcome(Generic[_Result]):
    __slots__ = ("_error", "_result", "_running", "_work")

    def __init__(self, work: Callable[[], _Result]) -> None:
        self._work, self._running = work, threading.Lock()
        self._error: BaseException | None = None
        self._running.acquire()

    def run(self) -> None:
        try:
            self._result = self._work()
        except BaseException as error:
            self._error = error
        del self._work
        self._running.release()

    def result(self) -> _Result:
        with self._running:
            if self._error:
                raise self._error
        return self._result
