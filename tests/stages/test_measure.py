"""`measure`, against NumPy and OpenCV."""

from functools import partial

import cv2
import numpy as np
import pytest

from runner.errors import JobError
from runner.frames.samples import unpack
from runner.frames.spec import TensorSpec, image_spec
from runner.stages.measure.sums import Totals
from tests import files, harness
from tests.engine.test_branches import every_way
from tests.streaming import streamed


def expected(clip):
    """Returns the records of one file's gray frames, which are given in 8-bit levels."""
    clip, close = np.asarray(clip, float), partial(pytest.approx, rel=1e-9, abs=1e-9)
    changes = [None, *abs(np.diff(clip, axis=0)).mean(axis=(1, 2))]
    return [
        {
            **{name: close(getattr(gray, name)()) for name in ("mean", "std", "min", "max")},
            "sharpness": close(cv2.Laplacian(gray, cv2.CV_64F).var()),
            "change": None if change is None else close(change),
        }
        for gray, change in zip(clip, changes, strict=True)
    ]


def measured(spec, frames, schedule="cpu"):
    np.stack(frames).tofile("clip.raw")
    source = files.source(path="clip.raw", format=spec.format.name, size=[spec.width, spec.height])
    return streamed(["measure"], source, [schedule], batch=2)[0]


@pytest.mark.parametrize("schedule", harness.schedules())
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_every_size_and_the_largest_sums(project, schedule, dtype):
    rng, peak = np.random.default_rng(0), np.iinfo(dtype).max
    sizes = [(1, 1), (2, 2), (5, 1), (1, 40), (3, 17), (3, 18), (17, 33), (16, 34), (4, 35), (33, 66), (40, 300)]
    clips = [rng.integers(0, peak + 1, (3, *size), dtype) for size in sizes]
    board = (np.indices((18, 32768)).sum(axis=0) % 2 * peak).astype(dtype)
    clips.append(np.stack([board, peak - board, np.full_like(board, peak)]))
    for number, clip in enumerate(clips):
        np.save(f"{number:02}.npy", clip)
    records = streamed(["measure"], files.source(path="*.npy"), [schedule], batch=2)[0]
    assert records == [record for clip in clips for record in expected(clip.astype(float) * 255 / peak)]


def test_the_sums_of_a_frame_may_exceed_64_bits():
    assert Totals.of_bands(np.full((1024, 7), 2**55)).laplacian_squares == 2**65


QUICK = ("yuv420p", "uyvy422", "p010le", "gray12le", "bgra", "rgb48le", "grayf32le")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else [pytest.mark.slow]) for name in harness.NO_MOSAICS]
)
def test_every_format(project, name):
    spec = image_spec(name, 47, 19)
    frames, fmt = [harness.noise(spec, seed) for seed in range(3)], spec.format
    if fmt.model == "rgb" or fmt.is_float:
        gray, scale = ("gray", 1) if fmt.depth == 8 else ("gray16le", 257)
        clip = [harness.reference([{"convert": {"format": gray}}], spec, frame) / scale for frame in frames]
    else:
        scale = 2 ** (fmt.depth - 8) if fmt.model == "yuv" else fmt.peak / 255
        clip = [unpack(spec, frame)[0] / scale for frame in frames]
    assert measured(spec, frames) == expected(clip)


@every_way
def test_change_is_null_on_each_files_first_frame_only(project, schedules, batch, depth):
    clips = [np.random.default_rng(n).integers(0, 256, (count, 9, 40), np.uint8) for n, count in enumerate((8, 1, 6))]
    clips[0][4] = clips[0][3]
    for number, clip in enumerate(clips):
        np.save(f"{number}.npy", clip)
    records = streamed(["measure"], files.source(path="*.npy"), schedules, batch=batch, depth=depth)[0]
    assert records == [record for clip in clips for record in expected(clip)]
    assert records[4]["change"] == 0


def test_it_remembers_one_frame_and_downloads_only_its_sums():
    stages = harness.parse(["flip", "measure"])
    assert stages.frames_remembered == 1
    (downloaded,) = (value for section in stages.sections for value in section.downloads)
    assert stages.values(image_spec("rgb24", 1920, 1080))[downloaded].spec.nbytes < 4096


def test_each_box_measures_its_crops_without_change(project):
    project.write("boxes.py", "def left(frame):\n    return {'boxes': [{'cx': 0.25, 'cy': 0.5, 'w': 0.5, 'h': 1}]}\n")
    clip = np.random.default_rng(0).integers(0, 256, (3, 20, 80), np.uint8)
    np.save("clip.npy", clip)
    pipeline = [
        {"python": {"file": "boxes.py", "function": "left", "as": "found"}},
        {"each_box": {"from": "source", "boxes": "found", "size": "40x20", "pipeline": ["measure"]}},
    ]
    for record, frame in zip(streamed(pipeline, files.source(path="clip.npy"))[0], clip, strict=True):
        assert [dict(list(box.items())[4:]) for box in record["boxes"]] == expected([frame[:, :40]])


def test_a_tensor_is_refused():
    with pytest.raises(JobError, match="measure: takes an image, not float32 tensor"):
        harness.parse(["measure"]).check(TensorSpec("float32", (3, 8, 8)))
