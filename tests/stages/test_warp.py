"""Compares warp with OpenCV, and checks that what is found after it lands on the source frame."""

import cv2
import numpy as np
import pytest

from runner.errors import JobError
from runner.frames.placements import transformed
from runner.frames.samples import pack, unpack
from runner.frames.spec import image_spec
from runner.stages.core import run_lengths
from runner.stages.detection.instance_masks import instance_masks
from tests import harness
from tests.harness import device_output, run_one
from tests.stages.detection import SQUARE, detect, mask_of, pixels_of, rows
from tests.stages.test_oracles import CAT, RGB, max_error
from tests.stages.test_schedules import PERSPECTIVE, ROTATION

FILL = (9, 99, 200)
QUARTER_TURN = [[0, -1, 149], [1, 0, 0]]


def square(matrix):
    return np.vstack([matrix, [0, 0, 1]])[:3]


def warp(matrix, **keys):
    return {"warp": {"matrix": matrix, **keys}}


def placement(pipeline, spec):
    return harness.parse(pipeline).check(spec)[-1].placement


def lens_maps():
    camera = np.array([[150, 0, 112], [0, 150, 75], [0, 0, 1.0]])
    return cv2.initUndistortRectifyMap(camera, np.array([0.3, 0.05, 0, 0]), None, camera, (201, 141), cv2.CV_32FC1)


@pytest.mark.parametrize("matrix", [PERSPECTIVE, [[-2, 0.3, 400], [0.1, -2, 250], [0, 0.001, -1.2]], ROTATION])
def test_a_matrix_is_within_one_of_opencv(matrix):
    made = run_one([warp(matrix, size="301x97", fill=list(FILL))], RGB, CAT)
    assert max_error(made, cv2.warpPerspective(CAT.copy(), square(matrix), (301, 97), borderValue=FILL)) <= 1


def test_whole_positions_copy_the_pixels():
    np.testing.assert_array_equal(run_one([warp(QUARTER_TURN, size="150x224")], RGB, CAT), np.rot90(CAT, -1))


@pytest.mark.parametrize("schedule", harness.schedules())
def test_a_map_is_within_one_of_opencv(schedule, tmp_path):
    (x, y), pipeline = lens_maps(), [{"warp": {"map": str(tmp_path / "lens.npy"), "fill": list(FILL)}}]
    expected = cv2.remap(CAT.copy(), x, y, cv2.INTER_LINEAR, borderValue=FILL)
    x[70, 40:44], expected[70, 40:44] = (np.nan, np.inf, -np.inf, 3e38), FILL
    np.save(tmp_path / "lens.npy", np.dstack([x, y]))
    made = harness.run(pipeline, RGB, [CAT], schedule)[0]
    assert max_error(made, expected) <= 1
    np.testing.assert_array_equal(made, harness.reference(pipeline, RGB, CAT))


@pytest.mark.parametrize("by", ["matrix", "map"])
def test_subsampled_chroma_moves_with_the_luma(by, tmp_path):
    """Bilinear interpolation of a ramp is exact, so a chroma sample must stay the mean of its pixels' luma."""
    spec, (y, x) = image_spec("yuv420p16le", 224, 150), np.mgrid[:150, :224]
    luma = 100 * x + 200 * y + 1000
    frame = pack(spec, [luma, *[luma[::2, ::2] + 150] * 2])
    np.save(tmp_path / "m.npy", np.array([0.7 * x + 0.2 * y + 3, 0.8 * y - 0.1 * x + 25]))
    stage = warp([[2, 0.3, -90], [-0.3, 2, -9]]) if by == "matrix" else {"warp": {"map": str(tmp_path / "m.npy")}}
    luma, chroma, _ = unpack(spec, run_one([stage], spec, frame))
    assert max_error(chroma, luma.reshape(75, 2, 112, 2).mean(axis=(1, 3))) <= 1


@pytest.mark.parametrize("matrix", [ROTATION, [[1.1, 0.1, -3], [0.02, 0.9, 1.5], [0.0004, -0.0002, 1]]])
def test_boxes_and_key_points_land_on_the_source_frame(matrix, project):
    head = np.zeros((4 + 1 + 3, 50), np.float32)
    head[:, 7] = 100, 120, 40, 60, 0.9, 90, 110, 1
    before = [{"crop": {"size": "600x600", "x": 40, "y": 10}}, warp(matrix, size="320x320")]
    record = detect({"out": head}, {"yolo_boxes": {"layout": "v8", "keypoints": 1}}, before)
    found = np.array([[[80, 90], [120, 90], [80, 150], [120, 150], [90, 110]]], float)
    *corners, point = (cv2.perspectiveTransform(found - 0.5, np.linalg.inv(square(matrix)))[0] + (40.5, 10.5)) / 640
    low, high = np.min(corners, axis=0), np.max(corners, axis=0)
    np.testing.assert_allclose(rows(record)[0, 2:], [*(low + high) / 2, *high - low], atol=1e-6)
    (own,) = record["boxes"][0]["keypoints"]
    np.testing.assert_allclose([own["x"], own["y"]], point, atol=1e-6)


