"""`blend` and `draw`, against NumPy and OpenCV."""

import json

import cv2
import numpy as np
import pytest

from runner.errors import JobError, RunnerError
from runner.frames.frames import Origin, Record
from runner.frames.samples import unpack
from runner.frames.spec import image_spec
from runner.stages.core.host import HostFrame
from runner.stages.overlay.plane import PLANE
from tests import files, harness
from tests.engine.test_branches import every_way
from tests.nn.models import Onnx
from tests.stages.python_stages import python
from tests.streaming import streamed

WIDTH, HEIGHT = 200, 100
OWN = """
import json
import numpy as np

def found(frame):
    return {"boxes": json.load(open("boxes.json"))}

def mask(frame):
    return np.load("mask.npy")
"""
FOUND = python("found", as_="found")
QUICK = ("yuv420p", "uyvy422", "p010le", "bgra", "rgb48le", "grayf32le")


def box(left, top, right, bottom, **fields):
    centre = {"cx": (left + right) / 2 / WIDTH, "cy": (top + bottom) / 2 / HEIGHT}
    return centre | {"w": (right - left) / WIDTH, "h": (bottom - top) / HEIGHT} | fields


@pytest.fixture
def clip(project):
    project.write("own.py", OWN)
    np.save("clip.npy", frames := np.random.default_rng(0).integers(0, 256, (5, HEIGHT, WIDTH, 3), np.uint8))
    return frames


def run(pipeline, boxes=(), schedules=("cpu",), source=None, **keys):
    with open("boxes.json", "w") as file:
        json.dump(list(boxes), file)
    return np.array(streamed(pipeline, source or files.source(path="clip.npy", format="rgb24"), schedules, **keys)[0])


@every_way
def test_blend_shows_its_input_in_the_boxes(clip, schedules, batch, depth):
    boxes = [box(20, 10, 60, 30), box(50, 20, 90, 80), box(180, 90, 220, 110), box(-50, 0, -10, 10)]
    pipeline = [FOUND, {"flip": {"from": "source", "axis": "vertical"}}, {"expr": {"value": "255 - x"}}]
    pipeline += [{"flip": {"axis": "vertical"}}, {"blend": {"over": "source", "where": "found", "grow": 0.2}}]
    expected = clip.copy()
    for area in (np.s_[:, 8:32, 16:64], np.s_[:, 14:86, 46:94], np.s_[:, 88:, 176:]):
        expected[area] = 255 - clip[area]
    np.testing.assert_array_equal(run(pipeline, boxes, schedules, batch=batch, depth=depth), expected)


def test_boxes_follow_a_crop_and_a_flip(clip):
    pipeline = [FOUND, {"crop": {"from": "source", "size": "100x50", "x": 40, "y": 10}}, "flip"]
    made = run([*pipeline, {"blend": {"over": "#102030", "where": "found"}}], [box(50, 20, 90, 40)])
    expected = np.empty_like(clip)
    expected[:], expected[:, 20:40, 50:90] = (16, 32, 48), clip[:, 20:40, 50:90]
    np.testing.assert_array_equal(made, expected[:, 10:60, 40:140][:, :, ::-1])


@pytest.mark.parametrize("schedule", harness.schedules())
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64", "bool"])
@pytest.mark.parametrize("shape", [(HEIGHT, WIDTH), (25, 50)])
def test_a_mask_of_any_size_and_type_mixes(clip, schedule, dtype, shape):
    weights = np.random.default_rng(1).uniform(-0.2, 1.2, shape).clip(0, 1)
    mask = (
        np.rint(weights * 255).astype(dtype) if dtype == "uint8" else weights.round(dtype != "bool" and 4).astype(dtype)
    )
    np.save("mask.npy", mask)
    output = {"format": "gray", "size": shape[::-1]} if dtype == "uint8" or (dtype, shape[0]) == ("bool", 25) else None
    pipeline = [python("mask", as_="m", **({"output": output} if output else {}))]
    made = run([*pipeline, {"blend": {"from": "source", "over": [0, 255, 0], "where": "m"}}], schedules=[schedule])
    weights = cv2.resize(mask / (255 if dtype == "uint8" else 1.0), (WIDTH, HEIGHT))[..., None]
    assert abs(made - (clip * weights + np.multiply([0, 255, 0], 1 - weights))).max() <= 1.01


