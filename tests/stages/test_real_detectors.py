"""Trained detectors on photos, against onnxruntime's outputs decoded in NumPy and suppressed by OpenCV."""

import cv2
import numpy as np
import pytest

from runner.errors import RunnerError
from tests import files
from tests.conftest import ROOT
from tests.nn.models import SHARED, by_onnxruntime, needs_shared, real_schedules
from tests.stages.detection import rows
from tests.streaming import streamed

pytestmark = [needs_shared, pytest.mark.parametrize("schedule", real_schedules()[:2])]
PERSON, CUP = 0, 41
ULTRAFACE_PRIORS = {8: [10, 16, 24], 16: [32, 48], 32: [64, 96], 64: [128, 192, 256]}


def photos(width, height, *names):
    read = (cv2.imread(str(ROOT / "data" / "photos" / f"{name}.png"), cv2.IMREAD_COLOR)[..., ::-1] for name in names)
    np.save("photos.npy", stack := np.stack([cv2.resize(each, (width, height)) for each in read]))
    return stack


def records(pipeline, schedule):
    return streamed(pipeline, files.source(path="photos.npy", format="rgb24"), [schedule])[0]


def suppressed(boxes, scores, confidence):
    best, classes = scores.max(axis=1), scores.argmax(axis=1)
    corners = np.c_[boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]]
    kept = cv2.dnn.NMSBoxesBatched(corners.tolist(), best.tolist(), classes.tolist(), confidence, 0.4)
    return np.c_[classes, best, boxes][list(kept)]


def test_yolox_finds_a_person_and_a_cup(project, schedule):
    model, stack = str(SHARED / "onnx" / "yolox_nano.onnx"), photos(416, 416, "astronaut", "coffee")
    network = [{"to_tensor": {"channels": "bgr"}}, {"network": {"model": model}}]
    made = records([*network, {"yolo_boxes": {"layout": "yolox", "confidence": 0.3}}], schedule)
    cells = np.array([(x, y, step) for step in (8, 16, 32) for y in range(416 // step) for x in range(416 // step)])
    for record, photo, index in zip(made, stack, (PERSON, CUP), strict=True):
        ((out,),) = by_onnxruntime(model, {"images": np.float32(photo[None, ..., ::-1].transpose(0, 3, 1, 2))}).values()
        boxes = np.c_[out[:, :2] + cells[:, :2], np.exp(out[:, 2:4])] * cells[:, 2:] / 416
        np.testing.assert_allclose(rows(record), suppressed(boxes, out[:, 4:5] * out[:, 5:], 0.3), atol=1e-3)
        assert index in rows(record)[:, 0]
    with pytest.raises(RunnerError, match="try 'layout: yolox'"):
        records([*network, {"yolo_boxes": {"layout": "v5"}}], schedule)


def test_ultraface_finds_the_astronauts_face(project, schedule):
    model, (photo,) = str(SHARED / "onnx" / "ultraface-slim-320-nopost.onnx"), photos(320, 240, "astronaut")
    network = [{"to_tensor": {"scale": 1 / 128, "bias": -127 / 128}}, {"network": {"model": model}}]
    keys = {"scores": "scores", "background": "first", "priors": ULTRAFACE_PRIORS, "confidence": 0.7}
    (record,) = records([*network, {"boxes": keys}], schedule)
    out = by_onnxruntime(model, {"input": np.float32((photo[None].transpose(0, 3, 1, 2) - 127.0) / 128)})
    priors = np.array(
        [
            (x + step / 2, y + step / 2, side, side)
            for step, sides in ULTRAFACE_PRIORS.items()
            for y in range(0, 240, step)
            for x in range(0, 320, step)
            for side in sides
        ]
    ) / (320, 240, 320, 240)
    offsets = out["boxes"][0] * (0.1, 0.1, 0.2, 0.2)
    boxes = np.c_[priors[:, :2] + offsets[:, :2] * priors[:, 2:], priors[:, 2:] * np.exp(offsets[:, 2:])]
    np.testing.assert_allclose(rows(record), suppressed(boxes, out["scores"][0] * (0, 1), 0.7), atol=1e-3)
    np.testing.assert_allclose(rows(record)[:, 2:4], [(0.44, 0.23)], atol=0.03)
