"""Compares demosaic, color_matrix, lut3d and tonemap with OpenCV, FFmpeg and colour-demosaicing.

Most tests run a stage's NumPy reference, which test_schedules.py shows to have the bytes of its kernels.
"""

import re

import cv2
import numpy as np
import pytest

from runner.errors import JobError
from runner.frames.formats import ORDERS
from runner.frames.samples import pack, unpack
from runner.frames.spec import image_spec
from tests import harness
from tests.conftest import ffmpeg, needs_ffmpeg
from tests.harness import noise, reference, run_one
from tests.stages.test_oracles import CAT, RGB, max_error, through_ffmpeg
from tests.stages.test_schedules import CCM, GRADE, demosaic, hdr_spec

HDR_TAGS = {"pq": "smpte2084", "hlg": "arib-std-b67"}
INSIDE = np.s_[2:-2, 2:-2]  # Each library extends a mosaic beyond its edges in its own way.


def site_levels(order, shape, levels):
    """Returns, for each pixel of a mosaic, the one of the three `levels` that belongs to its colour."""
    cell = np.reshape([levels["rgb".index(colour)] for colour in order], (2, 2))
    return np.tile(cell, shape)[: shape[0], : shape[1]]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("depth", "target"), [("8", "rgb24"), ("16le", "rgb48le")])
def test_bilinear_demosaic_is_opencvs(order, depth, target):
    frame = noise(spec := image_spec(f"bayer_{order}{depth}", 131, 77))
    expected = cv2.cvtColor(frame, getattr(cv2, f"COLOR_Bayer{order.upper()}2RGB"))
    assert max_error(run_one([demosaic(method="bilinear", format=target)], spec, frame)[INSIDE], expected[INSIDE]) <= 1


@needs_ffmpeg
def test_ffmpeg_gives_the_orders_the_same_names():
    for order in ORDERS:
        frame = noise(spec := image_spec(f"bayer_{order}8", 64, 48))
        # Each of FFmpeg's threads would take the ends of its rows for edges.
        expected = through_ffmpeg(spec, frame, "scale=threads=1", "rgb24").reshape(48, 64, 3)
        made = reference([demosaic(method="bilinear", format="rgb24")], spec, frame)
        assert max_error(made[INSIDE], expected[INSIDE]) <= 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("black", "gains"), [([0, 0, 0], [1, 1, 1]), ([60, 64, 70], [1.9, 1, 1.6])])
def test_malvar_demosaic_is_colour_demosaicings_after_the_levels_and_gains(order, black, gains):
    with np.printoptions():  # Importing it changes how NumPy prints.
        library = pytest.importorskip("colour_demosaicing")
    frame = noise(spec := image_spec(f"bayer_{order}10p", 61, 38))
    samples = unpack(spec, frame)[0]
    low, gain = (site_levels(order, samples.shape, each) for each in (black, gains))
    balanced = np.pad((samples - low) / (1000 - low) * gain * 65535, 2, "reflect")
    expected = library.demosaicing_CFA_Bayer_Malvar2004(balanced, order.upper())[INSIDE].clip(0, 65535)
    assert max_error(reference([demosaic(black=black, white=1000, gains=gains)], spec, frame), expected) < 0.55


def test_two_gains_are_those_of_red_and_blue():
    spec = image_spec("bayer_bggr8", 6, 4)
    made = reference([demosaic(gains=[2, 3], format="rgb24")], spec, np.full(spec.shape, 50, np.uint8))
    assert (made == [100, 50, 150]).all()


@pytest.mark.parametrize("name", ["rgb24", "rgb48le", "bgra"])
def test_color_matrix_is_opencvs_transform(name):
    frame, keys = noise(spec := image_spec(name, 50, 20)), CCM["color_matrix"]
    before, after = (np.dstack(unpack(spec, each)) for each in (frame, reference([CCM], spec, frame)))
    expected = cv2.transform(before[..., :3].astype(float), np.column_stack([keys["matrix"], keys["offset"]]))
    assert max_error(after[..., :3], expected.clip(0, spec.format.peak)) < 0.52
    np.testing.assert_array_equal(after[..., 3:], before[..., 3:])