def test_a_letterboxed_mask_is_put_in_place(clip):
    clip[:], clip[:, 20:60, 40:120] = 10, 250
    np.save("clip.npy", clip)
    small = [{"convert": {"format": "gray"}}, {"resize": {"size": "100x100", "fit": "letterbox", "method": "area"}}]
    pipeline = [*small, {"expr": {"value": "(x > 128) * 255", "as": "m"}}]
    made = run([*pipeline, {"blend": {"from": "source", "over": 0, "where": "m"}}])
    assert (made[:, 21:59, 41:119] == 250).all()
    made[:, 19:61, 39:121] = 0
    assert not made.any()


def test_draw_outlines_each_box_in_its_classes_colour(clip):
    boxes = [box(20, 30, 60, 50, index=0), box(70, 30, 100, 90, index=1), box(120, 40, 220, 70, index=0)]
    made = run([FOUND, {"draw": {"from": "source", "boxes": "found", "labels": False, "thickness": 2}}], boxes)
    expected, colours = clip.copy(), [made[0, 30, 20].tolist(), made[0, 30, 70].tolist()]
    for frame in expected:
        for (left, top, right, bottom), index in (
            ((20, 30, 60, 50), 0),
            ((70, 30, 100, 90), 1),
            ((120, 40, 200, 70), 0),
        ):
            for inset in (0, 1):
                cv2.rectangle(
                    frame, (left + inset, top + inset), (right - 1 - inset, bottom - 1 - inset), colours[index]
                )
    assert colours[0] != colours[1]
    np.testing.assert_array_equal(made, expected)


def test_draw_writes_labels_and_marks_key_points(clip):
    np.save("clip.npy", np.full_like(clip[:1], 7))
    points = [{"x": 0.25, "y": 0.6, "score": 0.9}, [0.35, 0.6, 0.1], [5, 5]]
    pipeline = [FOUND, {"draw": {"from": "source", "boxes": "found"}}]
    made = [run(pipeline, [box(20, 30, 90, 80, label=label, keypoints=points)])[0] for label in ("TL", "LT", "\0é<")]
    ink = (made[0] == 0).all(axis=2)
    top, left = np.argwhere(ink).min(axis=0)
    letter = ink[top : top + 7, left : left + 5]
    assert 20 <= top < 30 and letter[0].all() and letter[:, 2].all() and letter.sum() == 11
    assert (made[0] != made[1]).any() and (made[2] == 0).any()
    assert (made[0][60, 50] == made[0][30, 20]).all() and (made[0][60, 70] == 7).all()


