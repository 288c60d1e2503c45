"""The masks and key points of boxes in `blend`, `draw`, `tiles` and goldens, against NumPy and OpenCV."""

import cv2
import numpy as np
import pytest

from runner.errors import RunnerError
from runner.stages.core import run_lengths
from tests import files, harness
from tests.stages import test_overlay
from tests.stages.detection import mask_of, pixels_of
from tests.stages.python_stages import python
from tests.stages.test_overlay import FOUND, HEIGHT, WIDTH, box, run
from tests.streaming import streamed

clip = test_overlay.clip
RING = cv2.circle(np.zeros((HEIGHT, WIDTH), np.uint8), (70, 30), 20, 1, 9) > 0  # It is 51 pixels across.
RINGED = box(44, 4, 97, 57, index=3, mask=mask_of(RING))
BLEND = {"over": 0, "where": "found"}
IN_TILES = """
import numpy as np
from tests.stages.detection import mask_of

def bright(tile):
    rows, columns = np.nonzero(tile)
    if not len(rows):
        return {"boxes": []}
    low, high = np.array([[columns.min(), rows.min()], [columns.max() + 1, rows.max() + 1]]) / tile.shape[::-1]
    box = dict(zip(("cx", "cy", "w", "h"), [*(low + high) / 2, *high - low]), score=len(rows) / tile.size)
    return {"boxes": [box | {"mask": mask_of(tile > 0), "keypoints": [{"x": low[0], "y": low[1]}, [*low, 0.5]]}]}
"""


@pytest.mark.parametrize("density", [0, 0.1, 0.9, 1])
@pytest.mark.parametrize("area", [np.s_[:, :], np.s_[2:5, 3:9], np.s_[:, 4:], np.s_[6:, 8:]])
def test_run_lengths(density, area):
    pixels, back = np.zeros((2, 7, 9), bool)
    pixels[area] = np.random.default_rng(0).random(pixels[area].shape) < density
    patch = run_lengths.Patch(area[1].start or 0, area[0].start or 0, pixels[area])
    assert run_lengths.encoded(patch, (9, 7)) == mask_of(pixels)
    patch = run_lengths.decoded(mask_of(pixels), np.eye(3), (9, 7))
    patch.area_in(back)[:] = patch.pixels
    np.testing.assert_array_equal(back, pixels)


def test_blend_follows_masks_through_a_crop_and_a_transpose(clip):
    pipeline = [FOUND, {"crop": {"from": "source", "size": "120x90", "x": 60, "y": 10}}, "transpose", "flip"]
    covered = RING.copy()
    covered[70:80, 150:170] = True
    made = run([*pipeline, {"blend": BLEND}], [RINGED, box(150, 70, 170, 80, mask=True)])
    np.testing.assert_array_equal(made, (clip * covered[..., None])[:, 10:, 60:180].swapaxes(1, 2)[:, :, ::-1])


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"grow": 0.4}, cv2.dilate(RING.view("u1"), np.ones((21, 21)))),
        ({"grow": -0.08}, cv2.erode(RING.view("u1"), np.ones((5, 5)))),
        ({"masks": False}, np.pad(np.ones((53, 53)), ((4, 43), (44, 103)))),
    ],
)
def test_blend_grows_a_mask_or_takes_the_box(clip, keys, expected):
    made = run([FOUND, {"blend": {"from": "source", **BLEND, **keys}}], [RINGED])
    np.testing.assert_array_equal(made, clip * expected[..., None])


def test_a_mask_of_another_size_is_stretched(clip):
    made = run([FOUND, {"blend": {"from": "source", **BLEND}}], [RINGED | {"mask": mask_of(RING[::4, ::2])}])
    np.testing.assert_array_equal(made, clip * RING[::4, ::2].repeat(4, 0).repeat(2, 1)[..., None])


@pytest.mark.parametrize("schedule", harness.schedules())
def test_draw_tints_a_mask(clip, schedule):
    draw = {"from": "source", "boxes": "found", "labels": False, "thickness": 1}
    plain, made = (run([FOUND, {"draw": draw | {"masks": each}}], [RINGED], [schedule]) for each in (False, True))
    expected = np.where(RING[..., None], (clip + plain[0, 4, 44].astype(int)) // 2, plain)
    np.testing.assert_array_equal(made, expected)
    np.testing.assert_array_equal(plain[:, RING], clip[:, RING])


@pytest.mark.parametrize(
    "mask",
    [
        {"size": [2, 2], "counts": "a1"},
        {"size": [2, 2], "counts": [1, 2]},
        {"size": [2, 2], "counts": [5, -1]},
        {"size": [2, 2], "counts": [1.5, 2.5]},
        {"size": [2, 2], "counts": [[1], [1, 2]]},
        {"size": [1, 10**9], "counts": [0, 10**9]},
        {"counts": []},
    ],
)
def test_a_malformed_mask_is_refused(clip, mask):
    with pytest.raises(RunnerError, match=r"for frame 0 of clip\.npy, a box's 'mask' is not"):
        run([FOUND, {"blend": {"from": "source", **BLEND}}], [RINGED | {"mask": mask}])


def test_tiles_join_masks_and_move_key_points(project):
    project.write("own.py", IN_TILES)
    np.save("a.npy", RING[None].astype(np.uint8))
    tiles = {"size": "64x64", "overlap": 16, "pipeline": [python("bright")]}
    pipeline = [{"crop": {"size": "160x64", "x": 30, "y": 2}}, {"tiles": tiles}]
    (record,), _ = streamed(pipeline, files.source(path="a.npy", format="gray"))
    (found,) = record["boxes"]
    np.testing.assert_array_equal(pixels_of(found["mask"]), RING)
    x, y = 45 / WIDTH, 5 / HEIGHT
    assert found["keypoints"] == [pytest.approx({"x": x, "y": y}), pytest.approx([x, y, 0.5])]


@pytest.mark.parametrize("path", ["g.jsonl", "g.csv"])
def test_a_golden_compares_masks_by_their_overlap(project, path):
    moved = np.roll(RING, 1, axis=1)
    iou = (RING & moved).sum() / (RING | moved).sum()
    files.write(path, files.record({"boxes": [RINGED]}))
    made = files.record({"boxes": [RINGED | {"mask": mask_of(moved)}]})
    assert files.checked(made, path=path, min_iou=iou - 1e-6).status == "pass"
    assert f"boxes[0].mask is {iou:.4f}" in files.checked(made, path=path, min_iou=iou + 1e-6).message
