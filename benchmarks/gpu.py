"""The GPU's frame benchmarks, in steady-state frames per second."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.contenders import last_result, runner_command, seconds_of
from benchmarks.links import CONTENDED, link_rates
from benchmarks.timing import calls_a_second, compared, resident
from benchmarks.work import FRAMES, HEIGHT, SIGMA, WIDTH, WORK, Work, write_clip
from runner.frames.spec import image_spec

HEADINGS = ("work", "runner", "against", "ratio", "spread", "other links")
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
    frames = np.fromfile(clip, np.uint8, _RESIDENT_FRAMES * np.prod(work.shape)).reshape(-1, *work.shape)
    kernels, made = resident(work.pipeline, image_spec(work.format, WIDTH, HEIGHT), frames)
    count, turns = FRAMES, []
    for _ in range(repeats + 1):
        links = link_rates(clip, made[0].nbytes, seconds) | {
            "kernels": len(frames) * calls_a_second(kernels, seconds / 4)
        }
        seconds_of(runner_command(work, clip, count, None, devices="gpu:0"))
        turns.append(links | {"runner": last_result(clip)["fps"]})
        count = max(FRAMES, int(turns[-1]["runner"] * seconds))
    rates = {name: median(turn[name] for turn in turns[1:]) for name in turns[0]}
    ours, slowest = rates.pop("runner"), min(rates.keys() - {CONTENDED}, key=rates.get)
    others = ", ".join(f"{link} {rate:.0f}" for link, rate in rates.items() if link != slowest)
    yield (
        f"{name}, from a file",
        f"{ours:.0f}",
        f"{slowest} {rates[slowest]:.0f}",
        *compared([(turn["runner"], turn[slowest]) for turn in turns[1:]])[2:],
        others,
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
    runners, cupys, *ratios = compared(turns)
    return "blur, frames resident", f"{runners:.0f}", f"CuPy {cupys:.0f}", *ratios, ""
