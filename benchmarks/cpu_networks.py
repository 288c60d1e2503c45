"""The CPU's network benchmarks: steady-state images per second, against onnxruntime at its best batch size."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from benchmarks.architectures import NETWORKS, SIDE
from benchmarks.timing import calls_a_second, compared, require_close, steady_rate
from runner.cores import usable_cores

HEADINGS = ("work", "runner", "onnxruntime", "ratio", "spread")
WORK = tuple(NETWORKS)
_IMAGES = 64
_BATCHES = (1, 4, 16)


def rows(name: str, folder: Path, seconds: float, repeats: int) -> Iterator[tuple[str, ...]]:
    model, source, output = (str(folder / file) for file in ("model.onnx", "in.npy", "out.npy"))
    onnx.save(NETWORKS[name](), model)
    np.save(source, images := np.random.default_rng(0).standard_normal((_IMAGES, 3, SIDE, SIDE), np.float32))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    session = onnxruntime.InferenceSession(model, options)

    def theirs(batch: int, seconds: float) -> float:
        return batch * calls_a_second(lambda: session.run(None, {"image": images[:batch]}), seconds)

    executor = {"devices": "cpu", "pipeline": [{"network": {"model": model}}]}
    rate = steady_rate({**executor, "output": output}, source, _IMAGES)
    require_close(name, np.load(output)[:4], session.run(None, {"image": images[:4]})[0], 1e-4)
    batch = max(_BATCHES, key=lambda batch: theirs(batch, seconds / 4))
    turns = [(steady_rate(executor, source, int(rate * seconds)), theirs(batch, seconds)) for _ in range(repeats)]
    ours, peer, *ratios = compared(turns)
    yield f"{name}, fp32", f"{ours:.1f}", f"{peer:.1f} (batch {batch})", *ratios
