"""The rates that no CPU job could pass: those of moving its bytes, with no arithmetic."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.timing import calls_a_second
from runner.cores import usable_cores

_BUFFERS = 12  # More than a cache holds, as a job's ring is.


def memory_rate(frames: np.ndarray, output_bytes: int, seconds: float) -> float:
    """Frames a second of reading each once and storing that many bytes, on all cores."""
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
    """Frames a second of writing one buffer to a new file, again and again."""
    path.unlink(missing_ok=True)
    frame, began = np.ones(output_bytes, np.uint8), time.perf_counter()
    with path.open("wb") as file:
        file.writelines([frame] * frames)
    return frames / (time.perf_counter() - began)
