"""The GPU's rows: steady-state frames a second."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.contenders import last_result, runner_command, seconds_of
from benchmarks.work import FRAMES, HEIGHT, SIGMA, WIDTH, WORK, Work, write_clip
from runner.compute.execution_object import ExecutionObject
from runner.compute.probe import take_inventory
from runner.errors import Place
from runner.frames.spec import image_spec
from runner.keys.tree import from_python
from runner.stages.pipeline import Stages

HEADINGS = ("work", "runner", "CuPy", "ratio", "busiest step")
Row = tuple[str, ...]
_RESIDENT_FRAMES = 16


def rows(name: str, folder: Path, seconds: float, repeats: int) -> Iterator[Row]:
    work, clip = WORK[name], folder / "clip.raw"
    write_clip(work, clip)
    if name == "blur":
        yield _resident_blur(work, clip, seconds, repeats)
    golden = str(folder / f"{name}.framehash")
    seconds_of([*runner_command(work, clip, 24, None, golden=golden), "--update-golden"])
    seconds_of(runner_command(work, clip, 24, None, devices="gpu:0", golden=golden))
    frames, results = FRAMES, []
    for _ in range(repeats + 1):
        seconds_of(runner_command(work, clip, frames, None, devices="gpu:0"))
        results.append(last_result(clip))
        frames = max(FRAMES, int(results[-1]["fps"] * seconds))
    busy = results[-1]["busy"]
    busiest = max(busy, key=busy.get)
    yield (
        f"{name}, from a file",
        f"{median(each['fps'] for each in results[1:]):.0f}",
        "",
        "",
        f"{busiest} {busy[busiest]:.0%}",
    )


def _resident_blur(work: Work, clip: Path, seconds: float, repeats: int) -> Row:
    import cupy
    from cupyx.scipy.ndimage import gaussian_filter

    frames = np.fromfile(clip, np.uint8, _RESIDENT_FRAMES * np.prod(work.shape)).reshape(-1, *work.shape)
    device = ExecutionObject(take_inventory().of_kind("gpu")[0], depth=1)
    stages = Stages.parse(from_python(work.pipeline, Place("benchmark")))
    plan, slot = stages.plan(image_spec(work.format, WIDTH, HEIGHT), device.device, len(frames)), device.slots[0]
    device.prepare(plan)
    slot.input.host[:] = frames.reshape(-1)
    device.submit(slot, plan, len(frames), frames.nbytes)
    device.wait(slot)
    theirs = cupy.asarray(frames)
    out = cupy.empty_like(theirs)

    def peer() -> None:
        for frame, target in zip(theirs, out, strict=True):
            gaussian_filter(frame, (SIGMA, SIGMA, 0), output=target, mode="nearest")
        cupy.cuda.Device().synchronize()

    peer()
    gap = np.abs(out.get().reshape(-1).astype(np.int16) - slot.output.host).mean()
    assert gap < work.tolerance, f"runner and CuPy differ by {gap:.3g} on average"
    batches = (lambda: device.run_resident(slot, plan), peer)
    turns = [[len(frames) * _calls_a_second(batch, seconds) for batch in batches] for _ in range(repeats)]
    ours, cupys = map(median, zip(*turns, strict=True))
    return "blur, frames resident", f"{ours:.0f}", f"{cupys:.0f}", f"{ours / cupys:.1f}x", ""


def _calls_a_second(call: Callable[[], None], seconds: float) -> float:
    began, calls = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        call()
        calls += 1
    return calls / (time.perf_counter() - began)
