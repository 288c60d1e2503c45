"""The jobs in jobs/ match their goldens, and those goldens hold what other libraries compute."""

import csv
import shutil

import cv2
import numpy as np
from PIL import Image, ImageOps

from scripts import make_dump
from scripts.make_scene import PLACES
from tests import oracles
from tests.conftest import ROOT


def test_the_examples_pass_and_are_right(project):
    for folder in ("jobs", "configs", "data"):
        shutil.copytree(ROOT / folder, folder)
    outcome = project.run("jobs", "--verify")
    assert outcome.code == 0, outcome.out
    assert all(executor["golden"]["checked"] for executor in outcome.executors.values())

    clip = np.fromfile("data/clip.rgba", np.uint8).reshape(-1, 180, 320, 4)
    blurred = np.fromfile("out/blur.rgba", np.uint8).reshape(60, 180, 320, 4)
    assert np.abs(blurred[57] - oracles.deriche(clip[1], 10)).max() < 0.55
    toned = np.fromfile("out/gamma.rgba", np.uint8).reshape(60, 320, 180, 4)
    np.testing.assert_array_equal(toned[:4], oracles.gamma(clip, 2.2).transpose(0, 2, 1, 3))

    frame = np.fromfile("data/clip.nv12", np.uint8).reshape(-1, 270, 320)[3]
    small = cv2.resize(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12), (224, 224))
    restored = (np.load("out/prep.npy")[3].transpose(1, 2, 0) * [0.229, 0.224, 0.225] + [0.485, 0.456, 0.406]) * 255
    assert np.abs(restored - small).max() < 2.01

    cat = Image.open("data/photos/cat.png")
    expected = ImageOps.pad(cat, (96, 96), Image.Resampling.BILINEAR)
    assert np.abs(np.asarray(Image.open("out/thumbnails/cat.png"), int) - expected).max() <= 1
    with open("out/shapes.csv", newline="") as file:
        assert [row["source"].partition("-")[0] == row["label"] for row in csv.DictReader(file)] == [True] * 8
    with open("out/exposure.csv", newline="") as file:
        means = {row["source"]: float(row["mean"]) for row in csv.DictReader(file)}
    assert abs(means["cat.png"] - np.mean(cat.convert("L"))) < 0.01
    check_the_examples_that_branch(np.asarray(cat))
    check_the_camera_example()


def check_the_camera_example():
    """The dump develops into the photos that it was made from, and gets less noisy while a photo stays."""
    developed = np.fromfile("out/camera.nv12", np.uint8).reshape(3, make_dump.FRAMES_EACH, 180, 160)
    sharpen = np.array([[0, -0.25, 0], [-0.25, 2, -0.25], [0, -0.25, 0]])
    for scene, frames in zip(make_dump.scenes(), developed, strict=True):
        expected = cv2.filter2D(scene, -1, sharpen, borderType=cv2.BORDER_REPLICATE).astype(int)
        first, *_, last = (abs(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12) - expected).mean() for frame in frames)
        assert last < first < 11


def check_the_examples_that_branch(cat):
    scene, drawn = (np.asarray(Image.open(path)) for path in ("data/scene.png", "out/boxes.png"))
    with open("out/boxes.csv", newline="") as file:
        boxes = list(csv.DictReader(file))
    shapes = cv2.connectedComponentsWithStats(np.uint8(cv2.cvtColor(scene, cv2.COLOR_RGB2GRAY) > 128))[2][1:]
    assert len(boxes) == len(shapes) == len(PLACES)
    for label, left, top, side, _ in PLACES:
        (box,) = (
            each for each in boxes if 0 < float(each["cx"]) * 480 - left < side > float(each["cy"]) * 270 - top > 0
        )
        cx, cy, w, h = (float(box[name]) for name in ("cx", "cy", "w", "h"))
        extent = np.multiply([cx - w / 2, cy - h / 2, w, h], [480, 270] * 2)
        assert box["label"] == label and abs(shapes[:, :4] - extent).max(axis=1).min() <= 5
        x, y = round(extent[0]), round(cy * 270)
        assert (drawn[y, x] != scene[y, x]).any() and (drawn[y, x + 3] == scene[y, x + 3]).all()

    gray = cv2.blur(cv2.cvtColor(cat, cv2.COLOR_RGB2GRAY), (5, 5))
    masked, around = np.asarray(Image.open("out/mask/cat.png")), np.ones((9, 9), np.uint8)
    is_bright, is_dark = cv2.erode(gray, around) > 150, cv2.dilate(gray, around) < 100
    assert is_bright.any() and np.array_equal(masked[is_bright], cat[is_bright])
    assert abs(masked - oracles.deriche(cat, 6))[is_dark].max() < 0.55

    clip = np.fromfile("data/clip.nv12", np.uint8).reshape(4, -1).astype(float)
    last = clip[0]
    for number, frame in enumerate(np.fromfile("out/denoised.nv12", np.uint8).reshape(12, -1)):
        source = clip[number % 4]
        last = np.rint(np.where(abs(source - last) < 12, 0.75 * last + 0.25 * source, source))
        np.testing.assert_array_equal(frame, last)

    doubled = np.asarray(Image.open("out/doubled/cat.png"), int)
    assert abs(doubled - cv2.resize(cat, (450, 300), interpolation=cv2.INTER_CUBIC)).max() <= 1
