"""Goldens of frames catch every difference, and pass every frame that is within their tolerances."""

import re

import numpy as np
import pytest

from runner.errors import InputError
from runner.frames.formats import FORMATS
from runner.frames.samples import pack, unpack
from runner.frames.spec import TensorSpec, image_spec
from tests import files
from tests.conftest import ffmpeg, needs_ffmpeg
from tests.harness import noise

GRAY = image_spec("gray", 6, 4)
CLIP = np.array([noise(GRAY, seed) for seed in range(4)])
NAN, INF = np.nan, np.inf


def against(made, golden, dtype="float32", **keys):
    made, golden = (np.array(each, dtype, ndmin=2) for each in (made, golden))
    np.save("g.npy", golden)
    return files.checked(files.frames(TensorSpec(dtype, made.shape[1:]), made), path="g.npy", **keys)


@pytest.mark.parametrize("name", FORMATS)
def test_flipping_any_sample_of_any_frame_is_caught_and_located(project, name):
    spec = image_spec(name, 3, 3)
    clip = [noise(spec, seed) for seed in range(2)]
    files.write("g.raw", files.frames(spec, clip))
    assert files.checked(files.frames(spec, clip), path="g.raw").status == "pass"
    for number, frame in enumerate(clip):
        for index, component in enumerate(spec.format.components):
            for y, x in np.ndindex(spec.size_of(index)[::-1]):
                samples = [each.copy() for each in unpack(spec, frame)]
                before = samples[index][y, x].item()
                samples[index].view(f"u{samples[index].itemsize}")[y, x] ^= 1 << (8 - (component.bits or 8))
                mutant = [*clip[:number], pack(spec, samples), *clip[number + 1 :]]
                samples = unpack(spec, mutant[number])  # Fields of 5 or 6 bits repeat their top bits.
                status, _, result = files.checked(files.frames(spec, mutant), path="g.raw")
                miss = result.first
                assert (status, result.mismatched, miss.frame) == ("fail", 1, number)
                channel = name[len("bayer_") + y % 2 * 2 + x % 2] if name.startswith("bayer_") else component.name
                assert (miss.plane, miss.channel, miss.x, miss.y) == (component.plane, channel, x, y)
                assert (miss.output, miss.golden) == (samples[index][y, x].item(), before)


KINDS = ["g.raw", "g.y4m", "g.npy", "g/%03d.png", "g.framehash", "g.framemd5", "g.framecrc", "g.md5"]


@pytest.mark.parametrize("path", KINDS)
def test_every_kind_of_golden_catches_a_flipped_bit(project, path):
    files.write(path, files.frames(GRAY, CLIP))
    assert files.checked(files.frames(GRAY, CLIP[:3]), files.frames(GRAY, CLIP[3:], 3), path=path).status == "pass"
    rng = np.random.default_rng(0)
    for _ in range(20):
        mutant, at = CLIP.copy(), tuple(rng.integers(CLIP.shape))
        mutant[at] ^= 1 << int(rng.integers(8))
        status, _, result = files.checked(files.frames(GRAY, mutant), path=path)
        assert (status, result.first_mismatch) == ("fail", None if path == "g.md5" else at[0])


@pytest.mark.parametrize("frames", [3, 5])
@pytest.mark.parametrize("path", KINDS)
def test_another_frame_count_never_passes(project, path, frames):
    files.write(path, files.frames(GRAY, np.resize(CLIP, (frames, 4, 6))))
    lenient = {} if path == "g.md5" else {"max_bad_frames": 1}
    status, message, _ = files.checked(files.frames(GRAY, CLIP), path=path, **lenient)
    assert status == "fail"
    assert path == "g.md5" or f"has {frames} frames, and the output has 4" in message


@pytest.mark.parametrize("path", sorted(set(KINDS) - {"g.raw", "g.md5"}))
def test_the_same_bytes_in_another_shape_never_pass(project, path):
    files.write(path, files.frames(image_spec("gray", 4, 6), CLIP))
    assert files.checked(files.frames(GRAY, CLIP), path=path, max_bad_frames=1).status == "fail"


@pytest.mark.parametrize("path", sorted(set(KINDS) - {"g/%03d.png"}))
def test_a_missing_or_empty_golden_is_an_error_before_any_work(project, path):
    with pytest.raises(InputError, match="does not exist; --update-golden creates it"):
        files.checked(path=path)
    with pytest.raises(InputError, match="is empty"):
        files.checked(path=project.write(path, b""))


