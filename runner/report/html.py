"""A Result as one HTML page."""

import base64
import math
from contextlib import nullcontext
from pathlib import Path

from markupsafe import Markup

from runner.report import text
from runner.report.page import plotting, render_page, svg_of
from runner.result import MismatchDetails, Result

_COLOUR = "#c62f3e"


def render(result: Result) -> str:
    views = (text.place_of, text.golden_summary, text.rate, text.remarks, text.scores_text, text.totals)
    filters = {"plot": _plot, "data_url": _data_url, **{view.__name__: view for view in views}}
    executors = [each for job in result.jobs for each in job.executors]
    has_accuracy = any(each.accuracy for each in executors)
    has_plots = any(each.golden and each.golden.exhibit for each in executors)
    with plotting() if has_plots else nullcontext():  # Importing Matplotlib is slow.
        return render_page(Path(__file__).with_name("report.html"), filters, result=result, has_accuracy=has_accuracy)


def _data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _plot(details: MismatchDetails) -> Markup:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(10, 2.2), layout="constrained")
    axes = figure.subplots()
    frames, errors = zip(*details.errors, strict=True)
    top = max(filter(math.isfinite, errors), default=0) or 1
    heights = [min(error, top * 1.1) for error in errors]
    axes.vlines(frames, 0, heights, color=_COLOUR, linewidth=max(0.8, min(6, 400 / len(frames))))
    if unbounded := [frame for frame, error in details.errors if not math.isfinite(error)]:
        axes.plot(unbounded, [top * 1.1] * len(unbounded), "^", color="black", label="NaN or infinite")
        axes.legend(frameon=False)
    axes.set(xlabel="frame", ylabel=details.measure, ylim=(0, top * 1.2), xlim=(frames[0] - 0.5, frames[-1] + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return svg_of(figure)
