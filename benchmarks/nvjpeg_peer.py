"""Reads JPEG files, and decodes and resizes them on an NVIDIA GPU, with torchvision's nvJPEG decoder."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import require_close
from benchmarks.work import SIDE

_BATCHES = (8, 32, 128, 512)
_MOST_BATCH_BYTES, _BATCHES_AHEAD = 128 << 20, 4


def at_best_batch(paths: Sequence[Path], first: np.ndarray, seconds: float) -> dict[str, Callable[[], float]]:
    """Returns the peer's name and its timing, if it is installed. `first` is what the first file should give."""
    if not find_spec("torchvision"):
        return {}
    require_close("nvJPEG", _resized(_read(paths[:1]))[0].permute(1, 2, 0).float().cpu().numpy(), first, 0.05)
    batches = [each for each in _BATCHES if each * paths[0].stat().st_size <= _MOST_BATCH_BYTES]
    best = max(batches, key=lambda batch: _rate(paths, batch, seconds / 4))
    return {f"nvJPEG at batch {best}": partial(_rate, paths, best, seconds)}


def _read(paths: Sequence[Path]) -> list[Any]:
    from torchvision.io import read_file

    return [read_file(str(path)) for path in paths]


def _resized(contents: list[Any]) -> Any:
    """The files have one size, so a single launch resizes them all. PyTorch cannot interpolate bytes on a GPU."""
    import torch
    from torchvision.io import decode_jpeg

    images = torch.stack(decode_jpeg(contents, device="cuda")).half()
    return torch.nn.functional.interpolate(images, (SIDE, SIDE), mode="bilinear")


def _rate(paths: Sequence[Path], batch: int, seconds: float) -> float:
    """Threads read the next batches meanwhile. The result stays on the GPU, where runner also downloads its own."""
    import torch

    batches = (paths[at : at + batch] for at in itertools.cycle(range(0, len(paths) - batch + 1, batch)))
    _resized(_read(next(batches)))
    torch.cuda.synchronize()
    with ThreadPoolExecutor(_BATCHES_AHEAD) as pool:
        reads = deque(pool.submit(_read, next(batches)) for _ in range(_BATCHES_AHEAD))
        reads[0].result()
        began, done = time.perf_counter(), 0
        while time.perf_counter() - began < seconds:
            reads.append(pool.submit(_read, next(batches)))
            done += len(_resized(reads.popleft().result()))
        torch.cuda.synchronize()
        return done / (time.perf_counter() - began)