@needs_ffmpeg
@pytest.mark.parametrize("name", ["rgb24", "rgb48le", "gbrp10le"])
def test_lut3d_is_ffmpegs(name):
    frame = noise(spec := image_spec(name, 64, 48))
    expected = through_ffmpeg(spec, frame, f"lut3d={GRADE['lut3d']['table']}:interp=tetrahedral", name)
    assert max_error(reference([GRADE], spec, frame).ravel(), expected) <= 1  # FFmpeg rounds down.


@needs_ffmpeg
@pytest.mark.parametrize(("transfer", "peak"), [("pq", 1000), ("pq", 4000), ("hlg", 1000)])
def test_tonemap_is_ffmpegs_hable(transfer, peak):
    spec = hdr_spec("gbrp16le", transfer, RGB.width, RGB.height)
    frame = pack(spec, list(np.moveaxis(CAT.astype(np.uint16) * 220, 2, 0)))
    # Without `agamma`, zscale applies HLG's gamma to the luminance, as the standard does, and not to each colour.
    filters = (
        f"zscale=tin={HDR_TAGS[transfer]}:pin=bt2020:t=linear:p=bt709:npl=100:agamma=0,format=gbrpf32le,"
        f"tonemap=hable:desat=0:peak={peak / 100},zscale=t=bt709:agamma=0"
    )
    expected = through_ffmpeg(spec, frame, filters, "gbrp16le").reshape(spec.shape)
    made = reference([{"tonemap": {"peak": peak}}], spec, frame)
    assert max_error(made, expected) < 128


@needs_ffmpeg
def test_tonemap_reads_a_videos_tags_and_tags_its_output(project):
    av = pytest.importorskip("av")
    tags = ["-color_trc", "smpte2084", "-color_primaries", "bt2020", "-colorspace", "bt2020nc"]
    gray = np.full(64 * 72, 512, np.uint16)
    gray[: 64 * 48] = 723  # PQ's level for 1000 cd/m², in limited range.
    source = ["-f", "rawvideo", "-pix_fmt", "yuv420p10le", "-s", "64x48", "-i", "-"]
    ffmpeg(*source, *tags, "-c:v", "ffv1", "hdr.mkv", stdin=gray.tobytes())
    job = project.job({"input": "hdr.mkv", "pipeline": ["tonemap"], "output": {"path": "sdr.mkv", "codec": "ffv1"}})
    outcome = project.run(job)
    assert outcome.code == 0 and "HDR" not in outcome.out, outcome.out
    with av.open("sdr.mkv") as video:
        codec = video.streams.video[0].codec_context
        assert (codec.color_trc, codec.color_primaries, codec.colorspace) == (1, 1, 1)
    made = np.frombuffer(ffmpeg("-i", "sdr.mkv", "-f", "rawvideo", "-"), np.uint16)
    assert max_error(made, np.where(gray == 723, 940, 512)) <= 1


def test_the_stages_that_work_on_single_pixels_are_one_launch():
    pipeline = [demosaic(black=64), CCM, {"lut": {"gamma": 2.2}}, GRADE, {"convert": {"format": "rgb24"}}]
    plan = harness.parse(pipeline).plan(image_spec("bayer_rggb10p", 64, 48), harness.schedules()["cpu"], 1)
    assert len(plan.steps) == 1


@pytest.mark.parametrize(
    ("name", "stage", "message"),
    [
        ("gray", "demosaic", "give it a 'format' such as bayer_rggb10p"),
        ("bayer_rggb10p", demosaic(black=4096), "must be below the white level, 1023"),
        ("bayer_rggb10p", demosaic(white=4095), "go up to 1023, not 4095"),
        ("bayer_rggb10p", demosaic(format="bayer_rggb8"), "the mosaic's format goes on the input"),
        ("rgb24", {"color_matrix": {"matrix": [[1, 0], [0, 1]]}}, "needs 3 rows of 3"),
        ("yuv420p10le", "tonemap", "write 'transfer: pq' or 'transfer: hlg' on the input"),
    ],
)
def test_refusal(name, stage, message):
    with pytest.raises(JobError, match=re.escape(message)):
        harness.parse([stage]).values(image_spec(name, 64, 48))
