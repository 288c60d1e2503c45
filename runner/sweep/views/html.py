"""A sweep as one HTML page."""

from collections.abc import Sequence
from pathlib import Path

from runner.report.page import render_page
from runner.sweep.baseline import Baseline, has_passed
from runner.sweep.records import Sweep
from runner.sweep.views import text as sweep_text
from runner.sweep.views.plots import plots_of


def render(sweep: Sweep, baseline: Baseline | None, history: Sequence[Sweep]) -> str:
    sections = [
        {
            "name": " / ".join(names),
            "hardware": dict.fromkeys(f"{point.device_model}, {point.driver}" for point in points),
            "table": sweep_text.table_of(points, baseline),
            "remarks": list(sweep_text.remarks_on(points, baseline)),
            "plots": list(plots_of(points, history)),
            "best": max((point for point in points if point.fps), key=lambda point: point.fps or 0, default=None),
        }
        for names, points in sweep.by_executor().items()
    ]
    status, summary = "pass" if has_passed(sweep, baseline) else "fail", sweep_text.summary_of(sweep, baseline)
    return render_page(
        Path(__file__).with_name("sweep.html"),
        {},
        sweep=sweep,
        status=status,
        summary=summary,
        sections=sections,
        numeric=sweep_text.NUMERIC,
    )
