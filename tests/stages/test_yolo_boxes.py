import json
import math

import cv2
import numpy as np
import pytest

from runner.errors import JobError, RunnerError
from runner.frames.spec import image_spec
from tests import harness
from tests.stages.detection import decoded, detect, pixels_of, rows, write_model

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


def cells(width, height, strides=(8, 16, 32)):
    return [(column, row, each) for each in strides for row in range(height // each) for column in range(width // each)]


@pytest.mark.parametrize("strides", [(8, 16, 32), (8, 16, 32, 64)])
def test_yolox(strides):
    rng, grid = np.random.default_rng(0), cells(128, 64, strides)
    tensor = np.c_[rng.normal(0.5, 0.6, (len(grid), 4)), rng.random((len(grid), 4))].astype("f4")
    candidates = [
        (
            (
                (x + column) * stride / 128,
                (y + row) * stride / 64,
                math.exp(w) * stride / 128,
                math.exp(h) * stride / 64,
            ),
            [objectness * each for each in classes],
        )
        for (column, row, stride), (x, y, w, h, objectness, *classes) in zip(grid, tensor.tolist(), strict=True)
    ]
    assert 10 < len(decoded(candidates)) < len(decoded(candidates, iou=1))
    np.testing.assert_allclose(boxes(tensor, layout="yolox", size="128x64"), decoded(candidates), 1e-5)


def test_v10_keeps_overlapping_boxes_unless_iou_is_given():
    tensor = np.zeros((300, 6))
    tensor[:3] = [10, 20, 50, 100, 0.5, 2], [12, 20, 52, 100, 0.75, 2], [0, 0, 9, 9, 0.1, 1]
    best, second = [2, 0.75, 0.32, 0.3, 0.4, 0.4], [2, 0.5, 0.3, 0.3, 0.4, 0.4]
    np.testing.assert_allclose(boxes(tensor, layout="v10", size="100x200"), [best, second], 1e-6)
    np.testing.assert_allclose(boxes(tensor, layout="v10", size="100x200", iou=0.4), [best], 1e-6)
    with pytest.raises(RunnerError, match="has the class 2, and the labels end at 1"):
        boxes(tensor, layout="v10", size="100x200", labels=["a", "b"])


def in_layout(layout, corners, score, extras):
    """Returns a tensor with one box of the second of two classes, and an unlikely candidate before it."""
    box = [*np.add(corners[:2], corners[2:]) / 2, *np.subtract(corners[2:], corners[:2])]
    fields = {"v8": [*box, 0, score], "v5": [*box, 1, 0, score], "v10": [*corners, score, 1]}[layout]
    tensor = np.array([np.zeros(len(fields) + len(extras)), [*fields, *extras]])
    return tensor.T if layout == "v8" else tensor


@pytest.mark.parametrize("layout", ["v5", "v8", "v10"])
@pytest.mark.parametrize("fields", [2, 3])
def test_key_points_are_mapped_to_the_source(project, layout, fields):
    points = np.array([[40, 30, 0.75], [90, 70, 0.25]])[:, :fields]
    stage = {"yolo_boxes": {"layout": layout, "keypoints": 2, **({"labels": ["a", "b"]} if fields == 2 else {})}}
    before = ["flip", {"resize": {"size": "100x100", "fit": "letterbox"}}]
    tensors = {"out": in_layout(layout, (10, 30, 90, 70), 0.5, points.ravel())}
    (box,) = detect(tensors, stage, before, image_spec("gray", 400, 200))["boxes"]
    expected = [{"x": 0.6, "y": 0.1, "score": 0.75}, {"x": 0.1, "y": 0.9, "score": 0.25}]
    assert box["index"] == 1
    assert box["keypoints"] == [pytest.approx(dict(list(each.items())[:fields])) for each in expected]


@pytest.mark.parametrize(
    ("layout", "keys", "before", "to_source"),
    [
        ("v8", {"masks": "protos"}, [], lambda seen: seen),
        ("v5", {"masks": "net.protos", "from": "net.out"}, [{"pad": {"size": "96x96"}}], lambda seen: seen[16:80]),
        ("v10", {"masks": "net.protos"}, ["transpose", "flip"], lambda seen: seen[:, ::-1].T),
    ],
)
def test_masks_match_opencvs_enlargement(project, layout, keys, before, to_source):
    rng, source = np.random.default_rng(0), image_spec("gray", 96, 64)
    seen = harness.device_output(["flip", *before], source)
    prototypes, weights = rng.normal(0, 1, (32, seen.height // 4, seen.width // 4)), rng.normal(0, 1, 32)
    tensors = {"out": in_layout(layout, (-5, 20, 50, 61), 0.5, weights), "protos": prototypes}
    stage = {"yolo_boxes": {"layout": layout, **keys}}
    (box,) = detect(tensors, stage, before, source)["boxes"]
    expected = np.zeros((seen.height, seen.width), bool)
    expected[20:61, :50] = cv2.resize(np.tensordot(weights, prototypes, 1), (seen.width, seen.height))[20:61, :50] > 0
    assert 0.3 < expected[20:61, :50].mean() < 0.7
    np.testing.assert_array_equal(pixels_of(box["mask"]), to_source(expected))
    tensors["protos"] = prototypes.transpose(1, 2, 0)
    assert detect(tensors, stage, before, source)["boxes"] == [box]


def heads():
    """Returns the outputs of each kind of model for a 640x640 input, with plausible values."""
    rng, grid = np.random.default_rng(0), np.array(cells(640, 640))

    def head(*extras, classes=80, repeats=1, has_objectness=False):
        scores = rng.random((8400 * repeats, has_objectness + classes)) / 10
        scores[4000, : has_objectness + 1] = 0.9
        places = np.c_[(grid[:, :2] + 0.5) * grid[:, 2:], rng.uniform(9, 99, (8400, 2))].repeat(repeats, axis=0)
        return np.concatenate([places, scores, *extras], axis=1, dtype="f4")

    def end_to_end(index):
        return np.r_[[[100, 120, 300, 400, 0.9, index], [20, 30, 90, 99, 0.8, index]], np.zeros((298, 6))]

    return {
        "v8": head().T,
        "v5": head(classes=3, repeats=3, has_objectness=True),
        "v5 of one class": head(classes=1, repeats=3, has_objectness=True),
        "decoded": head(classes=3, has_objectness=True),
        "yolox": np.c_[rng.normal(0.5, 1, (8400, 4)), head(classes=3, has_objectness=True)[:, 4:]],
        "segment": head(rng.normal(0, 1, (8400, 32))).T,
        "pose": head((rng.random((8400, 17, 3)) * (640, 640, 1)).reshape(8400, -1), classes=1).T,
        "oriented": head(rng.uniform(-0.7, 2.3, (8400, 1)), classes=15).T,
        "v10": end_to_end(17),
        "v10 of class 0": end_to_end(0),
        "v10 of class 1": end_to_end(1),
        "v10 pose": np.c_[end_to_end(0), np.zeros((300, 51))],
        "fractions": (head(classes=3) / (*[640] * 4, 1, 1, 1)).T,
        "logits": (head(classes=3) - (0, 0, 0, 0, 5, 5, 5)).T,
    }


HEADS = heads()


@pytest.mark.parametrize(
    ("head", "keys", "message"),
    [
        ("segment", {"layout": "v8"}, "not from 0 to 1; it looks like a segmentation head: add 'masks'"),
        ("segment", {"layout": "v8", "labels": [*range(80)]}, "has 112 classes; it looks like a segmentation head"),
        ("pose", {"layout": "v8"}, r"a score is 6\d\d.*try 'keypoints: 17'"),
        ("pose", {"layout": "v8", "keypoints": 5}, "try 'keypoints: 17'"),
        ("pose", {"layout": "v8", "labels": ["person"]}, "try 'keypoints: 17'"),
        ("pose", {"layout": "v8", "keypoints": 30}, "with the key points last"),
        ("v8", {"layout": "v8", "keypoints": 17}, "all lie in the image's corner.*remove 'keypoints'"),
        ("v8", {"layout": "v8", "keypoints": 17, "labels": [*range(80)]}, "has 29 classes.*remove 'keypoints'"),
        ("v10", {"layout": "v5", "labels": ["a", "b"]}, "has 1 class; .*try 'layout: v10'"),
        ("pose", {"layout": "v5"}, "try 'layout: v8'"),
        ("oriented", {"layout": "v8"}, "oriented box"),
        *[(head, {"layout": each}, "try 'layout: v10'") for head in HEADS if "v10" in head for each in ("v8", "yolox")],
        *[(head, {"layout": "v5"}, "try 'layout: v10'") for head in ("v10", "v10 of class 0", "v10 of class 1")],
        ("v10 pose", {"layout": "v10"}, "try 'keypoints: 17'"),
        ("yolox", {"layout": "v5"}, "try 'layout: yolox'"),
        ("yolox", {"layout": "v8"}, "try 'layout: yolox'"),
        ("yolox", {"layout": "v10"}, "try 'layout: yolox'"),
        ("yolox", {"layout": "yolox", "size": "416x416"}, "with 3549 or 3598 cells for 416x416"),
        ("decoded", {"layout": "yolox"}, "in pixels already; try 'layout: v5'"),
        *[("v8", {"layout": each}, "try 'layout: v8'") for each in ("v5", "v10", "yolox")],
        *[("v5", {"layout": each}, "try 'layout: v5'") for each in ("v8", "v10", "yolox")],
        ("v5 of one class", {"layout": "v10"}, "try 'layout: v5'"),
        ("fractions", {"layout": "v8"}, "write 'size: 1x1'"),
        ("logits", {"layout": "v8"}, "ends with its sigmoid"),
    ],
)
def test_a_misread_head_is_an_error_that_names_the_cure(head, keys, message):
    with pytest.raises(RunnerError, match=message):
        boxes(HEADS[head], **{"size": "640x640"} | keys)


@pytest.mark.parametrize(
    ("head", "keys", "count"),
    [
        ("pose", {"layout": "v8", "keypoints": 17}, 1),
        ("v10 of class 0", {"layout": "v10"}, 2),
        ("v10 pose", {"layout": "v10", "keypoints": 17}, 2),
        ("yolox", {"layout": "yolox"}, 1),
        ("decoded", {"layout": "v5"}, 1),
        ("v5 of one class", {"layout": "v5"}, 1),
        ("fractions", {"layout": "v8", "size": "1x1"}, 1),
    ],
)
def test_the_cure_works(head, keys, count):
    assert len(boxes(HEADS[head], **{"size": "640x640"} | keys)) == count


@pytest.mark.parametrize(
    ("keys", "metadata", "message"),
    [
        ({}, {}, "add 'masks: protos'"),
        ({"masks": "proto"}, {}, "has no output 'proto'; did you mean 'protos'[?] Or list it"),
        ({"masks": "out"}, {}, r"prototypes are \[coefficients, height, width\], and 'out' is"),
        ({"masks": "protos"}, {"names": str([*range(34)])}, "the model has 34 labels.*remove 'masks'"),
        ({"from": "net.out", "keypoints": 5}, {"names": str([*range(34)])}, "has 34 labels.*remove 'keypoints'"),
        ({"masks": "out", "from": "net.out"}, {}, r"prototypes are \[coefficients, height, width\]"),
        ({"from": "net.out"}, {"names": "{0: 'a', 1: 'b'}"}, "the model has 2 labels.*segmentation head"),
        ({"from": "net.out"}, {"names": "{0: 'a'}", "kpt_shape": "[11, 3]"}, "add 'keypoints: 11'"),
        ({"from": "net.out", "keypoints": 2}, {"kpt_shape": "[11, 3]"}, "says that it has 11"),
        ({"from": "net.out"}, {"names": "{0: 'a'}", "task": "obb"}, "oriented boxes"),
    ],
)
def test_refusals_from_the_models_outputs_and_metadata(project, keys, metadata, message):
    tensors = {"out": np.zeros((38, 50)), "protos": np.zeros((32, 4, 4))}
    with pytest.raises(JobError, match=message):
        detect(tensors, {"yolo_boxes": {"layout": "v8", **keys}}, metadata=metadata)


def test_a_candidate_with_nan_is_left_out_with_a_note():
    tensor, notes = np.float32([[20, 20, 9, 9, np.nan], [40, 40, np.inf, 9, 0.9], [60, 60, 9, 9, 0.5]]).T, {}
    assert len(detect(tensor, {"yolo_boxes": {"layout": "v8", "size": "99x99"}}, notes=notes)["boxes"]) == 1
    assert list(notes.values()) == [
        "yolo_boxes left out boxes with NaN or an infinity in them, first in frame 0 of a.png"
    ]


def test_too_many_masks_are_refused(project, monkeypatch):
    monkeypatch.setattr("runner.limits.MASKS", 2)
    tensors = {"out": np.tile([[50], [50], [9], [9], [0.9], [1.0]], 3), "protos": np.ones((1, 4, 4))}
    with pytest.raises(RunnerError, match="there are 3 masks, and the limit is 2"):
        detect(tensors, {"yolo_boxes": {"layout": "v8", "masks": "protos", "iou": 1}})


def test_a_job_is_verified_and_notes_boxes_outside_the_image(project):
    np.save("a.npy", np.zeros((2, 64, 64), np.uint8))
    out = np.array([[60, 30, 20, 20, 0.9, 1], [66, 60, 20, 20, 0.8, 1]]).T
    pipeline = write_model({"out": out, "protos": np.ones((1, 4, 4))}, {"names": "{0: 'cat'}"})
    pipeline += [{"yolo_boxes": {"layout": "v8", "masks": "protos"}}]
    job = project.job({"input": {"path": "a.npy", "format": "gray"}, "pipeline": pipeline, "output": "out.jsonl"})
    outcome = project.run(job, "--verify")
    assert outcome.code == 0, outcome.out
    assert outcome.only["notes"][1:] == [
        "yolo_boxes found boxes that lie mostly outside the image, first 1 of 2 in frame 0 of a.npy; "
        "check 'layout' and 'size'"
    ]
    box = json.loads((project / "out.jsonl").read_text().splitlines()[1])["boxes"][0]
    assert (box["label"], pixels_of(box["mask"]).sum()) == ("cat", 14 * 20)
