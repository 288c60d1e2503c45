import math

import numpy as np
import pytest

from runner.errors import JobError
from runner.frames.spec import image_spec
from tests import harness
from tests.stages.detection import decoded, detect, rows

ANCHORS = [(1.08, 1.19), (3.42, 4.41), (6.63, 11.38), (9.42, 5.11), (16.62, 10.52)]


def boxes(tensor, **keys):
    return rows(detect(np.asarray(tensor, np.float32), {"yolo_boxes": keys}))


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


@pytest.mark.parametrize("seed", range(5))
def test_v2(seed):
    tensor, candidates = np.random.default_rng(seed).normal(0, 1, (5 * 8, 4, 7)).astype("f4"), []
    for anchor, row, column in np.ndindex(5, 4, 7):
        tx, ty, tw, th, objectness, *classes = tensor[8 * anchor : 8 * anchor + 8, row, column].tolist()
        size = math.exp(tw) * ANCHORS[anchor][0] / 7, math.exp(th) * ANCHORS[anchor][1] / 4
        scores = [sigmoid(objectness) * math.exp(each) / sum(map(math.exp, classes)) for each in classes]
        candidates.append((((column + sigmoid(tx)) / 7, (row + sigmoid(ty)) / 4, *size), scores))
    assert 10 < len(decoded(candidates)) < len(decoded(candidates, iou=1))
    np.testing.assert_allclose(boxes(tensor, layout="v2"), decoded(candidates), 1e-5)
    np.testing.assert_allclose(boxes(tensor, layout="v2", anchors=ANCHORS, iou=0.1), decoded(candidates, iou=0.1), 1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_v5_and_v8(seed):
    rng = np.random.default_rng(seed)
    fractions, objectness, classes = rng.uniform(0.1, 0.6, (200, 4)), rng.random((200, 1)), rng.random((200, 3))
    expected = decoded(zip(fractions.tolist(), (objectness * classes).tolist(), strict=True), confidence=0.3)
    pixels, keys = fractions * (640, 384, 640, 384), {"size": "640x384", "confidence": 0.3}
    np.testing.assert_allclose(boxes(np.c_[pixels, objectness, classes], layout="v5", **keys), expected, 1e-5)
    np.testing.assert_allclose(boxes(np.c_[pixels, objectness * classes].T, layout="v8", **keys), expected, 1e-5)


def test_overlapping_boxes_of_different_heights():
    tall, half, third, other_class = (
        [50, 50, 20, 60, 0.9, 0],
        [50, 35, 20, 30, 0.8, 0],
        [50, 70, 20, 20, 0.7, 0],
        [50, 50, 20, 60, 0, 0.6],
    )
    found = boxes(np.transpose([third, half, other_class, tall]), layout="v8", size="100x100")
    np.testing.assert_allclose(
        found, [[0, 0.9, 0.5, 0.5, 0.2, 0.6], [0, 0.7, 0.5, 0.7, 0.2, 0.2], [1, 0.6, 0.5, 0.5, 0.2, 0.6]], 1e-6
    )


@pytest.mark.parametrize(
    "geometry",
    [
        [{"resize": {"size": "320x320", "fit": "letterbox"}}],
        [{"resize": {"size": "256x320", "fit": "cover"}}],
        [{"crop": {"size": "300x200", "x": 80, "y": 10}}, {"resize": {"size": "416x416"}}],
        ["flip", {"pad": {"size": "512x400", "x": 7, "y": 90}}, "transpose", {"flip": {"axis": "vertical"}}],
    ],
)
def test_geometry_is_undone(project, geometry):
    """The box is found in the pixels that the network gets, and must come out where it was drawn."""
    source, photo = image_spec("gray", 400, 240), np.zeros((240, 400), np.uint8)
    photo[40:100, 150:260] = 255
    lines, columns = np.nonzero(harness.run_one(geometry, source, photo) > 127)
    left, right, top, bottom = columns.min(), columns.max() + 1, lines.min(), lines.max() + 1
    tensor = np.c_[[(left + right) / 2, (top + bottom) / 2, right - left, bottom - top, 1]]
    found = rows(detect({"out": tensor}, {"yolo_boxes": {"layout": "v8"}}, geometry, source))
    np.testing.assert_allclose(found[0, 2:] * (400, 240, 400, 240), (205, 70, 110, 60), atol=1)


@pytest.mark.parametrize(
    ("shape", "keys", "message"),
    [
        ((124, 13, 13), {"layout": "v2"}, "with 5 anchors"),
        ((125, 13, 13), {"layout": "v2", "anchors": [1, 2, 3]}, "not 3 numbers"),
        ((125, 13, 13), {"layout": "v5"}, r"v5 is \[boxes, 5 \+ classes\]"),
        ((84, 100), {"layout": "v8"}, "give the network's 'size'"),
        ((84, 100), {"layout": "v8", "labels": ["a"]}, "has 80 classes"),
    ],
)
def test_refusals(shape, keys, message):
    with pytest.raises(JobError, match=message):
        boxes(np.zeros(shape), **keys)
