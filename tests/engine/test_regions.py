"""`each_box` and `tiles`, against OpenCV, SciPy and the same stages on whole frames."""

import itertools

import cv2
import numpy as np
import pytest
from scipy import ndimage

from runner.errors import JobError
from runner.frames.spec import image_spec
from tests import files, harness
from tests.engine.test_branches import every_way, python
from tests.nn.models import Onnx, normal
from tests.streaming import streamed

EDGES = [(0, 0, 40, 30), (10, 4, 22, 28), (36, 26, 40, 30), (2, 6, 4, 8)]
STAGES = f"""
    import numpy as np
    from scipy import ndimage

    def boxes(frame):
        edges = {EDGES}[: np.asarray(frame[0]).flat[0] % 5]
        return {{"boxes": [
            dict(label="a", cx=(l + r) / 80, cy=(t + b) / 60, w=(r - l) / 40, h=(b - t) / 30) for l, t, r, b in edges
        ]}}

    def pixels(frame):
        places = range(int(frame[0, 0, 0]) % 4 * 400)
        return {{"boxes": [dict(cx=(n % 40 + 0.5) / 40, cy=(n // 40 + 0.5) / 30, w=1 / 40, h=1 / 30) for n in places]}}

    def total(frame):
        return {{"total": int(frame.sum())}}

    def bright(frame):
        return frame if frame.mean() > 128 else None

    def blobs(frame):
        height, width = frame.shape
        return {{"boxes": [
            dict(index=0, score=(x.stop - x.start) * (y.stop - y.start) / frame.size, w=(x.stop - x.start) / width,
                 h=(y.stop - y.start) / height, cx=(x.start + x.stop) / 2 / width, cy=(y.start + y.stop) / 2 / height)
            for y, x in ndimage.find_objects(ndimage.label(frame)[0])
        ]}}
"""
FIND = python("boxes", **{"as": "found"})


@pytest.fixture
def photos(project):
    project.write("stages.py", STAGES)
    np.save("a.npy", made := np.random.default_rng(0).integers(0, 256, (12, 30, 40, 3), np.uint8))
    return made


def each_box(*pipeline, size="16x12", **keys):
    return {"each_box": {"from": "source", "boxes": "found", "size": size, "pipeline": list(pipeline), **keys}}


def crops_of(photo):
    return [cv2.resize(photo[t:b, left:r], (16, 12)) for left, t, r, b in EDGES[: photo[0, 0, 0] % 5]]


@every_way
def test_each_box_makes_the_crops_that_opencv_does(photos, schedules, batch, depth):
    made, _ = streamed([FIND, each_box("flip")], files.source(path="a.npy"), schedules, batch=batch, depth=depth)
    assert [len(each) for each in made] == [len(crops_of(photo)) for photo in photos]
    for crops, photo in zip(made, photos, strict=True):
        for crop, expected in zip(crops, crops_of(photo), strict=True):
            assert np.abs(crop.astype(int) - expected[:, ::-1]).max() <= 1


@pytest.mark.parametrize("schedule", [name for name in harness.schedules() if name != "cpu-narrow"])
@pytest.mark.parametrize("name", ["gray", "rgba", "nv12", "yuv420p", "yuyv422", "p010le", "gbrp", "grayf32le"])
def test_a_box_has_the_bytes_of_crop_and_resize(project, schedule, name):
    box = {"cx": 0.4, "cy": 16 / 30, "w": 0.3, "h": 0.8}
    project.write("stages.py", f"def boxes(frame): return {{'boxes': [{box}]}}")
    frame = harness.noise(spec := image_spec(name, 40, 30))
    project.write("a.raw", frame.tobytes())
    source = files.source(path="a.raw", format=name, size="40x30")
    ((made,),), _ = streamed([FIND, each_box()], source, [schedule])
    expected = [{"crop": {"size": "12x24", "x": 10, "y": 4}}, {"resize": {"size": "16x12"}}]
    np.testing.assert_array_equal(made, harness.reference(expected, spec, frame))


@every_way
def test_inner_records_join_their_boxes_and_an_inner_drop_removes_its_box(photos, schedules, batch, depth):
    source, plain = files.source(path="a.npy"), streamed([FIND, each_box()], files.source(path="a.npy"))[0]
    pipeline = [FIND, each_box(python("bright"), "flip", python("total"))]
    made, _ = streamed(pipeline, source, schedules, batch=batch, depth=depth)
    expected = [[("a", int(crop.sum())) for crop in crops if crop.mean() > 128] for crops in plain]
    assert [[(box["label"], box["total"]) for box in each["boxes"]] for each in made] == expected
    assert 0 < sum(map(len, expected)) < sum(map(len, plain))


@every_way
def test_more_boxes_than_the_slots_hold_stay_with_their_frames(photos, schedules, batch, depth):
    np.save("a.npy", photos := photos | np.uint8([0, 32, 32] * 4)[:, None, None, None])
    pipeline = [python("bright"), python("pixels", **{"as": "found"}), each_box(python("total"), size="1x1")]
    made, _ = streamed(pipeline, files.source(path="a.npy"), schedules, batch=batch, depth=depth)
    kept = [photo for photo in photos if photo.mean() > 128]
    expected = [photo.sum(axis=2).reshape(-1)[: int(photo[0, 0, 0]) % 4 * 400].tolist() for photo in kept]
    assert [[box["total"] for box in each["boxes"]] for each in made] == expected
    assert 0 < len(kept) < len(photos) and sum(map(len, expected)) > 3 * 1024


