"""Template and plot helpers that the HTML reports share. Each page is self-contained."""

import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from runner.report.text import printable

_STYLE: dict[Any, Any] = {
    **{"svg.fonttype": "none", "text.parse_math": False, "font.size": 9, "legend.frameon": False},
    **{"axes.spines.top": False, "axes.spines.right": False},
}


def render_page(template: Path, filters: Mapping[str, Callable[..., Any]], **values: Any) -> str:
    loader = FileSystemLoader([template.parent, Path(__file__).parent])
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= filters
    return printable(environment.get_template(template.name).render(values))


@contextmanager
def plotting() -> Iterator[None]:
    from matplotlib import rc_context

    # Matplotlib warns of glyphs that its own font lacks, though the browser's font draws the text.
    with rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        yield


def svg_of(figure: Any) -> Markup:
    svg = io.StringIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Markup("<svg" + svg.getvalue().partition("<svg")[2])
