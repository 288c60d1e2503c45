"""The GPU's rows: steady-state frames a second."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.contenders import last_result, runner_command, seconds_of
from benchmarks.timing import calls_a_second, resident
from benchmarks.work import FRAMES, HEIGHT, SIGMA, WIDTH, WORK, Work, write_clip
from runner.frames.spec import image_spec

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
    ours, blurred = resident(work.pipeline, image_spec(work.format, WIDTH, HEIGHT), frames)
    theirs = cupy.asarray(frames)
    out = cupy.empty_like(theirs)

    def peer() -> None:
        for frame, target in zip(theirs, out, strict=True):
            gaussian_filter(frame, (SIGMA, SIGMA, 0), output=target, mode="nearest")
        cupy.cuda.Device().synchronize()

    peer()
    gap = np.abs(out.get().astype(np.int16) - blurred).mean()
    assert gap < work.tolerance, f"runner and CuPy differ by {gap:.3g} on average"
    turns = [[len(frames) * calls_a_second(batch, seconds) for batch in (ours, peer)] for _ in range(repeats)]
    runners, cupys = map(median, zip(*turns, strict=True))
    return "blur, frames resident", f"{runners:.0f}", f"{cupys:.0f}", f"{runners / cupys:.1f}x", ""
