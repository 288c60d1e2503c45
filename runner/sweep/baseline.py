"""Compares each point of a sweep with its counterpart in an earlier sweep, to find slowdowns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from runner.sweep.records import Point, Sweep
from runner.sweep.statistics import ratio_bounds

Verdict = Literal["ok", "slower", "inconclusive", "no counterpart", "failed"]
MIN_SAMPLES = 3


class Judgement(NamedTuple):
    verdict: Verdict
    baseline_fps: float | None = None
    slowdown: float | None = None  # In percent, as are its confidence bounds below.
    lower_bound: float | None = None
    upper_bound: float | None = None


@dataclass(frozen=True)
class Baseline:
    """An earlier sweep, and the slowdown in percent that is allowed against it."""

    sweep: Sweep
    max_slowdown: float

    def judge(self, point: Point) -> Judgement:
        if point.status != "pass" or point.fps is None:
            return Judgement("failed")
        old = self._counterparts.get(point.identity)
        if old is None or old.fps is None or old.is_below_bound:
            return Judgement("no counterpart")
        upper_bound, lower_bound = (100 * (1 - ratio) for ratio in ratio_bounds(point.rates, old.rates))
        verdict: Verdict = "inconclusive"
        if len(point.rates) >= MIN_SAMPLES:
            if upper_bound <= self.max_slowdown:
                verdict = "ok"
            elif lower_bound > self.max_slowdown:
                verdict = "slower"
        return Judgement(verdict, old.fps, 100 * (1 - point.fps / old.fps), lower_bound, upper_bound)

    @cached_property
    def _counterparts(self) -> dict[tuple[str, ...], Point]:
        return {point.identity: point for point in self.sweep.points}


def has_passed(sweep: Sweep, baseline: Baseline | None) -> bool:
    return all(baseline.judge(point).verdict == "ok" if baseline else point.status == "pass" for point in sweep.points)
