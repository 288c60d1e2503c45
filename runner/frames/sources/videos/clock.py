"""Turns a stream's timestamps into times that begin with the file and always rise."""

from fractions import Fraction
from typing import Any

_LEAST_STEP = Fraction(1, 1000)
_MOST_GAP_SECONDS = 10  # In a container that allows for jumps, such as TS, a longer gap is where recordings are joined.
_ALLOWS_JUMPS = 0x200  # FFmpeg's AVFMT_TS_DISCONT.


def fraction_of(ratio: Any) -> Fraction | None:
    """Converts a ratio from PyAV, which is a Fraction or, from version 19, a class of its own.

    Returns None for an unknown ratio, which PyAV gives as None or with a 0.
    """
    if ratio is None or ratio.numerator <= 0 or ratio.denominator <= 0:
        return None
    return Fraction(ratio.numerator, ratio.denominator)


def start_of(container: Any) -> Fraction:
    """Returns the timestamp, in seconds, at which a player starts the file. Sound before 0 only primes its decoder."""
    streams = (each for each in (*container.streams.video, *container.streams.audio) if each.start_time is not None)
    starts = (each.start_time * (fraction_of(each.time_base) or Fraction(0)) for each in streams)
    return max(min(starts, default=Fraction(0)), Fraction(0))


class Clock:
    """Gives a time to each frame or packet of one stream, in the order in which they are shown.

    One without a timestamp follows the one before, and so does the first of a recording that is joined to another.
    """

    def __init__(self, stream: Any, zero: Fraction | None) -> None:
        """`zero` is the timestamp, in seconds, whose time is 0. None stands for the first."""
        self._tick, self._zero = fraction_of(stream.time_base) or Fraction(0), zero
        self._allows_jumps = bool(stream.container.format.flags & _ALLOWS_JUMPS)
        self._last: Fraction | None = None
        self._due = Fraction(0)

    def time_of(self, timestamp: int | None) -> Fraction:
        """Returns the time that the next frame has if this is its timestamp."""
        return self._placed(timestamp)[0]

    def advance(self, timestamp: int | None, duration: Fraction) -> Fraction:
        time, self._zero = self._placed(timestamp)
        self._last, self._due = time, time + duration
        return time

    def _placed(self, timestamp: int | None) -> tuple[Fraction, Fraction | None]:
        """Returns the time, and the zero that holds from then on."""
        if timestamp is None:
            return self._due, self._zero
        stated, last = timestamp * self._tick, self._last
        if self._zero is not None:
            time = stated - self._zero
            if last is None or (last < time and not (self._allows_jumps and time > last + _MOST_GAP_SECONDS)):
                return time, self._zero
            if 0 <= last - time < self._due - last:  # A repeated timestamp must not delay all later frames.
                return last + _LEAST_STEP, self._zero
        return self._due, stated - self._due


class RateChecker:
    """Finds whether any frame so far is more than half a frame from where a constant rate would put it."""

    def __init__(self, period: Fraction, tick: Fraction) -> None:
        self.has_deviated = False
        self._period, self._tick, self._offset = float(period), float(tick), 0.0
        self._first_time, self._frames = 0.0, 0

    def add(self, timestamp: int | None, time: Fraction) -> None:
        self._offset = float(time) - (timestamp or 0) * self._tick
        self._first_time = self._first_time if self._frames else float(time)
        self.add_skipped(timestamp or 0)

    def add_skipped(self, timestamp: int) -> None:
        """Takes a frame whose time follows from its timestamp as that of the frame before did."""
        regular = self._first_time + self._frames * self._period
        self.has_deviated |= abs(timestamp * self._tick + self._offset - regular) > 0.5001 * self._period
        self._frames += 1
