import numpy as np
import pytest
from PIL import Image

from runner.frames.spec import image_spec
from tests import files

GRAY = image_spec("gray", 6, 4)
CLIP = np.full((3, 4, 6), 100, np.uint8)
RAW = ["--format", "gray", "--size", "6x4"]


@pytest.mark.parametrize(
    ("args", "code", "text"),
    [
        (["a.y4m", "a.npy"], 0, "PASS: 3 frames compared"),
        (["a.raw", "a.y4m", *RAW], 0, "PASS"),
        (["a.framemd5", "a.y4m"], 0, "PASS"),
        (["b.raw", "a.raw", *RAW], 1, "frame 2 (b.raw), plane 0 (y), x 5, y 1: 103, expected 100"),
        (["b.raw", "a.raw", *RAW, "--atol", "3"], 0, "largest difference 3"),
        (["b.raw", "a.raw", *RAW, "--frames", "2"], 0, "2 frames compared"),
        (["b.raw", "a.raw", "--dtype", "uint8", "--shape", "4,6", "--min-psnr", "60"], 1, "PSNR is 52.39 dB"),
        (["gray.png", "tinted.png"], 1, "FAIL"),
        (["a.jsonl", "a.csv"], 0, "PASS"),
        (["a.framemd5", "a.csv"], 2, "a.csv holds records, and a.framemd5 does not"),
        (["a.y4m", "gone.y4m"], 1, "gone.y4m does not exist"),
        (["a.raw", "b.raw"], 2, "needs 'format' and 'size'"),
        (["a.y4m", "a.npy", "--atol", "-1"], 2, "--atol: expected a number of 0 or more"),
    ],
)
def test_diff(project, args, code, text):
    for name in ("a.y4m", "a.npy", "a.raw", "a.framemd5"):
        files.write(name, files.frames(GRAY, CLIP))
    changed = CLIP.copy()
    changed[2, 1, 5] = 103
    changed.tofile("b.raw")
    for name in ("a.jsonl", "a.csv"):
        files.write(name, files.record({"top": [{"index": 3, "label": "x", "score": 0.25}]}))
    Image.new("L", (2, 2), 100).save("gray.png")
    Image.new("RGB", (2, 2), (100, 100, 101)).save("tinted.png")
    outcome = project.cli("diff", *args)
    assert outcome.code == code
    assert text in outcome.out + outcome.err
    assert "--update-golden" not in outcome.err
