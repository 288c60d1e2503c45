"""Compares the OpenCL JPEG decoder with the host's libjpeg-turbo, on sound files and on damaged ones."""

import re
import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from PIL import Image

from runner.compute.jpeg import decoder as decoder_module
from runner.compute.jpeg.header import parse_header
from tests import harness
from tests.conftest import ROOT, ffmpeg, needs_ffmpeg
from tests.jpegs import damaged, encoded, picture, random_jpeg, taken_by

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")


@cache
def decoder_on(schedule):
    return harness.execution_object(schedule).jpeg_decoder()


@pytest.fixture(params=[name for name in harness.schedules() if re.fullmatch(r"gpu-on-cpu|card\d+", name)])
def decoder(request):
    return decoder_on(request.param)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_sound_files_have_the_hosts_bytes(decoder, channels):
    rng = np.random.default_rng(channels)
    files = [random_jpeg(rng, longest, channels == 1 or None) for longest in [70] * 200 + [600] * 6]
    assert all(taken_by(decoder, files, channels))


@pytest.mark.parametrize("subsampling", range(3))
def test_every_size_around_a_block_and_every_orientation(decoder, subsampling):
    noise = np.random.default_rng(0).integers(0, 256, (19, 19, 3), np.uint8)
    files = [encoded(noise[:h, :w], subsampling=subsampling) for h in range(1, 19) for w in range(1, 19)]
    files += [encoded(noise[:11], orientation, subsampling=subsampling) for orientation in range(10)]
    assert all(taken_by(decoder, files))


@needs_ffmpeg
@pytest.mark.parametrize("sampling", ["420", "422", "444"])
def test_ffmpegs_files_which_have_taller_mcus(decoder, sampling):
    rng, files = np.random.default_rng(0), []
    for width, height in ((61, 35), (3, 18)):
        given = ("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-i", "-")
        pixels = picture(rng, width, height).tobytes()
        files.append(ffmpeg(*given, "-pix_fmt", f"yuvj{sampling}p", "-q", 3, "-f", "mjpeg", "-", stdin=pixels))
    assert all(taken_by(decoder, [*files, *(damaged(rng, each) for each in files * 50)])[:2])


def test_scans_that_fall_into_step_slowly(decoder):
    """A flat picture repeats a few codes, and the finest noise has no code for the end of a block."""
    rng = np.random.default_rng(0)
    flat = np.full((1500, 2000, 3), (200, 30, 90), np.uint8)
    flat[:9] = picture(rng, 2000, 9)
    files = [encoded(flat, subsampling=each, optimize=optimize) for each in (0, 2) for optimize in (False, True)]
    files.append(encoded(rng.integers(0, 256, (160, 200, 3), np.uint8), quality=100))
    assert all(taken_by(decoder, files))


def test_a_scan_that_needs_too_many_rounds_goes_to_the_host(decoder, monkeypatch):
    monkeypatch.setattr(decoder_module, "_WINDOW_ROUNDS", 1)
    monkeypatch.setattr(decoder_module, "_FILE_ROUNDS", 2)
    noise = np.random.default_rng(0).integers(0, 256, (160, 200, 3), np.uint8)
    files = [encoded(noise, quality=100), encoded(noise[:8, :8], quality=10)]
    assert taken_by(decoder, files) == [False, True]


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 40))])
def test_a_damaged_file_has_the_hosts_bytes_or_goes_to_the_host(decoder, seed):
    rng = np.random.default_rng(seed)
    sound = [random_jpeg(rng, longest) for longest in [60] * 97 + [300] * 3]
    taken = taken_by(
        decoder, [each for content in sound for each in (*(damaged(rng, content) for _ in range(19)), content)]
    )
    assert all(taken[19::20]) and 0.1 < np.mean(taken) < 0.6


def test_extreme_coefficients_have_the_hosts_bytes_or_go_to_the_host(decoder):
    """Larger quantisation steps take the samples ever further beyond 0 to 255, where libjpeg-turbo's code wraps."""
    rng, files = np.random.default_rng(0), []
    for step in np.geomspace(1, 255, 300).astype(int):
        content = bytearray(encoded(picture(rng, 16, 8), quality=100))
        table = parse_header(memoryview(content)).steps0
        for at in rng.choice(64, rng.choice([1, 3, 64]), replace=False):
            content[table + at] = step
        files.append(bytes(content))
    assert 0.3 < np.mean(taken_by(decoder, files)) < 0.9


def test_other_kinds_go_to_the_host(decoder, tmp_path):
    pixels = picture(np.random.default_rng(0), 40, 30)
    plain = encoded(pixels)
    Image.fromarray(pixels).convert("CMYK").save(tmp_path / "cmyk.jpg")
    frame = plain.index(b"\xff\xc0")
    others = [
        encoded(pixels, progressive=True),
        encoded(pixels, keep_rgb=True, subsampling=0),
        encoded(pixels, qtables=[[300] * 64] * 2),
        (tmp_path / "cmyk.jpg").read_bytes(),
        plain[: frame + 5] + b"\x20\0\x20\0" + plain[frame + 9 :],
        plain[:2] + b"\xff\xfe\0\2" * 2000 + plain[2:],
        plain[:-2],
        b"\xff\xd8",
    ]
    with_trailer = [plain + plain, plain + b"\xff" * 5000, encoded(pixels, comment=b"\xff\xd9", icc_profile=b"x" * 99)]
    assert taken_by(decoder, [*others, *with_trailer]) == [False] * len(others) + [True] * 3
    assert taken_by(decoder, [plain], channels=1) == [False]


def test_files_beyond_a_groups_memory_go_to_the_host(decoder, monkeypatch):
    monkeypatch.setattr(decoder, "most_pixel_bytes", 70_000)
    large, small = (encoded(np.zeros((side, side, 3), np.uint8)) for side in (96, 16))
    assert taken_by(decoder, [large, large, large, small]) == [True, True, False, True]


UNDER_OCLGRIND = """
import warnings
from dataclasses import replace
import numpy as np
from runner.compute.execution_object import ExecutionObject
from runner.compute.jpeg import decoder
from runner.compute.probe import take_inventory
from tests.jpegs import damaged, random_jpeg, taken_by

warnings.simplefilter("ignore")
decoder._PIECE_BYTES = 16  # Small files then have several windows.
device = replace(take_inventory().cpu, kind="gpu", max_group=16, memory=1 << 30)
assert "Oclgrind" in device.name
rng = np.random.default_rng(SEED)
sound = [random_jpeg(rng, 30) for _ in range(FILES)]
for content in sound:  # A new decoder has buffers that are no larger than its first group needs.
    files = [content, *(damaged(rng, content) for _ in range(5))]
    assert taken_by(ExecutionObject(device, 1).jpeg_decoder(), files)[0]
print("done")
"""


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")
@pytest.mark.parametrize(("seed", "files"), [(0, 2), *(pytest.param(n, 25, marks=pytest.mark.slow) for n in (1, 2))])
def test_the_kernels_have_no_race_and_stay_in_bounds(seed, files):
    simulator = ["oclgrind", "--data-races", "--build-options", "-Drestrict="]
    command = [*simulator, sys.executable, "-c", f"SEED, FILES = {seed}, {files}{UNDER_OCLGRIND}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.stdout, re.sub(r"\d+ warnings? generated.\n", "", done.stderr)) == ("done\n", "")
