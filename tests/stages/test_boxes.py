"""The stage `boxes`, against boxes that are decoded one at a time."""

import math

import numpy as np
import pytest
from scipy.special import expit, softmax

from runner.errors import RunnerError
from tests.stages.detection import decoded, detect, rows

pytestmark = pytest.mark.usefixtures("project")
_rng = np.random.default_rng(0)
CENTRED, LOGITS = _rng.uniform(0.1, 0.6, (60, 4)), _rng.normal(0, 2, (60, 5))
CORNERS, SCORES = np.c_[CENTRED[:, :2] - CENTRED[:, 2:] / 2, CENTRED[:, :2] + CENTRED[:, 2:] / 2], expit(LOGITS - 2)
EMPTY = softmax(LOGITS + np.array([9, 0, 0, 0, 0]), axis=1)


def found(boxes, scores, metadata=None, **keys):
    return detect({"boxes": boxes, "scores": scores}, {"boxes": {"scores": "scores", **keys}}, metadata=metadata)


def expected(scores, boxes=CENTRED, **keys):
    return decoded(zip(boxes.tolist(), scores.tolist(), strict=True), **keys)


@pytest.mark.parametrize(
    ("boxes", "scores", "keys"),
    [
        (CORNERS * 640, SCORES, {}),
        (CORNERS * (90, 50, 90, 50), SCORES, {"size": "90x50", "from": "net.boxes"}),
        (CORNERS[:, None, [1, 0, 3, 2]], SCORES.T, {"format": "yxyx", "normalized": True}),
        (CENTRED.T * 640, SCORES.T, {"format": "cxcywh"}),
        (CENTRED, LOGITS - 2, {"format": "cxcywh", "normalized": True, "sigmoid": True}),
    ],
)
def test_formats(boxes, scores, keys):
    assert 10 < len(expected(SCORES)) < len(expected(SCORES, iou=1))
    np.testing.assert_allclose(rows(found(boxes, scores, **keys)), expected(SCORES), 1e-4)


@pytest.mark.parametrize("background", ["first", "last"])
@pytest.mark.parametrize("is_labelled", [False, True])
@pytest.mark.parametrize("are_logits", [False, True])
def test_the_background_gives_no_boxes(background, is_labelled, are_logits):
    scores, column = softmax(LOGITS, axis=1), 0 if background == "first" else 4
    labels = [name for at, name in enumerate("abcde") if is_labelled or at != column]
    keys = {"background": background, "softmax": are_logits, "labels": labels, "iou": 1}
    record = found(CORNERS * 640, LOGITS if are_logits else scores, **keys)
    scores[:, column] = 0
    np.testing.assert_allclose(rows(record), expected(scores, iou=1), 1e-4)
    assert [box["label"] for box in record["boxes"]] == ["abcde"[box["index"]] for box in record["boxes"]]


def test_one_score_and_one_class_for_each_box():
    tensors = {"a": SCORES.argmax(axis=1), "b": CORNERS * 640, "c": SCORES.max(axis=1)}
    record = detect(tensors, {"boxes": {"scores": "net.c", "classes": "a"}}, metadata={"names": str(list("abcde"))})
    np.testing.assert_allclose(rows(record), expected(SCORES), 1e-4)
    assert {box["label"] for box in record["boxes"]} == set("abcde")
    with pytest.raises(RunnerError, match="these outputs left: a, b; name it in 'from'"):
        detect(tensors, {"boxes": {"scores": "c"}})


def test_priors_from_strides_and_from_a_file():
    priors = [
        ((column + 0.5) * stride / 100, (row + 0.5) * stride / 60, side / 100, side / 60)
        for stride, sides in ((16, (20, 30)), (50, (50,)))
        for row in range(math.ceil(60 / stride))
        for column in range(math.ceil(100 / stride))
        for side in sides
    ]
    offsets = LOGITS[:, :4]
    boxes = [
        (x + dx * 0.1 * w, y + dy * 0.1 * h, w * math.exp(dw * 0.2), h * math.exp(dh * 0.2))
        for (x, y, w, h), (dx, dy, dw, dh) in zip(priors, offsets, strict=True)
    ]
    np.save("priors.npy", priors)
    for record in (
        found(offsets, SCORES, priors={16: [20, 30], 50: 50}, size="100x60"),
        found(offsets / 10, SCORES, priors="priors.npy", variances=[1, 2]),
    ):
        np.testing.assert_allclose(rows(record), expected(SCORES, np.array(boxes)), 1e-4)


