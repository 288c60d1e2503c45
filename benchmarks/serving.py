"""`runner serve` over loopback, against `runner run` on the same JPEGs."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import onnx

from benchmarks.architectures import NETWORKS
from benchmarks.photos import PHOTOS, classifier, write_photos
from benchmarks.timing import compared, steady_rate
from scripts.infcom_client import Client


@dataclass
class Serving:
    device: str
    HEADINGS = ("work", "served", "runner run", "ratio", "spread")
    WORK = ("serve",)

    def rows(self, _name: str, folder: Path, seconds: float, repeats: int) -> Iterator[tuple[str, ...]]:
        if self.device == "cpu":
            photos = write_photos(folder)
            for network in ("resnet18", "mobilenetv2"):
                executor = self._executor(folder, network, "fp32", "auto")
                yield f"500x375 to top-5, {network}, fp32", *_measured(executor, photos, 64, seconds, repeats)
            return
        for (width, height), count in ((500, 375), PHOTOS), ((1920, 1080), PHOTOS // 8):
            photos = write_photos(folder / str(width), (width, height), count)
            for decode in ("auto", "host"):
                executor = self._executor(folder, "resnet50", "fp16", decode)
                work = f"{width}x{height} to top-5, resnet50, fp16, `decode: {decode}`"
                yield work, *_measured(executor, photos, PHOTOS, seconds, repeats)

    def _executor(self, folder: Path, network: str, precision: str, decode: str) -> dict[str, Any]:
        onnx.save(NETWORKS[network](), model := str(folder / f"{network}.onnx"))
        return {
            "name": "model",
            "devices": self.device,
            "input": {"decode": decode},
            "pipeline": classifier({"network": {"model": model, "precision": precision}}),
            "output": str(folder / "top.jsonl"),
        }


def _measured(executor: dict[str, Any], photos: Path, least: int, seconds: float, repeats: int) -> tuple[str, ...]:
    """Returns the served rate, that of a run, their ratio and its spread. A run of `least` frames sets the length."""
    images, output = [path.read_bytes() for path in sorted(photos.iterdir())], Path(executor["output"])
    source = executor["input"] | {"path": str(photos)}
    (job := output.with_name("job.yaml")).write_text(json.dumps({"executors": [executor | {"input": source}]}))
    count, turns = round(steady_rate(executor, source, least) * seconds), []
    command = [sys.executable, "-m", "runner", "serve", job, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(next(found[1] for line in server.stdout if (found := re.search(r"on \S+:(\d+), ", line))))
            for _ in range(repeats):
                rate, labels = _served(port, list(islice(cycle(images), count)))
                turns.append((rate, steady_rate(executor, source, count)))
                records = map(json.loads, output.read_text().splitlines())
                assert labels == [[each["index"] for each in record["top"]] for record in records]
        finally:
            server.terminate()
    served, ran, *ratios = compared(turns)
    return f"{served:.0f}", f"{ran:.0f}", *ratios


def _served(port: int, images: list[bytes]) -> tuple[float, list[list[int]]]:
    with Client(port) as client:
        sizes = client.configure()[1]["model"][:6]
    with Client(port) as client:
        client.begin("model", sizes, k=5)
        began, found = time.perf_counter(), dict(islice(client.results(images), len(images)))
        rate = len(images) / (time.perf_counter() - began)
    return rate, [[label for label, _ in found[tag]] for tag in range(len(images))]
