"""Sums up the comparisons of a run, in constant memory."""

import copy
import math
from collections.abc import Callable
from dataclasses import asdict, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any

from runner.errors import counted
from runner.frames.frames import Origin
from runner.golden.compare import Comparison
from runner.golden.keys import GoldenKeys
from runner.golden.worst_files import WorstFiles
from runner.result import GoldenResult, Mismatch, MismatchDetails, Picture, restored
from runner.storage.state import State

_MOST_POINTS = 1024
# The attributes that a checkpoint saves, by their keys in it. Released checkpoints have these keys.
_SAVED = {
    **{name: name for name in ("problems", "problem_count", "top1", "_needed_atol", "_severity", "_errors")},
    "_stretch": "_frames_per_point",
}


class Tally:
    """The totals of a run's comparisons: counts, extremes, the first and worst mismatch, and a plot of the errors."""

    def __init__(self, keys: GoldenKeys) -> None:
        self.result = GoldenResult()
        self.problems: list[str] = []  # Failures that no tolerance excuses, such as a different number of frames.
        self.problem_count = 0
        self.top1: list[int] = [0, 0]  # The numbers of records whose top label agreed, and that were compared.
        self.wrong_records = WorstFiles(one_per_file=False)
        self._keys = keys
        self._needed_atol: float | None = 0
        self._severity: tuple[float, float] = (-1, -1)
        self._pictures: Callable[[], list[Picture]] = list
        self._errors: list[tuple[int, float]] = []
        self._frames_per_point = 1

    def add_equal(self, origin: Origin, has_size: bool = True) -> None:
        """Counts frames whose bytes are identical to their golden's. Checksums pass `has_size=False`."""
        if has_size:
            self.result.max_abs_error = self.result.max_abs_error or 0
        self._plot(origin, 0)

    def add(self, origin: Origin, found: Comparison) -> bool:
        """Counts one compared frame, and returns whether it is the worst so far."""
        result = self.result
        result.max_abs_error = _extreme(max, result.max_abs_error, found.error)
        result.min_psnr = _extreme(min, result.min_psnr, found.psnr)
        result.min_ssim = _extreme(min, result.min_ssim, found.ssim)
        self._plot(origin, bool(found.miss) if found.error is None else found.error)
        if found.miss is None:
            return False
        result.mismatched += 1
        is_measured = found.needed_atol is not None or found.psnr is not None or found.ssim is not None
        if self._needed_atol is not None:
            self._needed_atol = max(self._needed_atol, found.needed_atol or 0) if is_measured else None
        if not found.is_tolerable:
            self.problem(f"{_frame(found.miss)}: {found.miss.reason}")
        if result.first is None:
            result.first, result.first_mismatch = found.miss, found.miss.frame
        severity = self._severity_of(found)
        if severity <= self._severity:
            return False
        self._severity, result.worst = severity, found.miss
        return True

    def problem(self, text: str) -> None:
        self.problem_count += 1
        if len(self.problems) < 3:
            self.problems.append(text)

    def copy(self) -> "Tally":
        """Returns a tally that can be given more problems and be finished, with no effect on this one."""
        other = copy.copy(self)
        other.result, other.problems = replace(self.result), self.problems.copy()
        return other

    def set_pictures(self, pictures: Callable[[], list[Picture]]) -> None:
        """Sets the function that renders the worst frame so far. It is called only if a report needs the pictures."""
        self._pictures = pictures

    @property
    def too_many_mismatched(self) -> bool:
        return self.result.mismatched > self._keys.max_bad_frames * self.result.checked * (1 + 1e-12)

    @property
    def passed(self) -> bool:
        return self.result.checked > 0 and not self.problem_count and not self.too_many_mismatched

    def finish(self, with_details: bool) -> GoldenResult:
        result = self.result
        result.wrong_files = [file for file, _ in self.wrong_records.listed()]
        if self.top1[1]:
            result.top1_agreement = self.top1[0] / self.top1[1]
        if self.too_many_mismatched and not self.problem_count:
            result.passing_tolerance = self._passing_tolerance()
        if with_details and result.mismatched:
            measure = "frame differs" if result.max_abs_error is None else "largest difference"
            result.exhibit = MismatchDetails(self._pictures(), measure, self._errors)
        return result

    def state(self) -> State:
        """Returns the state for a checkpoint, which leaves out the pictures of the worst frame."""
        saved = {key: copy.copy(getattr(self, name)) for key, name in _SAVED.items()}
        return saved | {"result": asdict(replace(self.result, exhibit=None)), "wrong": self.wrong_records.state()}

    def resume(self, state: State) -> None:
        vars(self).update({name: state[key] for key, name in _SAVED.items()})
        self._severity, self._errors = tuple(state["_severity"]), list(map(tuple, state["_errors"]))
        self.result = restored(GoldenResult, state["result"])
        if "wrong" in state:  # Version 0.1 did not save them.
            self.wrong_records.resume(state["wrong"])

    def explanation(self, golden: str = "the golden") -> str:
        """Returns the reasons that the comparison did not pass, one on each line."""
        result, lines = self.result, self.problems.copy()
        if self.problem_count > len(lines):
            lines.append(f"and {self.problem_count - len(lines)} more like these")
        if (
            self.too_many_mismatched
            and result.first
            and result.worst
            and not any(result.first.reason in line for line in lines)
        ):
            how_many = f"{result.mismatched} of {counted(result.checked, 'frame')}"
            lines += [
                f"frame {result.first.frame} differs from {golden} ({how_many})",
                f"first: {detail(result.first)}",
            ]
            if result.worst.frame != result.first.frame:
                lines.append(f"worst: {detail(result.worst)}")
            if result.passing_tolerance:
                lines.append("would pass with " + ", ".join(f"{k}: {v}" for k, v in result.passing_tolerance.items()))
        return "\n".join(lines) or "no frame was compared"

    def _severity_of(self, found: Comparison) -> tuple[float, float]:
        assert found.miss is not None
        if found.is_misclassified:
            return math.inf, math.inf
        if found.needed_atol is not None:
            return found.needed_atol, found.miss.missed or 0
        if found.psnr is not None:
            return 10 ** min(-found.psnr / 10, 300), 0
        return (math.inf if found.ssim is None else 1 - found.ssim), 0

    def _passing_tolerance(self) -> dict[str, float] | None:
        """Returns the tolerances that would pass, rounded towards passing so that they can be pasted into the job."""
        keys, result, needed = self._keys, self.result, {}
        if self._needed_atol is None:
            return None
        if self._needed_atol > keys.atol:
            needed["atol"] = _rounded(self._needed_atol, ROUND_CEILING, 3)
        for name in ("min_psnr", "min_ssim"):
            asked, least = getattr(keys, name), getattr(result, name)
            if asked is not None and least is not None and least < asked:
                needed[name] = _rounded(least, ROUND_FLOOR, 5)
        return needed if needed and all(0 <= value < 3e38 for value in needed.values()) else None

    def _plot(self, origin: Origin, error: float) -> None:
        """Counts frames and plots their error.

        Each point is the worst of a group of frames, and the group's size doubles whenever there are too many points.
        """
        done = 0
        while done < origin.count:
            if self.result.checked % self._frames_per_point:
                self._errors[-1] = (self._errors[-1][0], max(self._errors[-1][1], error))
            else:
                if len(self._errors) == _MOST_POINTS:
                    pairs = zip(self._errors[::2], self._errors[1::2], strict=True)
                    self._errors = [(a[0], max(a[1], b[1])) for a, b in pairs]
                    self._frames_per_point *= 2
                self._errors.append((origin.first + done, float(error)))
            taken = min(origin.count - done, self._frames_per_point - self.result.checked % self._frames_per_point)
            done += taken
            self.result.checked += taken


def _extreme(pick: Callable[..., Any], a: float | None, b: float | None) -> float | None:
    return pick((value for value in (a, b) if value is not None), default=None)


def _rounded(value: float, rounding: str, digits: int) -> float:
    if isinstance(value, int) or not math.isfinite(value):
        return value
    return float(Context(prec=digits, rounding=rounding).create_decimal(value))


def _frame(mismatch: Mismatch) -> str:
    return f"frame {mismatch.frame} ({mismatch.source})"


def position(
    plane: int | None, x: int, y: int | None, channel: str | None = None, index: list[int] | None = None
) -> str:
    return f"plane {plane} ({channel}), x {x}, y {y}" if index is None else f"index {index}"


def detail(mismatch: Mismatch) -> str:
    if mismatch.x is None:
        return f"{_frame(mismatch)}: {mismatch.reason}"
    where = position(mismatch.plane, mismatch.x, mismatch.y, mismatch.channel, mismatch.index)
    values = (f"{value:.9g}" if isinstance(value, float) else value for value in (mismatch.output, mismatch.golden))
    return f"{_frame(mismatch)}, {where}: {', expected '.join(map(str, values))}; {mismatch.reason}"
