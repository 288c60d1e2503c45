"""The CPU's frame benchmarks, which time whole processes of runner and its peers in turn."""

import math
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.ceilings import memory_rate, write_rate
from benchmarks.contenders import contenders, last_result, runner_command, seconds_of
from benchmarks.timing import compared
from benchmarks.work import FRAMES, SIDE, WORK, Work, write_clip

HEADINGS = ("work", "runner", "FFmpeg", "OpenCV", "ratio", "spread", "of the ceiling")
Row = tuple[str, ...]
Timed = Callable[[int], list[str]]

_FRAMES_CHECKED = 3
_PEAK_OF_CHILDREN = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def rows(name: str, folder: Path, seconds: float, repeats: int) -> Iterator[Row]:
    work, clip, output = WORK[name], folder / "clip.raw", folder / "output.raw"
    write_clip(work, clip)
    _check_outputs(work, clip, output)
    commands, made = contenders(), output.stat().st_size // _FRAMES_CHECKED
    frames = np.asarray(np.memmap(clip, np.uint8, "r")).reshape(FRAMES, -1)
    discarding = {who: partial(command, work, clip, output=None) for who, command in commands.items()}
    ceiling = partial(memory_rate, frames, made, seconds / 10)
    yield _row(f"{name}, discarded", _rates(discarding, seconds, repeats), ceiling)
    writing = {who: partial(command, work, clip, output=output) for who, command in commands.items()}
    rates = _rates(writing, None, 3 * repeats, before_each=partial(output.unlink, True))
    yield _row(f"{name}, one pass written", rates, partial(write_rate, output, FRAMES, made))
    output.unlink(missing_ok=True)
    if name == "blur":
        yield from _blur_extras(work, clip, seconds, repeats)


def _blur_extras(work: Work, clip: Path, seconds: float, repeats: int) -> Iterator[Row]:
    plain = partial(runner_command, work, clip, output=None)
    frames = _frames_for(plain, seconds)
    checked = partial(plain, golden=str(clip.with_name("golden.framehash")))
    seconds_of([*checked(frames), "--update-golden"])
    turns = [[frames / seconds_of(command(frames)) for command in (plain, checked)] for _ in range(repeats)]
    without, with_check = map(median, zip(*turns, strict=True))
    assert last_result(clip)["golden"]["checked"] == frames
    yield "blur, checked by a .framehash", f"{with_check:.0f}", "", "", f"{with_check / without:.2f}x unchecked"
    short, long = (_peak_megabytes(plain(count)) for count in (FRAMES, 10 * FRAMES))
    yield (
        f"blur, peak MB at {FRAMES} and {10 * FRAMES} frames",
        f"{short:.0f}, {long:.0f}",
        "",
        "",
        f"{long / short:.2f}x",
    )
    write_clip(work, clip, letterboxed=True)
    boxed = median(_rates({"runner": plain}, seconds, repeats)["runner"])
    yield "blur, two thirds black", f"{boxed:.0f}", "", "", f"{boxed / without:.2f}x the photo"


def _check_outputs(work: Work, clip: Path, output: Path) -> None:
    made = {}
    for who, command in contenders().items():
        seconds_of(command(work, clip, _FRAMES_CHECKED, output))
        made[who] = np.fromfile(output, work.output_dtype).astype(float)
        if who == "FFmpeg" and work.ffmpeg_format.startswith("gbrp"):
            made[who] = made[who].reshape(-1, 3, SIDE * SIDE)[:, [2, 0, 1]].reshape(-1)
        if (gap := np.abs(made[who] - made["runner"]).mean()) > work.tolerance:
            sys.exit(
                f"{work.name}: runner and {who} differ by {gap:.3g} on average, so they are not doing the same work"
            )


def _frames_for(command: Timed, seconds: float) -> int:
    """Returns a number of frames that takes at least `seconds`, in whole passes over the clip."""
    frames = FRAMES
    while (took := seconds_of(command(frames))) < seconds:
        frames = FRAMES * math.ceil(frames / FRAMES * 1.2 * seconds / took)
    return frames


def _rates(
    commands: dict[str, Timed], seconds: float | None, repeats: int, before_each: Callable[[], None] = lambda: None
) -> dict[str, list[float]]:
    frames = {who: _frames_for(command, seconds) if seconds else FRAMES for who, command in commands.items()}
    samples: dict[str, list[float]] = {who: [] for who in commands}
    for _ in range(repeats):
        for who, command in commands.items():
            before_each()
            samples[who].append(frames[who] / seconds_of(command(frames[who])))
    return samples


def _row(name: str, samples: dict[str, list[float]], ceiling: Callable[[], float]) -> Row:
    rates = {who: median(each) for who, each in samples.items()}
    best_peer = max(rates.keys() - {"runner"}, key=rates.__getitem__)
    ratios = compared(list(zip(samples["runner"], samples[best_peer], strict=True)))[2:]
    cells = (f"{rates[who]:.0f}" if who in rates else "absent" for who in HEADINGS[1:-3])
    most = median(ceiling() for _ in range(5))
    return name, *cells, *ratios, f"{rates['runner'] / most:.0%} of {most:.0f}"


def _peak_megabytes(command: list[str]) -> float:
    """Returns the peak memory of the command's largest process, which is the executor."""
    return int(subprocess.check_output([sys.executable, "-c", _PEAK_OF_CHILDREN, *command])) * 1024 / 1e6
