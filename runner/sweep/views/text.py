"""The table cells and remarks that a sweep's terminal view and its HTML page share."""

from collections.abc import Iterator, Sequence

from runner.errors import counted, in_units, value_text
from runner.report.text import rate, values_text
from runner.result import METRICS
from runner.sweep.baseline import Baseline, Judgement
from runner.sweep.records import Point, Sweep, rankings, ranks_of

NUMERIC = ("rank", "frames/s", "interval", "p50 ms", "p99 ms", "memory", "change", *METRICS)


def axes_of(points: Sequence[Point]) -> list[str]:
    """Returns the names of the matrix's variables that any of the points has."""
    return list(dict.fromkeys(name for point in points for name in point.vars))


def metrics_of(points: Sequence[Point]) -> list[str]:
    """Returns the names of the accuracy's metrics that any of the points has."""
    return [name for name in METRICS if any(name in point.scores for point in points)]


def table_of(points: Sequence[Point], baseline: Baseline | None) -> tuple[list[str], list[list[str]]]:
    """Returns the headings and rows for one executor's points. Those of the same input are together, fastest first."""
    axes, metrics, ranks = axes_of(points), metrics_of(points), ranks_of(points)
    input_order = {name: at for at, name in enumerate(dict.fromkeys(point.input for point in points))}
    headings = ["rank", *axes, "status", *metrics, "frames/s", "interval", "p50 ms", "p99 ms", "memory", "limit"]
    rows = []
    for point in sorted(points, key=lambda each: (input_order[each.input], ranks.get(each, len(points) + 1))):
        values = (value_text(point.vars[name]) if name in point.vars else "" for name in axes)
        scores = (f"{point.scores[name]:.4f}" if name in point.scores else "" for name in metrics)
        rows.append([str(ranks.get(point, "")), *values, point.status.upper(), *scores, *_measurement_cells(point)])
        rows[-1] += _baseline_cells(baseline.judge(point)) if baseline else []
    return [*headings, "change", "verdict"] if baseline else headings, rows


def remarks_on(points: Sequence[Point], baseline: Baseline | None) -> Iterator[str]:
    for ranking in (each for each in rankings(points) if each[0].flags):
        best, *others = ranking
        is_close = others and best.interval and others[0].interval and others[0].interval.high >= best.interval.low
        yield f"best: {best.flags}" + ("  # rank 2 is within its noise" if is_close else "")
    if noisy := sum(point.is_noisy for point in points):
        yield f"warning: noisy runs at {counted(noisy, 'point')}, marked ~; quieten the machine, or raise min_seconds"
    for point in points:
        name, judgement = values_text(point.vars) or point.executor, baseline and baseline.judge(point)
        if point.message:
            yield f"{name}: {point.message}"
        elif baseline and judgement and judgement.verdict in ("slower", "inconclusive"):
            bounds = f"{judgement.lower_bound:.1f}% to {judgement.upper_bound:.1f}%"
            span = f"{bounds} slower, against {baseline.max_slowdown:g}% allowed"
            yield f"{name}: {judgement.verdict} after {counted(len(point.samples), 'run')}: {span}"
        elif judgement and judgement.verdict == "no counterpart":
            yield f"{name}: the baseline has no such point that passed on {point.device_model}"


def summary_of(sweep: Sweep, baseline: Baseline | None) -> str:
    outcomes = [baseline.judge(point).verdict if baseline else point.status for point in sweep.points]
    counts = ", ".join(f"{outcomes.count(each)} {each}" for each in dict.fromkeys(outcomes))
    against = f" against '{baseline.sweep.label}'" if baseline else ""
    unfinished = "" if sweep.finished else "; 'runner sweep --resume' measures the rest"
    return f"sweep '{sweep.label}', {counted(len(outcomes), 'point')}{against}: {counts}{unfinished}"


def _measurement_cells(point: Point) -> list[str]:
    if not (median_run := point.median_run) or point.fps is None:
        return [""] * 6
    interval = f"{rate(point.interval.low)}-{rate(point.interval.high)}" if point.interval else ""
    latencies = (f"{1000 * each:.3g}" if each < 1 else f"{1000 * each:.0f}" for each in point.latencies)
    return [rate(point.fps), "~" * point.is_noisy + interval, *latencies, in_units(point.peak_memory), median_run.limit]


def _baseline_cells(judgement: Judgement) -> list[str]:
    return ["" if judgement.slowdown is None else f"{-judgement.slowdown:+.1f}%", judgement.verdict]