def test_a_box_that_crosses_the_horizon_reaches_the_frames_edge():
    horizon_at_half = np.array([[1, 0, 0], [0, 1, 0], [-2, 0, 1.0]])
    cx, _, w, _ = transformed(np.array([[0.4, 0.5, 0.4, 0.1]]), horizon_at_half)[0]
    assert cx - w / 2 == pytest.approx(0.2 / 0.6)
    assert cx + w / 2 > 1


@pytest.mark.parametrize("matrix", [ROTATION, PERSPECTIVE])
def test_masks_cross_a_warp_in_both_directions(matrix):
    ring = cv2.circle(np.zeros((150, 224), np.uint8), (70, 60), 25, 1, 9)
    warped = cv2.warpPerspective(ring, square(matrix), (200, 160), flags=cv2.INTER_NEAREST) > 0
    to_source, drawn = placement([warp(matrix, size="200x160")], RGB), np.zeros((160, 200), bool)
    patch = run_lengths.decoded(mask_of(ring > 0), to_source, (200, 160))
    patch.area_in(drawn)[:] = patch.pixels
    assert (drawn != warped).sum() < warped.sum() / 100
    prototype = warped.astype(np.float32) - 0.5
    (mask,) = instance_masks(prototype[None], np.ones((1, 1)), np.array([[0.4, 0.5, 0.7, 0.9]]), to_source, (224, 150))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    expected = cv2.warpPerspective(prototype, square(matrix), (224, 150), flags=flags, borderValue=-0.5) > 0
    assert (pixels_of(mask) != expected).sum() < expected.sum() / 100


def test_resize_like_undoes_a_quarter_turn_and_refuses_a_rotation():
    like = {"resize": {"like": "source"}}
    np.testing.assert_array_equal(harness.reference([warp(QUARTER_TURN, size="150x224"), like], RGB, CAT), CAT)
    with pytest.raises(JobError, match="put a warp by the inverse matrix"):
        device_output([warp(ROTATION), like], RGB)
    assert device_output([warp(PERSPECTIVE), warp(np.linalg.inv(PERSPECTIVE).round(9).tolist()), like], RGB) == RGB


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "needs either 'matrix' or 'map'"),
        ({"matrix": [[1, 0], [0, 1]]}, "needs 2 rows of 3 or 3 rows of 3"),
        ({"matrix": [[0.1, 0.2, 0], [0.3, 0.6, 5]]}, "has no inverse"),
        ({"matrix": [[1e-35, 0, 0], [0, 1, 0]]}, "no inverse that float32 can hold"),
        ({"matrix": ROTATION, "fill": 256}, "go from 0 to 255"),
        ({"map": "absent.npy"}, "absent.npy"),
        ({"map": "x.npy"}, r"shape \[141, 201\], and a map is height x width x 2"),
        ({"map": "cut.npy"}, "not a whole .npy file"),
        ({"map": "both.npy", "size": "64x64"}, "makes 201x141, not 64x64"),
    ],
)
def test_refusals(keys, message, tmp_path):
    np.save(tmp_path / "x.npy", lens_maps()[0])
    np.save(tmp_path / "both.npy", lens_maps())
    (tmp_path / "cut.npy").write_bytes((tmp_path / "both.npy").read_bytes()[:999])
    with pytest.raises(JobError, match=message):
        device_output([{"warp": keys | ({"map": str(tmp_path / keys["map"])} if "map" in keys else {})}], SQUARE)


@pytest.mark.parametrize(
    ("label", "keys", "fmt", "expected"),
    [
        ("warp", {"matrix": [[1, 0, 3], [0, 1, 3]]}, "rgb24", [0, 177, 64]),
        ("pad", {"size": "8x8"}, "rgb48le", [0, 177 * 257, 64 * 257]),
        ("resize", {"size": "12x4", "fit": "letterbox"}, "rgb24", [0, 177, 64]),
    ],
)
def test_every_fill_takes_a_hex_colour(label, keys, fmt, expected):
    spec = image_spec(fmt, 4, 4)
    assert run_one([{label: {**keys, "fill": "#00B140"}}], spec, harness.noise(spec))[0, 0].tolist() == expected


def test_blend_reports_a_mask_across_a_rotation_at_its_own_key():
    pipeline = [{"convert": {"format": "gray", "as": "mask"}}, {"warp": {"from": "source", "matrix": ROTATION}}]
    with pytest.raises(JobError, match="where: a warp that rotates"):
        device_output([*pipeline, {"blend": {"over": 0, "where": "mask"}}], RGB)
