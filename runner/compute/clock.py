"""DeviceClock: what the events of a batch say about its times."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from runner.compute.plan import Step, UserLaunch
from runner.compute.slot import Slot

TimedStep = tuple[Step | str, float, float]  # With its start and end, by the host's clock.


class DeviceTimes(NamedTuple):
    """Seconds that one batch spent in each step, by the device's own clock."""

    upload: float
    compute: float
    download: float


class DeviceClock:
    """Where the kernels of two batches take turns, neither is charged for the other's."""

    def __init__(self) -> None:
        self._gap = math.inf
        self._last_launches: list[Any] = []

    def times(self, slot: Slot) -> DeviceTimes:
        """Once for each batch, in order."""
        free_at = self._last_launches[-1].profile.end if self._last_launches else 0
        self._last_launches = slot.launches
        return DeviceTimes(_seconds(slot.uploads), _seconds(slot.launches, free_at), _seconds(slot.downloads))

    def steps(self, slot: Slot, ring: Sequence[Slot]) -> Iterator[TimedStep]:
        """Before `times`."""
        # An event is queued just before the host reads its own clock, so the least gap is the truest.
        gap = slot.submitted_at - (slot.downloads or slot.launches)[-1].profile.queued * 1e-9
        self._gap, launches = min(self._gap, gap), iter(slot.launches)
        later = (event for other in ring if other is not slot for event in other.launches[: other.launches_done()])
        rival_ends = sorted([0, *(event.profile.end for event in (*self._last_launches, *later))])
        steps = (
            (step, list(islice(launches, slot.count if isinstance(step, UserLaunch) else 1))) for step in slot.steps
        )
        for step, events in (("upload", slot.uploads), *steps, ("download", slot.downloads)):
            if events:
                start, end = events[0].profile.start, events[-1].profile.end
                if not isinstance(step, str):
                    start = max(start, rival_ends[max(bisect_left(rival_ends, end) - 1, 0)])
                yield step, start * 1e-9 + self._gap, end * 1e-9 + self._gap


def _seconds(events: list[Any], not_before: int = 0) -> float:
    return max(float(events[-1].profile.end - max(events[0].profile.start, not_before)), 0) * 1e-9 if events else 0.0