def test_an_inner_pipeline_of_many_kernels_leaves_a_recursive_filter_in_order(project):
    np.save("a.npy", clip := np.random.default_rng(0).integers(0, 256, (150, 600, 800), np.uint8))
    blurs = [{"recursive_gaussian": {"sigma": 1}}] * 8
    pipeline = [{"resize": {"size": "16x16"}}, {"tiles": {"size": "16x16", "pipeline": blurs}}]
    pipeline += [{"delay": {"from": "state", "as": "last"}}]
    pipeline += [{"expr": {"from": "source", "value": "abs(x - last)", "as": "state"}}]
    expected = list(itertools.accumulate(clip, cv2.absdiff, initial=clip[0]))[1:]
    for depth in [3, 6] * 5:  # Kernels on two queues would overtake one another only now and then.
        made, _ = streamed(pipeline, files.source(path="a.npy"), depth=depth)
        assert [np.array_equal(*pair) for pair in zip(made, expected, strict=True)] == [True] * len(clip)


def test_boxes_are_found_in_a_flipped_and_letterboxed_image(photos):
    moved = [{"flip": {"from": "source"}}, {"resize": {"size": "40x40", "fit": "letterbox", "as": "moved"}}]
    made, _ = streamed([FIND, *moved, each_box("flip", **{"from": "moved"})], files.source(path="a.npy"))
    for crops, photo in zip(made, photos, strict=True):
        assert np.abs(np.array(crops, int) - crops_of(photo)).max(initial=0) <= 1


@every_way
@pytest.mark.parametrize("size", ["16x16", "64x12", "40x30"])
def test_tiles_of_a_network_equal_the_network_on_the_whole(photos, schedules, batch, depth, size):
    g, weights = Onnx(x=[1, 3, "height", "width"]), normal(0, 2, 3, 3, 3)
    g.save("net.onnx", g.Conv(g.Pad("x", np.array([0, 0, 1, 1] * 2), mode="edge"), weights))
    inner = ["to_tensor", {"network": {"model": "net.onnx"}}]
    pipeline = [{"tiles": {"size": size, "overlap": 2, "pipeline": inner}}]
    made, _ = streamed(pipeline, files.source(path="a.npy"), schedules, batch=batch, depth=depth)
    planes = photos.transpose(0, 3, 1, 2).astype(float)
    expected = [[ndimage.correlate(each, w, mode="nearest")[1] for w in weights] for each in planes]
    np.testing.assert_allclose(made, expected, rtol=1e-3, atol=0.05)


@pytest.mark.parametrize("name", ["rgb24", "nv12", "yuyv422", "gray16le"])
@pytest.mark.parametrize("frame_size", [(70, 50), (20, 38), (16, 16)])
@pytest.mark.parametrize("scale", [1, 3, 0.5])
def test_tiles_are_stitched_at_any_whole_scale(project, name, frame_size, scale):
    width, height = (side * 2 for side in frame_size)
    frame = harness.noise(spec := image_spec(name, width, height))
    project.write("a.raw", frame.tobytes())

    def scaled(*size):
        return {"resize": {"size": [int(side * scale) for side in size], "method": "area"}}

    pipeline = [{"tiles": {"size": "48x24", "overlap": 5, "pipeline": [scaled(48, 24)]}}, "flip"]
    (made,), _ = streamed(pipeline, files.source(path="a.raw", format=name, size=f"{width}x{height}"))
    np.testing.assert_array_equal(made, harness.reference([scaled(width, height), "flip"], spec, frame))


@pytest.mark.parametrize("overlap", [0, 8, 40])
def test_each_object_gives_one_box_however_the_seams_cut_it(photos, overlap):
    mask = np.zeros((200, 300), np.uint8)
    objects = [(5, 5, 20, 20), (50, 10, 80, 30), (40, 50, 200, 140), (240, 170, 300, 200), (215, 60, 221, 66)]
    for left, top, right, bottom in objects:
        mask[top:bottom, left:right] = 1
    np.save("a.npy", mask[None])
    pipeline = ["flip", {"tiles": {"size": "64x64", "overlap": overlap, "pipeline": [python("blobs")]}}]
    (made,), _ = streamed(pipeline, files.source(path="a.npy"))
    rows = np.array([[box[name] for name in ("cx", "cy", "w", "h")] for box in made["boxes"]]) * (300, 200, 300, 200)
    found = np.rint(np.c_[rows[:, :2] - rows[:, 2:] / 2, rows[:, :2] + rows[:, 2:] / 2]).astype(int)
    assert sorted(map(tuple, found.tolist())) == sorted(objects)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"overlap": 16}, "must be less than the sides"),
        ({"size": "15x16"}, "splits a chroma sample"),
        ({"pipeline": [{"resize": {"size": "24x24"}}]}, "a whole multiple or a whole fraction"),
        ({"size": "2x2"}, "and the limit is 1000000"),
        ({"pipeline": [{"resize": {"size": "256x256"}}]}, "a frame's sides are at most"),
        ({"pipeline": "flip"}, "expected a list of stages"),
    ],
)
def test_wrong_tiles_are_refused(keys, words):
    with pytest.raises(JobError, match=words):
        harness.parse([{"tiles": {"size": "16x16", "pipeline": [], **keys}}]).check(image_spec("nv12", 4000, 3000))
