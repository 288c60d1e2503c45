"""Rewrites the tables of keys in docs/ from the models that declare them."""

import re
from pathlib import Path

from runner.accuracy.keys import AccuracyKeys
from runner.frames.sinks.keys import OutputKeys
from runner.frames.sources.keys import InputKeys
from runner.golden.keys import GoldenKeys
from runner.job.model import ExecutorKeys, SweepKeys
from runner.stages.registry import STAGES

DOCS = Path(__file__).parent.parent / "docs"
MODELS = {
    "executor": ExecutorKeys,
    "input": InputKeys,
    "output": OutputKeys,
    "golden": GoldenKeys,
    "accuracy": AccuracyKeys,
    "sweep": SweepKeys,
    **STAGES,
}
TABLE = re.compile(r"<!-- keys: (\w+) -->\n(?:\|.*\n)*")


def table(match: re.Match[str]) -> str:
    inherited = InputKeys.model_fields if match[1] == "golden" else ()
    rows = [(f"`{name}`", *rest) for name, *rest in MODELS[match[1]].help() if name not in inherited]
    rows = [("key", "takes", "default", "meaning"), ("---",) * 4, *rows] if rows else []
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |\n" for row in rows]
    return "".join([f"<!-- keys: {match[1]} -->\n", *lines])


def updated(page: Path) -> str:
    return TABLE.sub(table, page.read_text("utf-8"))


if __name__ == "__main__":
    for page in DOCS.glob("*.md"):
        page.write_text(updated(page), "utf-8")