@pytest.mark.parametrize(
    ("made", "golden", "keys", "status"),
    [
        ([NAN, INF, -INF, 0.0], [NAN, INF, -INF, -0.0], {}, "pass"),
        ([NAN], [1], {"atol": 1e30}, "fail"),
        ([1], [NAN], {"atol": 1e30, "rtol": 1}, "fail"),
        ([1], [INF], {"rtol": 1}, "fail"),
        ([-INF], [INF], {"rtol": 1}, "fail"),
        ([NAN, 1], [1, 1], {"min_psnr": 0}, "fail"),
        ([NAN, 1], [1, 1], {"min_ssim": 0}, "fail"),
        ([NAN, 1], [NAN, 1], {"min_psnr": 99, "min_ssim": 1}, "pass"),
        ([111], [100], {"atol": 1, "rtol": 0.1}, "pass"),
        ([111.5], [100], {"atol": 1, "rtol": 0.1}, "fail"),
        ([0], [255], {"dtype": "uint8", "atol": 254}, "fail"),
        ([4], [5], {"dtype": "uint8", "atol": 1}, "pass"),
        ([-32768], [32767], {"dtype": "int16", "atol": 1}, "fail"),
        ([2**62], [2**62 + 1], {"dtype": "int64"}, "fail"),
        ([9] * 3 + [0] * 7, [0] * 10, {"max_mismatch": 0.3}, "pass"),
        ([9] * 4 + [0] * 6, [0] * 10, {"max_mismatch": 0.3}, "fail"),
        ([[9], [0], [0], [0]], [[0]] * 4, {"max_bad_frames": 0.25}, "pass"),
        ([[9], [9], [0], [0]], [[0]] * 4, {"max_bad_frames": 0.25}, "fail"),
        ([101, 50], [100, 50], {"min_psnr": 40}, "pass"),
        ([101, 50], [100, 50], {"min_psnr": 40, "atol": 0.5}, "fail"),
    ],
)
def test_tolerances(project, made, golden, keys, status):
    assert against(made, golden, **keys).status == status


def test_a_failure_says_which_frame_where_and_how_far_off(project):
    golden = np.full((5, 4, 6), 100, np.uint8)
    made = golden.copy()
    made[1, 2, 3], made[3, 0, 5], made[3, 1, 1] = 102, 93, 101
    golden.tofile("g.raw")
    assert files.checked(files.frames(GRAY, made), path="g.raw").message.splitlines() == [
        "frame 1 differs from the golden (2 of 5 frames)",
        "first: frame 1 (clip), plane 0 (y), x 3, y 2: 102, expected 100; 1 of 24 samples missed",
        "worst: frame 3 (clip), plane 0 (y), x 5, y 0: 93, expected 100; 2 of 24 samples missed",
        "would pass with atol: 7",
    ]


@pytest.mark.parametrize("keys", [{}, {"rtol": 0.01}, {"max_mismatch": 0.1}, {"min_psnr": 80, "min_ssim": 1}])
def test_the_tolerance_that_is_offered_passes_and_a_little_less_does_not(project, keys):
    golden, error = np.random.default_rng(0).normal(size=(2, 3, 12, 12))
    made = golden + error / 50
    offered = against(made, golden, **keys).result.passing_tolerance
    assert against(made, golden, **keys | offered).status == "pass"
    for name, value in offered.items():
        stricter = value * 0.98 if name == "atol" else value * 1.0001
        assert against(made, golden, **keys | offered | {name: stricter}).status == "fail"


@needs_ffmpeg
@pytest.mark.parametrize("pix_fmt", ["gray", "yuv420p", "yuv422p10le"])
def test_psnr_and_ssim_are_ffmpegs(project, pix_fmt):
    ffmpeg("-f", "lavfi", "-i", "testsrc2=s=96x64", "-frames:v", 1, "-pix_fmt", pix_fmt, "-strict", -1, "g.y4m")
    ffmpeg("-i", "g.y4m", "-vf", "boxblur=1", "-strict", -1, "made.y4m")
    result = files.checked(*files.read(path="made.y4m"), path="g.y4m", min_psnr=0, min_ssim=0).result
    for name, label, ours, slack in (
        ("psnr", "psnr_avg", result.min_psnr, 0.01),
        ("ssim", "All", result.min_ssim, 1e-4),
    ):
        # FFmpeg's SIMD code for SSIM differs from its own plain code on narrow frames.
        both = ["-cpuflags", 0, "-i", "made.y4m", "-i", "g.y4m"]
        stats = ffmpeg(*both, "-lavfi", f"{name}=f=-", "-f", "null", "/dev/null").decode()
        assert ours == pytest.approx(float(re.search(rf"{label}:([\d.]+)", stats)[1]), abs=slack)


def test_a_golden_may_be_in_another_layout_of_the_same_samples(project):
    spec = image_spec("nv12", 6, 4)
    frame = noise(spec)
    project.write("g.y4m", b"YUV4MPEG2 W6 H4\nFRAME\n" + b"".join(plane.tobytes() for plane in unpack(spec, frame)))
    assert files.checked(files.frames(spec, [frame]), path="g.y4m").status == "pass"
    assert files.checked(files.frames(image_spec("nv21", 6, 4), [frame]), path="g.y4m").status == "fail"


def test_a_golden_for_each_input_file(project):
    a, b = (files.frames(GRAY, CLIP[at : at + 2], at, name) for at, name in ((0, "a.y4m"), (2, "sub/b.y4m")))
    files.write("g/%stem.npy", a, b)
    assert files.checked(a, b, path="g/%stem.npy", sources=["a.y4m", "sub/b.y4m"]).status == "pass"
    status, message, _ = files.checked(a, path="g/%stem.npy", sources=["a.y4m"])
    assert status == "fail"
    assert "g/sub/b.npy is the golden of an input that is gone" in message
    (project / "g/a.npy").unlink()
    assert files.checked(a, b, path="g/%stem.npy", sources=["a.y4m", "sub/b.y4m"]).status == "error"
