"""Judges points against their counterparts in an earlier sweep."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from runner.sweep.records import Point, Sweep
from runner.sweep.statistics import ratio_bounds

Verdict = Literal["ok", "slower", "inconclusive", "no counterpart", "failed"]
LEAST_SAMPLES = 3


class Judgement(NamedTuple):
    verdict: Verdict
    baseline_fps: float | None = None
    slowdown: float | None = None  # In percent, as are its bounds.
    least: float | None = None
    most: float | None = None


@dataclass(frozen=True)
class Baseline:
    sweep: Sweep
    max_slowdown: float

    def judge(self, point: Point) -> Judgement:
        if point.status != "pass" or point.fps is None:
            return Judgement("failed")
        old = self._counterparts.get(point.identity)
        if old is None or old.fps is None:
            return Judgement("no counterpart")
        most, least = (100 * (1 - ratio) for ratio in ratio_bounds(point.rates, old.rates))
        verdict: Verdict = "inconclusive"
        if len(point.rates) >= LEAST_SAMPLES:
            verdict = "ok" if most <= self.max_slowdown else "slower" if least > self.max_slowdown else verdict
        return Judgement(verdict, old.fps, 100 * (1 - point.fps / old.fps), least, most)

    @cached_property
    def _counterparts(self) -> dict[tuple[str, ...], Point]:
        return {point.identity: point for point in self.sweep.points}


def has_passed(sweep: Sweep, baseline: Baseline | None) -> bool:
    return all(baseline.judge(point).verdict == "ok" if baseline else point.status == "pass" for point in sweep.points)
