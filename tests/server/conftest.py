import io
import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from scripts.infcom_client import Client
from tests.conftest import ROOT, RUNNER, wait_until
from tests.nn.models import Onnx, normal

CLASSES = 7
WEIGHTS = normal(0, 3 * 4 * 6, CLASSES)
PREPARE = [{"resize": {"size": "6x4"}}, {"to_tensor": {"channels": "bgr", "scale": [0.01, 0.02, 0.03], "bias": -1}}]
EXECUTORS = [
    {
        "name": "labels",
        "pipeline": [*PREPARE, {"network": {"model": "labels.onnx"}}, {"top_k": {"k": 2, "softmax": True}}],
    },
    {
        "name": "boxes",
        "pipeline": [
            *PREPARE,
            {"network": {"model": "boxes.onnx"}},
            {"yolo_boxes": {"layout": "v2", "anchors": "1,1", "confidence": 0.45}},
        ],
    },
]
SIZES = {"labels": (6, 4, 3, 1, 1, CLASSES), "boxes": (6, 4, 3, 6, 4, 7)}


def encoded(pixels, kind="PNG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()


def photo(number):
    return np.random.default_rng(number).integers(0, 256, (4 + number % 5 * 9, 6 + number % 3 * 20, 3), np.uint8)


PHOTOS = [encoded(photo(number), "JPEG" if number % 2 else "PNG") for number in range(40)]


@dataclass
class Server:
    folder: Path
    process: subprocess.Popen
    packet_size: int

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def client(self):
        return Client(int(re.search(r"listening on 127.0.0.1:(\d+)", self.log)[1]), self.packet_size)

    def start_inference(self, model="labels", **keywords):
        (client := self.client()).begin(model, SIZES[model], boxes=model == "boxes", **keywords)
        return client


@contextmanager
def serving(folder, *flags, packet_size=320, timeout=300):
    g = Onnx(x=(1, 3, 4, 6))
    g.save(folder / "labels.onnx", g.MatMul(g.Flatten("x"), WEIGHTS))
    g = Onnx(x=(1, 3, 4, 6))
    g.save(folder / "boxes.onnx", g.Conv("x", normal(1, 7, 3, 1, 1) / 2))
    unserved = {"name": "copy", "input": "elsewhere.npy", "pipeline": []}
    (folder / "job.yaml").write_text(
        yaml.safe_dump({"defaults": {"timeout": timeout}, "executors": [*EXECUTORS, unserved]})
    )
    command = [*RUNNER, "serve", folder / "job.yaml", "--port", "0", "--packet-size", str(packet_size), *flags]
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        patch.setenv("RUNNER_LOCK_FILE", str(folder / "lock"))
        server = Server(
            folder, subprocess.Popen([*command, "--devices", "cpu"], cwd=ROOT, stdout=log, stderr=log), packet_size
        )
    try:
        wait_until(lambda: "listening" in server.log or server.process.poll() is not None)
        yield server
    finally:
        server.process.terminate()
        server.process.wait()
    assert "Traceback" not in server.log


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    (folder / "shadow").mkdir()
    with serving(folder, "--shadow", folder / "shadow") as started:
        yield started
