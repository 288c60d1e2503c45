import json
import sys
from collections.abc import Iterator
from fractions import Fraction
from itertools import groupby
from typing import Annotated, Any

import typer

from runner.cli.options import Shapes, named_shapes
from runner.errors import counted

# The order of the lines for people. The JSON has every field.
_FIELDS = (
    *("container", "codec", "width", "format", "matrix", "range", "tags", "hdr", "pixel_aspect", "interlaced"),
    *("dtype", "shape", "tensors", "rate", "frames", "seconds", "sound", "hash", "md5", "layouts", "sources", "fields"),
    *("inputs", "outputs", "last_tensors", "tried_with", "can_run", "metadata", "bytes", "candidates"),
)
_LABELS = {"width": "size", "candidates": "may hold"}
_LONGEST_METADATA = 100


def probe(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Clips, photos, raw files, goldens, models or folders.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Prints the facts as JSON.")] = False,
    count: Annotated[
        bool, typer.Option("--count", help="Counts a video's frames, which may take as long as decoding it.")
    ] = False,
    shape: Shapes = None,
) -> None:
    """Tells what a clip, photo, raw file, golden or model holds."""
    from runner.probe.files import probe_path
    from runner.report.text import printable

    shapes, found, has_failed = named_shapes(shape), [], False
    notes: list[str] = []
    for facts in (facts for text in files for facts in probe_path(text, shapes, count, notes)):
        has_failed |= "error" in facts
        if as_json:
            found.append(facts)
            continue
        if "kind" in facts:
            print(printable("\n".join(_describe(facts))), flush=True)
        if "error" in facts:
            print(f"error: {printable(facts['error'])}", file=sys.stderr)
    if as_json:
        print(json.dumps({"version": 1, "files": found, "notes": notes}, indent=2))
    else:
        for note in notes:
            print(f"note: {printable(note)}")
    raise typer.Exit(int(has_failed))


def _describe(facts: dict[str, Any]) -> Iterator[str]:
    yield f"{facts['path']}: {facts['kind']}"
    rows = {_LABELS.get(name, name.replace("_", " ")): _lines(name, facts) for name in _FIELDS if name in facts}
    width = max(map(len, rows), default=0)
    for label, lines in rows.items():
        yield from (f"  {'' if at else label:{width}}  {line}" for at, line in enumerate(lines))


def _lines(name: str, facts: dict[str, Any]) -> list[str]:
    value = facts[name]
    match name:
        case "width":
            return [f"{value}x{facts['height']}"]
        case "format" if facts.get("stored_format") not in (None, value):
            return [f"{value}, from the file's {facts['stored_format']}"]
        case "tags":
            return [", ".join(f"{tag} {text}" for tag, text in value.items()) or "none"]
        case "rate" if "/" in value:
            return [f"{value} ({float(Fraction(value)):.5g})"]
        case "frames" if not facts.get("frames_are_counted", True):
            return [f"{f'about {value}' if value else 'not stated'}; --count counts them"]
        case "sound":
            return [f"{each['codec']}, {each['rate']} Hz, {counted(each['channels'], 'channel')}" for each in value]
        case "shape":
            return [_shape(value)]
        case "tensors" | "inputs" | "outputs" | "last_tensors":
            return [
                each["name"] + (f": {each['dtype']} {_shape(each['shape'])}" if each["dtype"] else "") for each in value
            ]
        case "layouts":
            return list(value)
        case "fields":
            return [", ".join(value)]
        case "can_run":
            return ["yes" if value else f"{'unknown' if value is None else 'no'}: {facts['problem']}"]
        case "metadata":
            return [_shortened(f"{key}: {' '.join(text.split())}") for key, text in value.items()]
        case "candidates":
            return list(_candidates(value)) or ["no common size and format; it may have a header, or padded rows"]
    return [str(value)]


def _shape(sides: list[int | None] | None) -> str:
    return "of any shape" if sides is None else f"[{', '.join(str(side or 'any') for side in sides)}]"


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_METADATA else f"{text[:_LONGEST_METADATA]}..."


def _candidates(candidates: list[dict[str, Any]]) -> Iterator[str]:
    for size, group in groupby(candidates, lambda each: f"{each['width']}x{each['height']}"):
        for at, each in enumerate(group):
            yield f"{'' if at else size:9}  {counted(each['frames'], 'frame')} of {', '.join(each['formats'])}"
