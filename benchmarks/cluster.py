"""Compares two Dask workers, on a core each, with one worker, and measures the overhead of a task."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks.contenders import seconds_of
from benchmarks.timing import compared
from benchmarks.work import FRAMES, HEIGHT, WIDTH, write_clip
from benchmarks.work import WORK as FRAME_WORK
from scripts.rack import Rack

HEADINGS = ("work", "two workers", "one worker", "ratio", "spread")
WORK = ("cluster", "tasks")
Row = tuple[str, ...]
_FRAMES_A_SECOND, _TINY_TASKS, _ROUNDS = 200, 40, 3
_RUN = [sys.executable, "-m", "runner", "run", "--quiet"]
_NOISE = {"pattern": "noise", "format": "gray", "size": "8x8", "frames": _TINY_TASKS}
_TINY = {"devices": "cpu", "input": _NOISE, "pipeline": ["flip"]}


def rows(name: str, folder: Path, seconds: float, repeats: int) -> Iterator[Row]:
    return _blurs(folder, seconds, repeats) if name == "cluster" else _tasks(folder, repeats)


def _jobs(folder: Path, executors: list[dict]) -> list[Path]:
    jobs = [folder / f"{number}.yaml" for number in range(len(executors))]
    for job, executor in zip(jobs, executors, strict=True):
        job.write_text(json.dumps({"executors": [executor]}))
    return jobs


def _run(folder: Path, rack: Rack | None, executors: list[dict], *flags: str) -> float:
    """Returns the seconds that a whole `runner run` takes, with a job for each executor."""
    cluster = ["--cluster", rack.address] if rack else []
    return seconds_of([*_RUN, *_jobs(folder, executors), *cluster, *flags])


def _run_by_hand(folder: Path, cores: int, executors: list[dict]) -> float:
    """Returns the seconds that the jobs take without Dask, divided among one command for each core.

    That is the best scaling that the machine itself allows.
    """
    jobs, pins = _jobs(folder, executors), sorted(os.sched_getaffinity(0))[:cores]
    commands = [["taskset", "-c", str(core), *_RUN, *jobs[at::cores]] for at, core in enumerate(pins)]
    began = time.perf_counter()
    with ThreadPoolExecutor(cores) as threads:
        list(threads.map(seconds_of, commands))
    return time.perf_counter() - began


@contextmanager
def _warm_rack(folder: Path, workers: int) -> Iterator[Rack]:
    """Yields a cluster that has already run a tiny job for each worker.

    Only one cluster exists at a time, since an idle scheduler or worker takes several percent of a core.
    """
    path = os.pathsep.join(filter(None, [os.getcwd(), os.environ.get("PYTHONPATH")]))
    with TemporaryDirectory(dir=folder) as own, Rack(Path(own), workers, PYTHONPATH=path) as rack:
        _run(folder, rack, [_TINY] * workers)
        yield rack


def _blurs(folder: Path, seconds: float, repeats: int) -> Iterator[Row]:
    write_clip(blur := FRAME_WORK["blur"], clip := folder / "clip.raw")
    frames = max(round(seconds * _FRAMES_A_SECOND), FRAMES) // 2 * 2
    source = {"path": str(clip), "format": blur.format, "size": f"{WIDTH}x{HEIGHT}", "loop": True, "frames": frames}
    whole = {"devices": "cpu", "input": source, "pipeline": blur.pipeline}
    smaller = whole | {"pipeline": [*blur.pipeline, {"resize": {"size": "480x270"}}]}
    sharded = {
        "checked by a .framehash": whole | {"golden": "golden.framehash"},
        "written to one file at 480x270": smaller | {"output": "out.raw"},
        "checked by a raw golden at 480x270": smaller | {"golden": "golden.raw"},
    }
    _run(folder, None, [each for each in sharded.values() if "golden" in each], "--update-golden")
    halves = [whole | {"input": source | {"frames": frames // 2}}] * 2
    work = {2: [halves, *([each | {"shards": 2}] for each in sharded.values())]}
    work[1] = [halves, *([each] for each in sharded.values())]

    def rates(workers: int) -> list[float]:
        by_hand = frames / _run_by_hand(folder, workers, halves)
        with _warm_rack(folder, workers) as rack:
            return [by_hand, *(frames / _run(folder, rack, executors) for executors in work[workers])]

    turns = np.array([(rates(2), rates(1)) for _ in range(repeats)])
    names = ["two jobs, by hand without Dask", "two jobs", *(f"two shards, {name}" for name in sharded)]
    for at, name in enumerate(names):
        ours, single, *ratios = compared(turns[:, :, at].tolist())
        yield f"blur, {name}", f"{ours:.0f}", f"{single:.0f}", *ratios


def _tasks(folder: Path, repeats: int) -> Iterator[Row]:
    firsts, costs = [], {"job": [], "shard": []}
    for workers in (2, 1):
        with _warm_rack(folder, workers) as rack:
            run = partial(_run, folder, rack)
            firsts.append([run([_TINY]) for _ in range(repeats + 2)])
            for name, executors in (("job", [_TINY] * _TINY_TASKS), ("shard", [_TINY | {"shards": _TINY_TASKS}])):
                costs[name].append([1000 * (run(executors) - median(firsts[-1])) / _TINY_TASKS for _ in range(repeats)])
            if workers == 1:
                few, many = (_serial_seconds(rack, partial(run, [_TINY | {"shards": n}])) for n in (2, _TINY_TASKS))
    two, one, *ratios = compared(list(zip(*firsts, strict=True)))
    yield "a command with one tiny job, seconds", f"{two:.2f}", f"{one:.2f}", *ratios
    for name, each in costs.items():
        two, one, *ratios = compared(list(zip(*each, strict=True)))
        yield f"each further tiny {name}, ms", f"{two:.0f}", f"{one:.0f}", *ratios
    for name, less, more in zip(("submitter", "scheduler"), few, many, strict=True):
        yield f"of that, the {name}'s processor time, ms", "", f"{1000 * (more - less) / (_TINY_TASKS - 2):.1f}", ""


def _serial_seconds(rack: Rack, command: Callable[[], object]) -> tuple[float, float]:
    """Returns the processor time of the command itself and of the scheduler, which more nodes would not reduce."""

    def spent() -> tuple[float, float]:
        return sum(os.times()[2:4]), sum(psutil.Process(rack.scheduler.pid).cpu_times()[:2])

    before = spent()
    for _ in range(_ROUNDS):
        command()
    return tuple((after - each) / _ROUNDS for each, after in zip(before, spent(), strict=True))
