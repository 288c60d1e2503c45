"""Measures the cost of checkpoints, with an executor in this process that writes to the working folder's disk."""

import math
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

from benchmarks.timing import compared
from benchmarks.work import FRAMES, HEIGHT, WIDTH, write_clip
from benchmarks.work import WORK as FRAME_WORK
from runner.checkpoint import checkpoints
from runner.compute.probe import take_inventory
from runner.executor.attempt import Attempt
from runner.job.loader import load_jobs
from runner.process.progress import Progress
from runner.supervisor.preflight import check_jobs
from runner.task.task import Options

HEADINGS = ("work", "with checkpoints", "without", "ratio", "spread")
WORK = ("checkpoints",)


def rows(name: str, folder: Path, seconds: float, repeats: int) -> Iterator[tuple[str, ...]]:
    usual = checkpoints.INTERVAL_SECONDS
    for work in (FRAME_WORK["blur"], FRAME_WORK["prep"]):
        write_clip(work, clip := folder / "clip.raw")
        source = {"path": str(clip), "format": work.format, "size": f"{WIDTH}x{HEIGHT}", "loop": True, "frames": FRAMES}
        executor = {"devices": "cpu", "input": source, "pipeline": work.pipeline}
        source["frames"] = round(_rate(executor, usual) * seconds)
        turns = [(_rate(executor, usual), _rate(executor, math.inf)) for _ in range(repeats)]
        saving, plain, *ratios = compared(turns)
        yield f"{work.name}, written", f"{saving:.0f}", f"{plain:.0f}", *ratios


def _rate(executor: dict, interval: float) -> float:
    checkpoints.INTERVAL_SECONDS = interval
    with tempfile.TemporaryDirectory(dir=".") as folder:
        jobs = load_jobs([{"executors": [executor | {"output": f"{folder}/out.raw"}]}], {})
        task = check_jobs(jobs, take_inventory(), (), Options())[0].executors[0].task
        attempt = Attempt(SimpleNamespace(notify=sys.exit, standard_output=1), task, Progress())
        attempt.run()
        task.store.discard()
    return attempt.result.fps
