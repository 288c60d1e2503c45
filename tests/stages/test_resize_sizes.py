"""`resize` with `like`, `short_side` and `long_side`, against OpenCV and NumPy."""

import cv2
import numpy as np
import pytest

from runner.compute.plan import Launch
from runner.errors import JobError
from runner.frames.spec import TensorSpec, image_spec
from tests import harness

BACK = {"resize": {"like": "source"}}
LETTERBOX = {"resize": {"size": "64x64", "fit": "letterbox", "fill": 255}}
every_schedule = pytest.mark.parametrize("schedule", harness.schedules())


def crop(size, x, y, **keys):
    return {"crop": {"size": size, "x": x, "y": y, **keys}}


def reference(pipeline, spec, frame):
    graph, frames = harness.parse(pipeline).graph(spec), [frame]
    for number, node in graph.nodes.items():
        frames.append(graph.stages[number].reference(graph.spec(node.given), frames[node.given]))
    return frames[-1]


def made(pipeline, spec, frame, schedule="cpu"):
    """Returns the output, which must also be that of the stages' references."""
    (found,) = harness.run(pipeline, spec, [frame], schedule)
    np.testing.assert_array_equal(found, reference(pipeline, spec, frame), strict=True)
    return found


@every_schedule
def test_like_undoes_a_letterbox_without_the_bars_bleeding_in(schedule):
    for width, height, picture in ((200, 100, np.s_[16:48]), (75, 300, np.s_[:, 24:40])):
        spec = image_spec("gray", width, height)
        frame = harness.noise(spec)
        expected = cv2.resize(reference([LETTERBOX], spec, frame)[picture], (width, height))
        np.testing.assert_allclose(made([LETTERBOX, BACK], spec, frame, schedule).astype(int), expected, atol=1)


@every_schedule
def test_like_undoes_crops_pads_flips_and_transposes_exactly(schedule):
    spec = image_spec("rgb24", 53, 41)
    frame = harness.noise(spec)
    there = [crop("40x30", 5, 8), "flip", "transpose", {"pad": {"size": "34x47", "x": 3, "y": 0, "fill": 9}}]
    expected = np.empty_like(frame)
    expected[:] = (1, 2, 3)
    expected[5:39, :45] = 9  # The padding, which the turns move to the left, above and below.
    expected[8:38, 5:45] = frame[8:38, 5:45]
    back = {"resize": {"like": "source", "fill": [1, 2, 3]}}
    np.testing.assert_array_equal(made([*there, back], spec, frame, schedule), expected)


def test_like_also_applies_what_lies_on_the_way_to_the_other_value():
    spec = image_spec("gray", 90, 40)
    frame = harness.noise(spec)
    there = [crop("60x30", 7, 3), {"flip": {"axis": "vertical"}}, {"resize": {"size": "25x50", "as": "small"}}]
    found = made([*there, {"resize": {"from": "source", "like": "small"}}], spec, frame)
    np.testing.assert_allclose(found.astype(int), cv2.resize(frame[3:33, 7:67][::-1], (25, 50)), atol=1)


def test_like_fills_everything_if_the_two_do_not_overlap():
    spec = image_spec("yuv420p", 64, 32)
    pipeline = [crop("20x20", 0, 0, **{"as": "left"}), crop("20x20", 30, 4, **{"from": "source"})]
    found = made([*pipeline, {"resize": {"like": "left"}}], spec, harness.noise(spec))
    assert (set(found[:20].flat), set(found[20:].flat)) == ({16}, {128})


def test_like_places_a_small_map_between_its_samples():
    """A ramp's samples give their own position, so any shift shows."""
    spec = TensorSpec("float32", (150, 400))
    frame = np.tile(np.arange(150, dtype=np.float32)[:, None], 400)
    pipeline = [{"pad": {"size": "400x400", "y": 125}}, {"resize": {"size": "40x40", "method": "area"}}, BACK]
    np.testing.assert_allclose(made(pipeline, spec, frame)[10:-10], frame[10:-10], atol=1e-3)


@pytest.mark.parametrize(
    "keys", [{}, {"method": "nearest"}, {"method": "area"}, {"method": "bicubic", "antialias": True}], ids=str
)
def test_like_gives_the_bytes_of_a_plain_resize_where_there_is_only_a_stretch(keys):
    for width, height in ((71, 45), (20, 9), (37, 90)):
        spec = image_spec("yuv420p", width, height)
        frame, first = harness.noise(spec), {"resize": {"size": "37x21"}}
        plain = reference([first, {"resize": {"size": f"{width}x{height}", **keys}}], spec, frame)
        np.testing.assert_array_equal(made([first, {"resize": {"like": "source", **keys}}], spec, frame), plain)


