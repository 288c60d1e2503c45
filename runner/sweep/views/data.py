"""A sweep as JSON and as CSV."""

import csv
import io
import json
from typing import Any

from runner.frames.sinks.records import cell
from runner.result import plain
from runner.sweep.baseline import Baseline
from runner.sweep.records import Point, Sweep, ranks_of
from runner.sweep.views.text import axes_of, metrics_of

VERSION = 1
_FIELDS_OF_MEDIAN_RUN = ("batch", "depth", "device_memory", "limit", "steps", "launches")


def as_json(sweep: Sweep, baseline: Baseline | None) -> str:
    facts = {name: getattr(sweep, name) for name in ("label", "started", "finished", "host", "git_commit", "versions")}
    against = baseline and {"label": baseline.sweep.label, "max_slowdown": baseline.max_slowdown}
    record = {"version": VERSION, **facts, "baseline": against, "points": _records(sweep, baseline)}
    return json.dumps(plain(record), indent=2) + "\n"


def as_csv(sweep: Sweep, baseline: Baseline | None) -> str:
    """Returns a row for each point, with a column for each variable and metric, and without the breakdown by launch."""
    rows, axes, metrics = [], axes_of(sweep.points), metrics_of(sweep.points)
    for record in _records(sweep, baseline):
        names, values = {name: record.pop(name) for name in ("job", "executor")}, record.pop("vars")
        used = {f"{name}_used": record.pop(name) for name in ("batch", "depth")}
        scores = record.pop("accuracy") or {}
        rest = {name: value for name, value in record.items() if name != "launches"} | used
        rest |= {name: scores.get(name) for name in metrics}
        rows.append(
            names | {f"vars.{name}" if name in rest | names else name: values.get(name) for name in axes} | rest
        )
    text = io.StringIO()
    csv.writer(text).writerows([rows[0], *(map(cell, row.values()) for row in rows)])
    return text.getvalue()


def _records(sweep: Sweep, baseline: Baseline | None) -> list[dict[str, Any]]:
    ranks = ranks_of(sweep.points)
    return [_record(point, ranks.get(point), baseline) for point in sweep.points]


def _record(point: Point, rank: int | None, baseline: Baseline | None) -> dict[str, Any]:
    median_run, judgement = point.median_run, baseline and baseline.judge(point)
    return {
        **{name: getattr(point, name) for name in ("job", "executor", "vars", "status", "fps")},
        "samples": point.rates,
        **dict(zip(("fps_low", "fps_high", "confidence"), point.interval or (None,) * 3, strict=True)),
        "noisy": point.is_noisy,
        "rank": rank,
        "accuracy": point.scores or None,
        **dict(zip(("latency_p50", "latency_p99"), point.latencies if median_run else (None,) * 2, strict=True)),
        "peak_memory": point.peak_memory if median_run else None,
        **{name: median_run and getattr(median_run, name) for name in _FIELDS_OF_MEDIAN_RUN},
        **{name: getattr(point, name) for name in ("flags", "devices", "device_model", "driver", "message")},
        **{name: judgement and getattr(judgement, name) for name in ("verdict", "baseline_fps", "slowdown")},
    }
