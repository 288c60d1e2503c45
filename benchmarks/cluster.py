"""Two Dask workers on a core each against one, and what a task costs."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from benchmarks.contenders import seconds_of
from benchmarks.work import FRAMES, HEIGHT, WIDTH, write_clip
from benchmarks.work import WORK as FRAME_WORK
from scripts.rack import Rack

HEADINGS = ("work", "two workers", "one worker", "ratio")
WORK = ("cluster", "tasks")
Row = tuple[str, ...]
Timed = Callable[..., float]
_FRAMES_A_SECOND, _TINY_TASKS, _ROUNDS = 200, 40, 3


def rows(name: str, folder: Path, seconds: float, repeats: int) -> Iterator[Row]:
    def run(rack: Rack | None, executors: list[dict], *flags: str) -> float:
        """A whole command, with a job for each executor."""
        jobs = [folder / f"{number}.yaml" for number in range(len(executors))]
        for job, executor in zip(jobs, executors, strict=True):
            job.write_text(json.dumps({"executors": [executor]}))
        cluster = ["--cluster", rack.address] if rack else []
        return seconds_of([sys.executable, "-m", "runner", "run", *jobs, "--quiet", *cluster, *flags])

    (folder / "one").mkdir()
    (folder / "two").mkdir()
    with Rack(folder / "two", 2, PYTHONPATH=os.getcwd()) as two, Rack(folder / "one", 1, PYTHONPATH=os.getcwd()) as one:
        yield from (
            _blurs(run, two, one, folder, seconds, repeats) if name == "cluster" else _tasks(run, two, one, repeats)
        )


def _blurs(run: Timed, two: Rack, one: Rack, folder: Path, seconds: float, repeats: int) -> Iterator[Row]:
    write_clip(blur := FRAME_WORK["blur"], clip := folder / "clip.raw")
    frames = max(round(seconds * _FRAMES_A_SECOND), FRAMES) // 2 * 2
    source = {"path": str(clip), "format": blur.format, "size": f"{WIDTH}x{HEIGHT}", "loop": True, "frames": frames}
    whole = {"input": source, "pipeline": blur.pipeline}
    halves, checked = [whole | {"input": source | {"frames": frames // 2}}] * 2, whole | {"golden": "golden.framehash"}
    smaller = whole | {"pipeline": [*blur.pipeline, {"resize": {"size": "480x270"}}], "output": "out.raw"}
    run(None, [checked], "--update-golden")
    for name, spread, alone in (
        ("two jobs", halves, halves),
        ("two shards, checked by a .framehash", [checked | {"shards": 2}], [checked]),
        ("two shards, written to one file at 480x270", [smaller | {"shards": 2}], [smaller]),
    ):
        turns = [(frames / run(two, spread), frames / run(one, alone)) for _ in range(repeats)]
        ours, single = map(median, zip(*turns, strict=True))
        yield f"blur, {name}", f"{ours:.0f}", f"{single:.0f}", f"{ours / single:.2f}x"


def _tasks(run: Timed, two: Rack, one: Rack, repeats: int) -> Iterator[Row]:
    tiny = {"input": {"pattern": "noise", "format": "gray", "size": "8x8", "frames": _TINY_TASKS}, "pipeline": ["flip"]}
    firsts = [median(run(rack, [tiny]) for _ in range(repeats + 2)) for rack in (two, one)]
    yield "a command with one tiny job, seconds", *(f"{each:.2f}" for each in firsts), ""
    for name, executors in (("job", [tiny] * _TINY_TASKS), ("shard", [tiny | {"shards": _TINY_TASKS}])):
        totals = [median(run(rack, executors) for _ in range(repeats)) for rack in (two, one)]
        costs = (1000 * (total - first) / _TINY_TASKS for total, first in zip(totals, firsts, strict=True))
        yield f"each further tiny {name}, ms", *(f"{cost:.0f}" for cost in costs), ""
    few, many = (_serial_seconds(one, partial(run, one, [tiny | {"shards": count}])) for count in (2, _TINY_TASKS))
    for name, less, more in zip(("submitter", "scheduler"), few, many, strict=True):
        yield f"of that, the {name}'s processor time, ms", "", f"{1000 * (more - less) / (_TINY_TASKS - 2):.1f}", ""


def _serial_seconds(rack: Rack, command: Callable[[], object]) -> tuple[float, float]:
    """What more nodes would not share: the processor time that a command takes itself, and that of the scheduler."""

    def spent() -> tuple[float, float]:
        return sum(os.times()[2:4]), sum(psutil.Process(rack.scheduler.pid).cpu_times()[:2])

    before = spent()
    for _ in range(_ROUNDS):
        command()
    return tuple((after - each) / _ROUNDS for each, after in zip(before, spent(), strict=True))
