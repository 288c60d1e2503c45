"""What a sweep finds. Every view of one is made from these."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median, median_low
from typing import Any

from runner.compute.device import Inventory
from runner.report.sample import Sample
from runner.result import Status
from runner.sweep.statistics import Interval, median_interval

_NOISY_WIDTH = 0.1


@dataclass(frozen=True)
class Machine:
    host: str
    inventory: Inventory
    versions: dict[str, str]

    @property
    def hardware(self) -> tuple[object, ...]:
        """Measurements from machines that differ in this are never put together."""
        devices = filter(None, (self.inventory.cpu, *self.inventory.cards))
        return len(self.inventory.cores), *((each.kind, each.name, each.driver) for each in devices)


@dataclass(eq=False)
class Point:
    """One executor, in one combination of the matrix."""

    job: str
    executor: str
    vars: dict[str, Any]
    flags: str
    input: str  # Alike for points that may be ranked against each other.
    devices: str
    device_model: str
    driver: str
    repeats: int
    failure: Status | None = None
    message: str = ""
    golden: str | None = None  # "unchecked", and then "checked", if it has one.
    samples: list[Sample] = field(default_factory=list)
    id: int = 0

    @property
    def status(self) -> Status:
        return self.failure or ("pass" if len(self.samples) >= self.repeats else "interrupted")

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
    def typical(self) -> Sample | None:
        """The run whose rate is the median, or next below it."""
        return sorted(self.samples, key=lambda each: each.fps)[(len(self.samples) - 1) // 2] if self.rates else None

    @property
    def latencies(self) -> tuple[float, float]:
        """The median, over its runs, of their p50 and of their p99."""
        return median(each.latency_p50 for each in self.samples), median(each.latency_p99 for each in self.samples)

    @property
    def peak_memory(self) -> int:
        """The median, as a run that had to build its kernels also held the compiler."""
        return median_low(each.peak_memory for each in self.samples)

    @property
    def identity(self) -> tuple[str, str, str, str]:
        """That of its counterpart in another sweep."""
        return self.job, self.executor, json.dumps(self.vars, sort_keys=True), self.device_model


@dataclass(eq=False)
class Sweep:
    label: str
    started: str
    host: str
    git_commit: str | None
    versions: dict[str, str]
    work: str  # A digest of all that `--resume` needs to be the same.
    points: list[Point]
    finished: str | None = None
    id: int = 0

    def rankings(self) -> list[list[Point]]:
        """For each executor and input, the points that passed, fastest first."""
        groups = defaultdict(list)
        for point in self.points:
            if point.status == "pass":
                groups[point.job, point.executor, point.input].append(point)
        return [sorted(group, key=lambda point: -(point.fps or 0)) for group in groups.values()]

    def ranks(self) -> dict[Point, int]:
        return {point: rank for ranking in self.rankings() for rank, point in enumerate(ranking, 1)}

    def by_executor(self) -> dict[tuple[str, str], list[Point]]:
        groups = defaultdict(list)
        for point in self.points:
            groups[point.job, point.executor].append(point)
        return groups
