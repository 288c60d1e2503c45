"""The plots of one executor's points, for a sweep's HTML page."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from runner.errors import value_text
from runner.report.page import plotting, svg_of
from runner.report.text import rate, values_text
from runner.sweep.records import Point, Sweep
from runner.sweep.views.text import axes_of, metrics_of

_MAX_LINES, _MAX_BARS, _MAX_CELLS_LABELLED = 8, 40, 150
_MAX_LABEL_LENGTH = 40
_MAX_POINTS_LABELLED = 12


def plots_of(points: Sequence[Point], history: Sequence[Sweep]) -> Iterator[tuple[str, Markup, bool]]:
    """Yields each plot's caption, its SVG, and whether it needs the page's whole width."""
    timed = [point for point in points if point.fps]
    varying = [name for name in axes_of(timed) if len(_values(timed, name)) > 1]
    with plotting():
        metrics = metrics_of(timed)
        bounded = [name for name in metrics if any(each.accuracy and name in each.accuracy.bounds for each in timed)]
        for name in bounded or metrics[:1]:
            yield f"Throughput against accuracy, as {name}", _plot_against_accuracy(timed, name, varying), True
        for name in varying:
            caption = f"Throughput against {name}, with each median's interval"
            yield caption, _plot_against_variable(timed, name, varying), False
        if varying[1:]:
            widest = sorted(varying, key=lambda name: -len(_values(timed, name)))[:2]
            others = ", at the best of the other variables" if varying[2:] else ""
            yield f"Frames a second by {' and '.join(widest)}{others}", _plot_heat_map(timed, *widest), False
        if timed:
            yield (
                "Time a frame, by step. Steps overlap, so a bar may exceed the marked time between frames",
                _plot_time_by_step(timed),
                True,
            )
        if timed and history[1:]:
            yield "Throughput by label", _plot_history(timed, history), True


def _shorten(text: str) -> str:
    return (
        text
        if len(text) <= _MAX_LABEL_LENGTH
        else f"{text[: _MAX_LABEL_LENGTH // 2]}…{text[1 - _MAX_LABEL_LENGTH // 2 :]}"
    )


def _value(point: Point, name: str) -> str:
    return value_text(point.vars.get(name, ""))


def _values(points: Sequence[Point], name: str) -> list[str]:
    return list(dict.fromkeys(_value(point, name) for point in points))


def _axes(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained").subplots()


def _plot_lines(axes: Any, lines: dict[str, dict[int, Point]], ticks: list[str], name: str) -> Markup:
    """Draws the fastest few lines, with error bars. A line maps positions in `ticks` to its points."""
    fastest = sorted(lines, key=lambda label: -max(point.fps or 0 for point in lines[label].values()))[:_MAX_LINES]
    drawn = {}
    for label in (label for label in lines if label in fastest):
        positions, points = zip(*sorted(lines[label].items()), strict=True)
        rates = np.array([point.fps for point in points])
        bounds = np.array([point.interval[:2] if point.interval else (point.fps,) * 2 for point in points])
        drawn[label] = axes.errorbar(positions, rates, abs(bounds.T - rates), marker="o", markersize=4, capsize=3)
    is_crowded = len(ticks) * max(map(len, ticks)) > 9 * axes.figure.get_figwidth()
    axes.set_xticks(
        range(len(ticks)), list(map(_shorten, ticks)), **{"rotation": 30, "ha": "right"} if is_crowded else {}
    )
    axes.set(xlabel=name, ylabel="frames/s", xlim=(-0.3, len(ticks) - 0.7), ylim=(0, axes.get_ylim()[1] * 1.05))
    if any(drawn):
        title = f"the fastest {_MAX_LINES} of {len(lines)}" if len(lines) > _MAX_LINES else None
        axes.figure.legend(drawn.values(), map(_shorten, drawn), loc="outside right upper", title=title)
    return svg_of(axes.figure)


def _plot_against_variable(points: Sequence[Point], name: str, varying: Sequence[str]) -> Markup:
    values, lines = _values(points, name), defaultdict[str, dict[int, Point]](dict)
    for point in points:
        others = {other: value for other, value in point.vars.items() if other != name and other in varying}
        lines[values_text(others)][values.index(_value(point, name))] = point
    return _plot_lines(_axes(6, 3), lines, values, name)


def _plot_against_accuracy(points: Sequence[Point], metric: str, varying: Sequence[str]) -> Markup:
    """Draws each point and the bound. Of many points, only those more accurate than every faster one get a label."""
    axes, points = _axes(12, 3.6), [point for point in points if metric in point.scores]
    for is_below, label, style in ((False, "ranked", "oC0"), (True, "below a bound", "xC3")):
        if own := [point for point in points if point.is_below_bound == is_below]:
            axes.plot([each.scores[metric] for each in own], [each.fps for each in own], style, label=label)
    if bounds := {point.accuracy.bounds.get(metric) for point in points if point.accuracy} - {None}:
        lines = [axes.axvline(bound, color="gray", linestyle="--", linewidth=1) for bound in bounds]
        lines[0].set_label(f"min_{metric}")
    labelled, best_score = [], -1.0
    for point in sorted(points, key=lambda each: -(each.fps or 0)):
        if len(points) <= _MAX_POINTS_LABELLED or point.scores[metric] > best_score:
            labelled.append(point)
        best_score = max(best_score, point.scores[metric])
    for point in labelled[:_MAX_POINTS_LABELLED]:
        text = _shorten(values_text({name: value for name, value in point.vars.items() if name in varying}))
        axes.annotate(text, (point.scores[metric], point.fps), (0, 5), textcoords="offset points", ha="center")
    axes.margins(x=0.2)
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.set(xlabel=metric, ylabel="frames/s", ylim=(0, max(point.fps or 0 for point in points) * 1.15))
    axes.figure.legend(loc="outside right upper")
    return svg_of(axes.figure)


def _plot_history(points: Sequence[Point], history: Sequence[Sweep]) -> Markup:
    names = {point.identity: values_text(point.vars) for point in points}
    lines = defaultdict[str, dict[int, Point]](dict)
    for position, sweep in enumerate(history):
        for point in (each for each in sweep.points if each.identity in names and each.fps):
            lines[names[point.identity]][position] = point
    return _plot_lines(_axes(12, 3.2), lines, [sweep.label for sweep in history], "label")


def _plot_heat_map(points: Sequence[Point], across: str, down: str) -> Markup:
    columns, rows, axes = _values(points, across), _values(points, down), _axes(6, 3)
    cells = np.full((len(rows), len(columns)), np.nan)
    for point in points:
        at = rows.index(_value(point, down)), columns.index(_value(point, across))
        cells[at] = np.fmax(cells[at], point.fps or 0)
    mesh = axes.pcolormesh(range(len(columns)), range(len(rows)), cells, cmap="Blues", vmin=0, edgecolors="white")
    for (row, column), fps in np.ndenumerate(cells) if cells.size <= _MAX_CELLS_LABELLED else ():
        if fps > 0:
            axes.text(
                column, row, rate(fps), ha="center", va="center", color="white" if mesh.norm(fps) > 0.6 else "black"
            )
    axes.set_xticks(range(len(columns)), list(map(_shorten, columns)))
    axes.set_yticks(range(len(rows)), list(map(_shorten, rows)))
    axes.set(xlabel=across, ylabel=down)
    axes.invert_yaxis()
    return svg_of(axes.figure)


def _plot_time_by_step(points: Sequence[Point]) -> Markup:
    fastest = sorted(points, key=lambda point: -(point.fps or 0))[:_MAX_BARS]
    runs = {
        values_text(point.vars) or point.executor: point.median_run
        for point in points
        if point in fastest and point.median_run
    }
    axes, bar_ends, drawn = _axes(12, max(0.9 + 0.24 * len(runs), 2)), np.zeros(len(runs)), {}
    for step in dict.fromkeys(step for run in runs.values() for step in run.steps):
        times = np.array([1000 * run.steps.get(step, 0) for run in runs.values()])
        drawn[_shorten(step)] = axes.barh(range(len(runs)), times, left=bar_ends)
        bar_ends = bar_ends + times
    (drawn["between frames"],) = axes.plot(
        [1000 / run.fps for run in runs.values()], range(len(runs)), "k|", markersize=14
    )
    axes.set_yticks(range(len(runs)), list(map(_shorten, runs)))
    axes.set(xlabel="ms a frame", ylim=(len(runs) - 0.4, -0.6))
    axes.figure.legend(drawn.values(), drawn, loc="outside right upper")
    return svg_of(axes.figure)
