"""A sweep's results, as the database stores them. Every view of a sweep is made from these."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median, median_low
from typing import Any

from runner.compute.device import Inventory
from runner.report.sample import Sample
from runner.result import Status
from runner.sweep.statistics import Interval, median_interval

_NOISY_WIDTH = 0.1  # A point is noisy if its confidence interval is wider than this fraction of its median.


@dataclass(frozen=True)
class Machine:
    host: str
    inventory: Inventory
    versions: dict[str, str]

    @property
    def hardware(self) -> tuple[object, ...]:
        """The number of cores, and the devices. Measurements from machines that differ in these are never combined."""
        devices = filter(None, (self.inventory.cpu, *self.inventory.cards))
        return len(self.inventory.cores), *((each.kind, each.name, each.driver) for each in devices)


@dataclass(frozen=True)
class PointAccuracy:
    """What a point's ordinary run scored against the truth. Each mapping is by the metric's name."""

    scores: dict[str, float]
    bounds: dict[str, float]
    below_bound: list[str]


@dataclass(eq=False)
class Point:
    """The measurements of one executor, at one combination of the matrix's values."""

    job: str
    executor: str
    vars: dict[str, Any]
    flags: str
    input: str  # A digest of the input's keys. Only points with the same input are ranked against each other.
    devices: str
    device_model: str
    driver: str
    repeats: int
    failure: Status | None = None
    message: str = ""
    golden: str | None = None  # "unchecked" or "checked", or None if the executor has no golden and no truth.
    accuracy: PointAccuracy | None = None
    samples: list[Sample] = field(default_factory=list)
    id: int = 0

    @property
    def status(self) -> Status:
        if self.failure or self.is_below_bound:
            return self.failure or "fail"
        return "pass" if len(self.samples) >= self.repeats else "interrupted"

    @property
    def could_not_run(self) -> bool:
        return self.failure in ("error", "timeout")

    @property
    def is_below_bound(self) -> bool:
        """Whether its accuracy is too low. It is still timed, to show what speed the lost accuracy would gain."""
        return bool(self.accuracy and self.accuracy.below_bound)

    @property
    def scores(self) -> dict[str, float]:
        return self.accuracy.scores if self.accuracy else {}

    @property
    def rates(self) -> list[float]:
        return [] if self.failure else [sample.fps for sample in self.samples]

    @property
    def fps(self) -> float | None:
        return median(self.rates) if self.rates else None

    @property
    def interval(self) -> Interval | None:
        return median_interval(self.rates) if len(self.rates) > 1 else None

    @property
    def is_noisy(self) -> bool:
        return bool(self.interval and self.fps and self.interval.high - self.interval.low > _NOISY_WIDTH * self.fps)

    @property
    def median_run(self) -> Sample | None:
        """The run with the median rate, or the slower of the two middle runs."""
        return sorted(self.samples, key=lambda each: each.fps)[(len(self.samples) - 1) // 2] if self.rates else None

    @property
    def latencies(self) -> tuple[float, float]:
        """The median of the runs' p50 latencies, and the median of their p99 latencies."""
        return median(each.latency_p50 for each in self.samples), median(each.latency_p99 for each in self.samples)

    @property
    def peak_memory(self) -> int:
        """The median of the runs' peaks, since a run that had to build its kernels also held the compiler in memory."""
        return median_low(each.peak_memory for each in self.samples)

    @property
    def identity(self) -> tuple[str, str, str, str]:
        """The values by which this point is matched with its counterpart in another sweep."""
        return self.job, self.executor, json.dumps(self.vars, sort_keys=True), self.device_model


def without_zone(timestamp: str) -> str:
    """Returns an ISO timestamp up to its seconds. A sweep's default label is its start time in this form."""
    return timestamp[: len("2000-01-01T00:00:00")]


@dataclass(eq=False)
class Sweep:
    label: str
    started: str
    host: str
    git_commit: str | None
    versions: dict[str, str]
    work: str  # A digest of everything that must be unchanged for `--resume`.
    points: list[Point]
    finished: str | None = None
    id: int = 0

    def by_executor(self) -> dict[tuple[str, str], list[Point]]:
        groups = defaultdict(list)
        for point in self.points:
            groups[point.job, point.executor].append(point)
        return groups


def rankings(points: Iterable[Point]) -> list[list[Point]]:
    """Returns a list for each executor and input, of the points that passed, fastest first."""
    groups = defaultdict(list)
    for point in points:
        if point.status == "pass":
            groups[point.job, point.executor, point.input].append(point)
    return [sorted(group, key=lambda point: -(point.fps or 0)) for group in groups.values()]


def ranks_of(points: Iterable[Point]) -> dict[Point, int]:
    return {point: rank for ranking in rankings(points) for rank, point in enumerate(ranking, 1)}
