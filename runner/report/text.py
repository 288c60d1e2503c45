"""Small pieces of text that several views share."""

import re
from collections.abc import Mapping

from runner.errors import counted, value_text
from runner.result import ExecutorResult, Result

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Returns the text with escapes for control characters, and for whatever XML or UTF-8 would refuse."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def device_list(labels: list[str]) -> str:
    """Returns device labels as text, with consecutive numbers joined into ranges, as in cpu:0-3."""
    ranges: list[tuple[str, int, int]] = []  # The kind, the first number and the last.
    for label in labels:
        kind, _, digits = label.partition(":")
        first = last = int(digits)
        if ranges and ranges[-1][0] == kind and ranges[-1][2] == last - 1:
            _, first, _ = ranges.pop()
        ranges.append((kind, first, last))
    return ", ".join(f"{kind}:{first}" + (f"-{last}" if last > first else "") for kind, first, last in ranges)


def place_of(result: ExecutorResult) -> str:
    """Returns where the executor ran: its devices, and on a cluster its host."""
    return device_list(result.devices) + (f" of {result.host}" if result.host else "")


def golden_summary(result: ExecutorResult) -> str:
    golden = result.golden
    if golden is None:
        return "not compared"
    if golden.updated:
        return "updated"
    if golden.mismatched:
        return f"{golden.mismatched} of {golden.checked} differ"
    return f"{golden.checked} match" if result.status == "pass" or golden.has_passed else "no match"


def summary(result: ExecutorResult) -> list[str]:
    """Returns the lines that tell a test's reader what ran, and where."""
    speed = f"{counted(result.frames, 'frame')} at {rate(result.fps)} frames/s on {place_of(result)}"
    return [speed, f"golden: {golden_summary(result)}"]


def remarks(result: ExecutorResult) -> list[str]:
    """Returns the lines to show besides the status and the message: accuracy, notes and the goldens' findings."""
    golden, lines = result.golden, list(result.notes)
    lines += [f"{result.dropped} of {counted(result.frames, 'frame')} dropped"] if result.dropped else []
    if (accuracy := result.accuracy) and accuracy.metrics:
        lines.insert(0, f"accuracy over {counted(accuracy.frames, 'frame')}: {scores_text(accuracy.metrics)}")
    if golden:
        lines += [f"updated {path}" for path in golden.updated]
        if golden.top1_agreement is not None:
            lines.append(f"top-1 agreement with the golden: {golden.top1_agreement:.2%}")
    return lines


def scores_text(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {score:.4f}" for name, score in metrics.items())


def rate(fps: float) -> str:
    return f"{fps:,.0f}" if fps >= 100 else f"{fps:.1f}"


def values_text(values: Mapping[str, object]) -> str:
    return " ".join(f"{name}={value_text(value)}" for name, value in values.items())


def totals(result: Result) -> str:
    statuses = [executor.status for job in result.jobs for executor in job.executors]
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
    return f"{counted(len(statuses), 'executor')}: {counts}"
