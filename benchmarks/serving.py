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
        photos = write_photos(folder)
        images = [path.read_bytes() for path in sorted(photos.iterdir())]
        for network, precision in (
            [("resnet50", "fp16")] if self.device == "gpu" else [("resnet18", "fp32"), ("mobilenetv2", "fp32")]
        ):
            onnx.save(NETWORKS[network](), model := str(folder / f"{network}.onnx"))
            pipeline = classifier({"network": {"model": model, "precision": precision}})
            executor = {
                "name": "model",
                "devices": self.device,
                "pipeline": pipeline,
                "output": str(folder / "top.jsonl"),
            }
            (job := folder / "job.yaml").write_text(json.dumps({"executors": [executor]}))
            count = round(steady_rate(executor, str(photos), PHOTOS if self.device == "gpu" else 64) * seconds)
            command = [sys.executable, "-m", "runner", "serve", job, "--port", "0"]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
                try:
                    port = int(
                        next(found[1] for line in server.stdout if (found := re.search(r"on \S+:(\d+), ", line)))
                    )
                    turns = []
                    for _ in range(repeats):
                        rate, labels = _served(port, list(islice(cycle(images), count)))
                        turns.append((rate, steady_rate(executor, str(photos), count)))
                        records = map(json.loads, (folder / "top.jsonl").read_text().splitlines())
                        assert labels == [[each["index"] for each in record["top"]] for record in records]
                finally:
                    server.terminate()
            served, ran, *ratios = compared(turns)
            yield f"JPEGs to top-5, {network}, {precision}", f"{served:.0f}", f"{ran:.0f}", *ratios


def _served(port: int, images: list[bytes]) -> tuple[float, list[list[int]]]:
    with Client(port) as client:
        sizes = client.configure()[1]["model"][:6]
    with Client(port) as client:
        client.begin("model", sizes, k=5)
        began, found = time.perf_counter(), dict(islice(client.results(images), len(images)))
        rate = len(images) / (time.perf_counter() - began)
    return rate, [[label for label, _ in found[tag]] for tag in range(len(images))]
