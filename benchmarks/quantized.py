"""Quantised networks: against onnxruntime's int8 on the CPU, and against runner's own floats on either device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from benchmarks.architectures import NETWORKS, SIDE
from benchmarks.timing import calls_a_second, compared, require_close, resident, steady_rate
from runner.cores import usable_cores
from runner.frames.spec import TensorSpec

_IMAGES, _BATCHES = 64, (1, 4, 16)


@dataclass
class Quantized:
    device: str
    HEADINGS = ("work", "runner", "against", "ratio", "spread")
    WORK = ("resnet50-int8", "mobilenetv2-int8")

    def rows(self, name: str, folder: Path, seconds: float, repeats: int) -> Iterator[tuple[str, ...]]:
        images = np.random.default_rng(0).standard_normal((_IMAGES, 3, SIDE, SIDE), np.float32)
        floats, integers = write_models(name.removesuffix("-int8"), folder, images[:4])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = usable_cores()
        session = onnxruntime.InferenceSession(integers, options)

        def theirs(batch: int, seconds: float = seconds) -> float:
            return batch * calls_a_second(lambda: session.run(None, {"image": images[:batch]}), seconds)

        ours, made = self._rate(integers, "fp32", images, seconds)
        require_close(name, made[:4], session.run(None, {"image": images[:4]})[0], 3e-2)
        precision = "fp32" if self.device == "cpu" else "fp16"
        peers = {f"runner's {precision}": self._rate(floats, precision, images, seconds)[0]}
        if self.device == "cpu":
            batch = max(_BATCHES, key=lambda batch: theirs(batch, seconds / 4))
            peers[f"onnxruntime's int8 at batch {batch}"] = lambda: theirs(batch)
        turns = [[each() for each in (ours, *peers.values())] for _ in range(repeats)]
        for at, peer in enumerate(peers, 1):
            rate, other, ratio, spread = compared([(turn[0], turn[at]) for turn in turns])
            yield name, f"{rate:.1f}", f"{peer}, {other:.1f}", ratio, spread

    def _rate(
        self, model: str, precision: str, images: np.ndarray, seconds: float
    ) -> tuple[Callable[[], float], np.ndarray]:
        """Returns a function that times the model, and the model's results. A GPU has its input resident."""
        pipeline = [{"network": {"model": model, "precision": precision}}]
        if self.device != "cpu":
            images = images.astype("float16") if precision == "fp16" else images
            call, made = resident(pipeline, TensorSpec(images.dtype.name, images.shape[1:]), images)
            return lambda: len(images) * calls_a_second(call, seconds), made
        np.save(source := f"{model}.in.npy", images)
        executor, output = {"devices": "cpu", "pipeline": pipeline}, f"{model}.out.npy"
        rate = steady_rate({**executor, "output": output}, source, 4 * usable_cores() + _IMAGES)
        return lambda: steady_rate(executor, source, int(rate * seconds)), np.load(output)


def write_models(network: str, folder: Path, images: np.ndarray) -> tuple[str, str]:
    """Returns the paths of a network, and of its QDQ form as onnxruntime makes it after folding batch normalisation.

    Activations are unsigned, which is onnxruntime's fastest form. Weights have 7 bits, since its sums of 8-bit ones
    saturate on a CPU without VNNI.
    """

    class Calibration(quantization.CalibrationDataReader):
        feeds = ({"image": image[None]} for image in images)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.feeds, None)

    floats, folded, integers = (str(folder / f"{each}.onnx") for each in ("floats", "folded", "integers"))
    onnx.save(NETWORKS[network](), floats)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = folded
    onnxruntime.InferenceSession(floats, options)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        folded, integers, Calibration(), per_channel=True, reduce_range=True, activation_type=unsigned
    )
    return floats, integers
