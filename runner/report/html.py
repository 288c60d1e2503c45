"""A Result as one HTML page that needs no other file."""

import base64
import io
import math
from pathlib import Path

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from runner.report import text
from runner.report.result import Exhibit, Result

_COLOUR = "#c62f3e"


def render(result: Result) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"plot": _plot, "data_url": _data_url}
    environment.filters |= {
        view.__name__: view for view in (text.device_list, text.golden_summary, text.rate, text.remarks, text.totals)
    }
    template = environment.from_string((Path(__file__).parent / "report.html").read_text("utf-8"))
    return text.printable(template.render(result=result))


def _data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _plot(exhibit: Exhibit) -> Markup:
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(10, 2.2), layout="constrained")
    axes = figure.subplots()
    frames, errors = zip(*exhibit.errors, strict=True)
    top = max(filter(math.isfinite, errors), default=0) or 1
    heights = [min(error, top * 1.1) for error in errors]
    axes.vlines(frames, 0, heights, color=_COLOUR, linewidth=max(0.8, min(6, 400 / len(frames))))
    if unbounded := [frame for frame, error in exhibit.errors if not math.isfinite(error)]:
        axes.plot(unbounded, [top * 1.1] * len(unbounded), "^", color="black", label="NaN or infinite")
        axes.legend(frameon=False)
    axes.set(xlabel="frame", ylabel=exhibit.measure, ylim=(0, top * 1.2), xlim=(frames[0] - 0.5, frames[-1] + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    svg = io.StringIO()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Markup("<svg" + svg.getvalue().partition("<svg")[2])