@pytest.mark.parametrize(
    ("boxes", "scores", "keys", "message"),
    [
        (CORNERS * 640, LOGITS, {}, "not from 0 to 1; for logits, add 'softmax: true'"),
        (CORNERS * 640, EMPTY, {}, "add 'background: first'"),
        (CORNERS * 640, np.log(EMPTY)[:, ::-1], {"softmax": True}, "add 'background: last'"),
        (CORNERS * 640, EMPTY[:, ::-1], {"background": "first"}, "try 'background: last'"),
        (CORNERS.repeat(20, 0) * 640, EMPTY.repeat(20, 0), {"background": "last"}, "try 'background: first'"),
        (CORNERS * 640, EMPTY, {"background": "first", "softmax": True}, "not logits; remove 'softmax'"),
        (CORNERS * 640, EMPTY, {"softmax": True, "confidence": 0.9}, "not logits; remove 'softmax'"),
        (CORNERS * 640, SCORES, {"sigmoid": True}, "not logits; remove 'sigmoid'"),
        (CORNERS * 640, SCORES, {"labels": list("abcd")}, "has 5 classes; if one score stands for no object"),
        (CENTRED * 640, SCORES, {}, "not xyxy; try 'format: cxcywh'"),
        (CORNERS * 640, SCORES, {"format": "cxcywh"}, "not cxcywh; try 'format: xyxy'"),
        (CORNERS, SCORES, {}, "try 'normalized: true'"),
        (CORNERS * 640, SCORES, {"normalized": True}, "remove 'normalized'"),
        (LOGITS[:, :4], SCORES, {"normalized": True}, "give 'priors'"),
        (LOGITS[:, :4], SCORES, {"format": "cxcywh"}, "give 'priors'"),
        (CORNERS, SCORES, {"priors": {64: 9}}, "makes 100 priors for 640x640, and the tensor has 60 boxes"),
        (CORNERS, SCORES, {"priors": "m.onnx"}, "is not a whole .npy file"),
        (CORNERS, SCORES, {"priors": "absent.npy"}, "No such file"),
        (CORNERS, SCORES[:50], {}, r"takes \[60, classes\] for 60 boxes"),
        (SCORES, CORNERS, {}, r"takes \[boxes, 4\] or \[4, boxes\]"),
        (CORNERS, SCORES[:, 0], {"softmax": True}, "needs several scores"),
        (CORNERS, SCORES, {"softmax": True, "sigmoid": True}, "does not go with 'softmax'"),
    ],
)
def test_refusals(boxes, scores, keys, message):
    with pytest.raises(RunnerError, match=message):
        found(boxes, scores, **keys)


def test_a_class_that_wins_everywhere_can_be_kept():
    np.testing.assert_allclose(rows(found(CORNERS * 640, EMPTY, background="none")), expected(EMPTY), 1e-4)


def test_a_crowd_of_the_first_class_is_not_taken_for_the_background():
    np.testing.assert_allclose(rows(found(CORNERS * 640, EMPTY, background="last")), expected(EMPTY[:, :-1]), 1e-4)


def test_the_note_on_boxes_outside_names_keys_that_go_with_priors():
    stage, notes = {"boxes": {"scores": "scores", "priors": {640: 64}}}, {}
    record = detect({"boxes": [[90.0, 0, 0, 0]], "scores": [0.9]}, stage, notes=notes)
    np.testing.assert_allclose(rows(record), [[0, 0.9, 1.4, 0.5, 0.1, 0.1]], 1e-4)
    (note,) = notes.values()
    assert note.endswith("check 'priors' and 'variances'")
