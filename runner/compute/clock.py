"""Computes the times of a batch from its OpenCL profiling events."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from runner.compute.plan import Step, UserLaunch
from runner.compute.slot import Slot

# A step, "upload" or "download", with its start and end by the host's clock.
TimedStep = tuple[Step | str, float, float]


class DeviceTimes(NamedTuple):
    """Seconds that one batch spent in each step, by the device's own clock."""

    upload: float
    compute: float
    download: float


class DeviceClock:
    """Times the batches of one ExecutionObject. Where two batches overlap, each is charged only for its own kernels."""

    def __init__(self) -> None:
        self._host_offset = math.inf  # The host's clock minus the device's, in seconds.
        self._last_launches: list[Any] = []

    def times(self, slot: Slot) -> DeviceTimes:
        """Returns the durations of a finished batch. It must be called once for each batch, in order."""
        free_at = self._last_launches[-1].profile.end if self._last_launches else 0
        self._last_launches = slot.launches or self._last_launches
        return DeviceTimes(_seconds(slot.uploads), _seconds(slot.launches, free_at), _seconds(slot.downloads))

    def steps(self, slot: Slot, slots: Sequence[Slot]) -> Iterator[TimedStep]:
        """Yields each transfer and step of a finished batch, with its start and end by the host's clock.

        It must be called before `times` for the same batch. `slots` are all the slots of the device.
        """
        # An event is queued just before the host reads its own clock, so the smallest offset is the most accurate.
        offset = slot.submitted_at - (slot.downloads or slot.launches or slot.uploads)[-1].profile.queued * 1e-9
        self._host_offset, launches = min(self._host_offset, offset), iter(slot.launches)
        later = (event for other in slots if other is not slot for event in other.launches[: other.launches_done()])
        other_ends = sorted([0, *(event.profile.end for event in (*self._last_launches, *later))])
        steps = (
            (step, list(islice(launches, slot.count if isinstance(step, UserLaunch) else 1))) for step in slot.steps
        )
        for step, events in (("upload", slot.uploads), *steps, ("download", slot.downloads)):
            if events:
                start, end = events[0].profile.start, events[-1].profile.end
                if not isinstance(step, str):
                    start = max(start, other_ends[max(bisect_left(other_ends, end) - 1, 0)])
                yield step, start * 1e-9 + self._host_offset, end * 1e-9 + self._host_offset


def _seconds(events: list[Any], not_before: int = 0) -> float:
    return max(float(events[-1].profile.end - max(events[0].profile.start, not_before)), 0) * 1e-9 if events else 0.0
