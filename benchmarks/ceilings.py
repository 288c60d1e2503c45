"""Upper bounds on a CPU job's frame rate: the rates of only moving its bytes, with no arithmetic."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.timing import calls_a_second
from runner.cores import usable_cores

_BUFFERS = 12  # Together they are larger than the cache, as the buffers of a job's batches in flight are.


def memory_rate(frames: np.ndarray, output_bytes: int, seconds: float) -> float:
    """Returns the frames per second at which all cores can read each frame once and store `output_bytes` for it."""
    rows, cores = frames.reshape(len(frames), -1).view(np.uint64), usable_cores()
    made = np.ones((_BUFFERS, output_bytes // 8), np.uint64)
    both = min(rows.shape[1], made.shape[1])

    def move(core: int) -> None:
        for number in range(core, len(rows), cores):
            row, target = rows[number], made[number % _BUFFERS]
            target[:both], target[both:] = row[:both], 0
            row[both:].max(initial=0)

    with ThreadPoolExecutor(cores) as pool:
        return len(rows) * calls_a_second(lambda: list(pool.map(move, range(cores))), seconds)


def write_rate(path: Path, frames: int, output_bytes: int) -> float:
    """Returns the frames per second at which one buffer can be written repeatedly to a new file."""
    path.unlink(missing_ok=True)
    frame, began = np.ones(output_bytes, np.uint8), time.perf_counter()
    with path.open("wb") as file:
        file.writelines([frame] * frames)
    return frames / (time.perf_counter() - began)