@pytest.mark.parametrize("schedule", harness.schedules())
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else [pytest.mark.slow]) for name in harness.NO_MOSAICS]
)
def test_every_format_is_painted_only_where_the_box_is(clip, name, schedule):
    spec = image_spec(name, WIDTH + 2 * (name == "yuv420p") - (name in ("yuv420p", "bgra")), HEIGHT)
    (frame := harness.noise(spec)).tofile("clip.raw")
    for stage in ({"blend": {"over": 3, "where": "found"}}, {"draw": {"boxes": "found", "labels": False}}):
        ((label, keys),) = stage.items()
        source = files.source(path="clip.raw", format=name, size=[spec.width, HEIGHT])
        made = run([FOUND, {label: keys | {"from": "source"}}], [box(40, 20, 120, 60)], [schedule], source)[0]
        for ours, given in zip(unpack(spec, made), unpack(spec, frame), strict=True):
            rows, columns = ours.shape
            inside = np.s_[rows * 24 // 100 : rows * 56 // 100, columns * 22 // 100 : columns * 58 // 100]
            np.testing.assert_array_equal(ours[inside], given[inside])
            outside = given[: rows // 5] if label == "draw" else ours[0, 0]
            assert (ours[: rows // 5] == outside).all()
            assert label == "blend" or len(set(ours[rows // 5, inside[1]])) == 1


@pytest.mark.parametrize("schedule", harness.schedules())
@pytest.mark.parametrize("name", QUICK)
def test_drawn_boxes_have_the_bytes_of_the_reference(clip, name, schedule):
    spec, boxes = image_spec(name, WIDTH, HEIGHT), [box(9 * at, 11 + at, 40 + 9 * at, 90, index=at) for at in range(12)]
    (frame := harness.noise(spec)).tofile("clip.raw")
    pipeline = [FOUND, {"draw": {"from": "source", "boxes": "found"}}]
    made = run(pipeline, boxes, [schedule], files.source(path="clip.raw", format=name, size=[WIDTH, HEIGHT]))[0]
    stages, origin = harness.parse(pipeline), Origin(0, 1, "clip.raw", spec)
    _, marks, draw = stages.graph(spec).stages.values()
    plane, found = np.empty((HEIGHT, WIDTH), np.uint8), HostFrame(origin, Record(origin, {"boxes": boxes}), {})
    marks.fill(found, stages.inputs_of(2, spec), image_spec("gray", WIDTH, HEIGHT), plane)
    np.testing.assert_array_equal(made, draw.reference_with(spec, frame, {PLANE: plane}))
    assert (made != frame).any()


@pytest.mark.parametrize("schedule", harness.schedules())
@pytest.mark.parametrize("name", QUICK)
def test_a_mixture_has_the_bytes_of_the_reference(name, schedule):
    spec = image_spec(name, 46 + (name != "uyvy422"), 19)
    pipeline = [{"convert": {"format": "gray"}}, {"resize": {"size": "9x7", "as": "m"}}]
    pipeline += [{"expr": {"from": "source", "value": "x / 3"}}, {"blend": {"over": "source", "where": "m"}}]
    frame = harness.noise(spec)
    np.testing.assert_array_equal(
        harness.run(pipeline, spec, [frame], schedule)[0], harness.reference(pipeline, spec, frame)
    )


@pytest.mark.parametrize(
    ("stage", "error", "message"),
    [
        ({"blend": {"over": 0, "where": "source"}}, JobError, "a mask is a gray image"),
        ({"blend": {"over": "small", "where": "found"}}, JobError, "make it match with 'resize"),
        ({"blend": {"over": "found", "where": "found"}}, RunnerError, "a later stage expects"),
        ({"blend": {"over": "#12", "where": "found"}}, JobError, "a colour such as"),
        ({"blend": {"over": 300, "where": "found"}}, JobError, "go from 0 to 255"),
        ({"blend": {"over": 0, "where": "small", "grow": 1}}, JobError, "widens boxes"),
        ({"draw": {"boxes": "small"}}, JobError, "takes a record, and 'small' is an image"),
        ({"draw": {"boxes": "found"}}, RunnerError, "for frame 0 of clip.npy, a box's 'keypoints'"),
    ],
)
def test_mistakes_are_named(clip, stage, error, message):
    ((label, keys),) = stage.items()
    pipeline = [FOUND, {"resize": {"from": "source", "size": "8x8", "as": "small"}}, {label: keys | {"from": "source"}}]
    with pytest.raises(error, match=message):
        run(pipeline, [box(0, 0, 9, 9, keypoints=[1, 2])])


def test_a_box_that_float32_cannot_hold_is_refused(clip):
    pipeline = [FOUND, {"crop": {"from": "source", "size": "8x8"}}, {"blend": {"over": 0, "where": "found"}}]
    with pytest.raises(RunnerError, match="which are fractions of the source frame"):
        run(pipeline, [{"cx": 1e308, "cy": 0.5, "w": 1e308, "h": 1}])


def test_boxes_may_come_from_a_function_of_a_networks_several_outputs(clip):
    g = Onnx(x=(1, 3, HEIGHT, WIDTH))
    g.save("m.onnx", g.Identity("x", name="a"), g.Neg("x", name="b"))
    pipeline = ["to_tensor", {"network": {"model": "m.onnx"}}, FOUND, {"draw": {"from": "source", "boxes": "found"}}]
    np.testing.assert_array_equal(run([*pipeline, {"blend": {"over": 0, "where": "found"}}]), 0 * clip)
