"""The CPU's network benchmarks: steady-state images per second, against onnxruntime at its best batch size."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.architectures import NETWORKS
from benchmarks.families import FAMILIES, write_model
from benchmarks.timing import calls_a_second, compared, kernel_profile, require_close, steady_rate
from runner.cores import usable_cores
from runner.frames.spec import TensorSpec

HEADINGS = ("work", "runner", "onnxruntime", "ratio", "spread", "runner's time")
WORK = (*NETWORKS, *FAMILIES)
_BATCHES = (1, 4, 16)


def rows(name: str, folder: Path, seconds: float, repeats: int) -> Iterator[tuple[str, ...]]:
    model, source, output = (str(folder / file) for file in ("model.onnx", "in.npy", "out.npy"))
    if not (family := write_model(name, model)):
        return
    shape = (3, family.side, family.side)
    np.save(source, images := np.random.default_rng(0).standard_normal((max(family.batch, 16), *shape), np.float32))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    session = onnxruntime.InferenceSession(model, options)

    def theirs(batch: int, seconds: float) -> float:
        return batch * calls_a_second(lambda: session.run(None, {"image": images[:batch]}), seconds)

    executor = {"devices": "cpu", "pipeline": [{"network": {"model": model}}]}
    rate = steady_rate({**executor, "output": output}, source, len(images))
    require_close(name, np.load(output)[:4], session.run(None, {"image": images[:4]})[0], 1e-4)
    batch = max(_BATCHES, key=lambda batch: theirs(batch, seconds / 4))
    frames = max(int(rate * seconds), len(images) // 4)
    turns = [(steady_rate(executor, source, frames), theirs(batch, seconds)) for _ in range(repeats)]
    ours, peer, *ratios = compared(turns)
    profile = kernel_profile(executor["pipeline"], TensorSpec("float32", shape), images[:4], "cpu")
    yield f"{name}, fp32", f"{ours:.1f}", f"{peer:.1f} (batch {batch})", *ratios, profile