@pytest.mark.parametrize("schedule", [pytest.param(name, marks=pytest.mark.slow) for name in harness.schedules()])
@pytest.mark.parametrize("keys", [{}, {"method": "nearest"}, {"method": "area"}, {"antialias": True}], ids=str)
def test_like_gives_the_bytes_of_its_reference_at_any_position(keys, schedule):
    rng = np.random.default_rng(0)
    for _ in range(12):
        width, height, across, down = rng.integers(30, 150, 4).tolist()
        spec = image_spec("yuv420p", width, height)
        x, y = (2 * rng.integers(0, 6, 2)).tolist()
        there = [{"resize": {"size": [across, down], "fit": "letterbox"}}, crop("19x17", x, y), "flip", "transpose"]
        made([*there, {"resize": {"like": "source", **keys}}], spec, harness.noise(spec), schedule)


@pytest.mark.parametrize(("name", "shape"), [("gray", (30, 50)), ("rgb24", (3, 30, 50))])
def test_like_takes_a_tensor_with_its_channels_first(name, shape):
    spec = image_spec(name, 50, 30)
    frame = harness.noise(spec)
    found = made([{"pad": {"size": "64x64"}}, {"to_tensor": {}}, BACK], spec, frame)
    np.testing.assert_array_equal(found, np.moveaxis(np.atleast_3d(frame), 2, 0).reshape(shape))


def test_like_takes_the_size_of_a_tensor():
    pipeline = [LETTERBOX, {"to_tensor": {"as": "given"}}, {"resize": {"from": "source", "like": "given"}}]
    assert harness.device_output(pipeline, image_spec("rgb24", 50, 30)) == image_spec("rgb24", 64, 64)


def test_like_does_nothing_to_a_value_that_is_in_place():
    spec = TensorSpec("float32", (1, 9, 20))
    frame = harness.noise(spec)
    frame[0, 4, 4] = np.inf  # A filter would turn its neighbours into NaN.
    plan = harness.parse([BACK]).plan(spec, harness.schedules()["cpu"], 1)
    assert not any(isinstance(step, Launch) for step in plan.steps)
    np.testing.assert_array_equal(made([BACK], spec, frame), frame[0])


def test_the_other_value_is_not_kept_or_moved_for_like():
    stages = harness.parse([{"python": {"file": "a.py", "function": "f"}}, {"resize": {"size": "8x8"}}, BACK])
    assert [section.uploads for section in stages.sections] == [[], [1]]
    assert stages.sections[0].kept_on_host == {1}
    assert not stages.has_one_size(stages.last)


@pytest.mark.parametrize(
    ("name", "size", "keys", "expected"),
    [
        ("rgb24", (500, 375), {"short_side": 256}, (341, 256)),  # These five are torchvision's sizes.
        ("rgb24", (333, 500), {"short_side": 256}, (256, 384)),
        ("rgb24", (640, 427), {"short_side": 224}, (335, 224)),
        ("rgb24", (30, 30), {"short_side": 45}, (45, 45)),
        ("rgb24", (427, 640), {"long_side": 100}, (66, 100)),
        ("gray", (3000, 2), {"long_side": 100}, (100, 1)),
        ("yuv420p", (1920, 1080), {"short_side": 480}, (854, 480)),  # These two are those of FFmpeg's -2.
        ("yuv420p", (1920, 1080), {"short_side": 512}, (910, 512)),
        ("yuv422p", (1920, 1080), {"long_side": 1001}, (1001, 563)),
        ("yuv420p", (64, 64), {"long_side": 33}, (33, 33)),
    ],
)
def test_a_side_keeps_the_aspect(name, size, keys, expected):
    assert harness.device_output([{"resize": keys}], image_spec(name, *size)) == image_spec(name, *expected)


def test_short_side_and_crop_have_one_plan_for_every_size():
    side, cpu, spec = {"resize": {"short_side": 32}}, harness.schedules()["cpu"], image_spec("rgb24", 100, 50)
    pipeline, frame = [side, {"crop": {"size": "28x28"}}], harness.noise(spec)
    assert harness.parse(pipeline).plan(spec, cpu, 4, 1 << 20).geometry_of
    assert not harness.parse([side]).plan(spec, cpu, 4, 1 << 20).geometry_of
    np.testing.assert_allclose(
        made(pipeline, spec, frame).astype(int), cv2.resize(frame, (64, 32))[2:30, 18:46], atol=1
    )


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ([{"resize": {"method": "area"}}], "needs the key 'size', or else 'like'"),
        ([{"resize": {"size": "8x8", "long_side": 8}}], "only one of 'size' and 'long_side'"),
        ([{"resize": {"like": "source", "fit": "cover"}}], "fit: goes only with 'size'"),
        ([{"resize": {"like": "sorce"}}], "did you mean 'source'"),
        ([{"resize": {"short_side": 4000}}], "makes 40000x4000 of gray 100x10"),
        ([{"argmax": {"as": "row"}}, {"resize": {"from": "source", "like": "row"}}], "has no width and height"),
    ],
)
def test_refusals(pipeline, message):
    with pytest.raises(JobError, match=message):
        harness.device_output(pipeline, image_spec("gray", 100, 10))
