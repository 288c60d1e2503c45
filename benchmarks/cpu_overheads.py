"""Measures runner's overheads: scaling over executors, Python's cost for small frames, start-up, and cases."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np

import runner
from benchmarks.contenders import seconds_of
from benchmarks.timing import compared, steady_rate
from benchmarks.work import HEIGHT, WIDTH, write_clip
from benchmarks.work import WORK as FRAME_WORK
from runner.cores import usable_cores

HEADINGS = ("work", "runner", "against", "ratio", "spread")
WORK = ("scaling", "small", "start-up", "cases")
Row = tuple[str, ...]
_FURTHER_JOBS = 10
_CASES = 200
_CONTEXT = "import pyopencl as cl; cl.Context(dev_type=cl.device_type.CPU)"


def rows(name: str, folder: Path, seconds: float, repeats: int) -> Iterator[Row]:
    measures = {"scaling": _scaling, "small": _small_frames, "start-up": _start_up, "cases": _cases}
    yield from measures[name](folder, seconds, repeats)


def _scaling(folder: Path, seconds: float, repeats: int) -> Iterator[Row]:
    work = FRAME_WORK["blur"]
    write_clip(work, clip := folder / "clip.raw")
    source = {"path": str(clip), "format": work.format, "size": f"{WIDTH}x{HEIGHT}", "loop": True, "frames": 40}

    def rate(executors: int) -> float:
        job = {
            "defaults": {"input": source, "pipeline": work.pipeline},
            "executors": [{"devices": f"cpu:{n}"} for n in range(executors)],
        }
        result = runner.run(job)
        assert result
        return executors * source["frames"] / max(each.seconds for each in result.jobs[0].executors)

    source["frames"] = round(rate(1) * seconds)
    counts = [1 << power for power in range(usable_cores().bit_length())]
    turns = [{count: rate(count) for count in counts} for _ in range(repeats)]
    for count in counts[1:]:
        total, alone, *ratios = compared([(turn[count], turn[1]) for turn in turns])
        yield f"blur, {count} executors on a core each", f"{total:.0f}", f"one, {alone:.0f}", *ratios


def _small_frames(folder: Path, seconds: float, repeats: int) -> Iterator[Row]:
    np.save(clip := str(folder / "small.npy"), np.random.default_rng(0).integers(0, 256, (100_000, 64, 64), np.uint8))
    executor = {"devices": "cpu:0", "pipeline": [{"lut": {"gamma": 2.2}}]}
    frames = round(steady_rate(executor, clip, 100_000) * seconds)
    rates = [steady_rate(executor, clip, frames) for _ in range(repeats)]
    yield "lut of 64x64 gray, on one core", f"{median(rates):.0f}", "", "", f"{min(rates):.0f} to {max(rates):.0f}"


def _start_up(folder: Path, _seconds: float, repeats: int) -> Iterator[Row]:
    source = {"pattern": "bars", "format": "rgb24", "size": "64x64", "frames": 1}
    jobs = [folder / f"{number}.yaml" for number in range(1 + _FURTHER_JOBS)]
    for job in jobs:
        executor = {
            "devices": "cpu",
            "input": source,
            "pipeline": [{"lut": {"gamma": 2.2}}],
            "output": f"{job.stem}.raw",
        }
        job.write_text(json.dumps({"executors": [executor]}))
    run = [sys.executable, "-m", "runner", "run"]
    commands = [sys.executable, "-c", _CONTEXT], [*run, str(jobs[0])], [*run, *map(str, jobs)]
    turns = [[*map(seconds_of, commands)] for _ in range(3 * repeats)]
    first = [(one, context) for context, one, _ in turns]
    further = [((many - one) / _FURTHER_JOBS, context) for context, one, many in turns]
    for work, pairs in (("a one-frame job, seconds", first), ("each further job", further)):
        took, context, *ratios = compared(pairs)
        yield work, f"{took:.2f}", f"opening a context, {context:.2f}", *ratios


def _cases(folder: Path, _seconds: float, repeats: int) -> Iterator[Row]:
    """Times one job with a matrix against a file for each of its cases. Each writes an output and checks a golden."""
    executor = {
        "input": {"pattern": "noise", "format": "rgb24", "size": "320x180", "frames": 4},
        "pipeline": [{"lut": {"gamma": "$gamma"}}],
        "output": "out/$gamma.raw",
        "golden": "golden/$gamma.framehash",
    }
    gammas = [1 + number / 100 for number in range(_CASES)]
    (matrix := folder / "matrix.yaml").write_text(json.dumps({"matrix": {"gamma": gammas}, "executors": [executor]}))
    jobs = [folder / f"case-{gamma}.yaml" for gamma in gammas]
    for job, gamma in zip(jobs, gammas, strict=True):
        job.write_text(json.dumps({"vars": {"gamma": gamma}, "executors": [executor]}))
    run = [sys.executable, "-m", "runner", "run", "--devices", "cpu"]
    seconds_of([*run, str(matrix), "--update-golden"])
    turns = [(seconds_of([*run, str(matrix)]), seconds_of([*run, *map(str, jobs)])) for _ in range(repeats)]
    together, in_turn, *ratios = compared(turns)
    yield f"{_CASES} small cases, seconds", f"{together:.1f}", f"{_CASES} jobs in turn, {in_turn:.1f}", *ratios
