"""The jobs in jobs/ match their goldens, and those goldens hold what other libraries compute."""

import csv
import shutil

import cv2
import numpy as np
from PIL import Image, ImageOps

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
