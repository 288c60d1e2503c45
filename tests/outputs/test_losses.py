"""What a run drops of its input gets a note."""

import json
import re
import shlex
import subprocess

import cv2
import numpy as np
import pytest

import runner
from runner.frames.results import FrameResults
from runner.frames.sinks.keys import OutputKeys
from runner.frames.sources.keys import InputKeys
from runner.job.model import ExecutorConfig, ExecutorKeys
from runner.outputs.losses import Losses
from tests import files, harness
from tests.conftest import ROOT, RUNNER, ffmpeg, needs_ffmpeg

pytest.importorskip("av")
pytestmark = needs_ffmpeg

CLIP = ["-f", "lavfi", "-i", "testsrc=s=32x24:r=30", "-frames:v", 20, "-pix_fmt", "yuv420p"]


def notes_for(path, output="out.y4m", **keys):
    """The notes pass through a checkpoint after every frame."""
    parsed = files.parse(ExecutorKeys), files.parse(InputKeys, path=path)
    executor = ExecutorConfig("", *parsed, harness.parse([]), (files.parse(OutputKeys, path=output),))
    losses = Losses(executor)
    for frame in files.read(path=path, **keys):
        losses.observe(FrameResults(frame.origin, {executor.stages.last: [frame]}))
        state, losses = json.loads(json.dumps(losses.state())), Losses(executor)
        losses.resume(state)
    return "\n".join(losses.notes)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
def test_an_ordinary_clip_has_none(project, name):
    ffmpeg(*CLIP, "-r", "30000/1001", name)
    assert notes_for(name) == ""


def test_timing_that_y4m_cannot_keep(project):
    ffmpeg(*CLIP, "-vf", "setpts='if(gt(N,9),PTS+N-9,PTS)'", "-vsync", "vfr", "variable.mp4")
    assert "variable.mp4 has a variable frame rate" in notes_for("variable.mp4")
    assert notes_for("variable.mp4", output="out.raw") == ""
    for rate in (24, 30):
        ffmpeg(*CLIP, "-r", rate, f"at{rate}.mp4")
    assert re.search("at30.mp4 has another frame rate .* 24 frames a second", notes_for("at*.mp4"))
    assert notes_for("at*.mp4", output="%stem.y4m") == ""


def test_depth_unless_the_format_was_asked_for(project):
    cv2.imwrite("a.png", np.zeros((2, 2, 3), np.uint16))
    assert "'format: rgb48le' keeps it" in notes_for("a.png")
    assert notes_for("a.png", format="rgb24") == notes_for("a.png", format="rgb48le") == ""


@pytest.mark.parametrize(("transfer", "name"), [("arib-std-b67", "HLG"), ("smpte2084", "PQ")])
def test_a_result_tells_of_hdr_and_of_the_matrix(project, transfer, name):
    ffmpeg(
        *CLIP,
        "-vf",
        f"setparams=color_trc={transfer}:colorspace=bt2020nc",
        "-color_trc",
        transfer,
        "-colorspace",
        "bt2020nc",
        "a.mp4",
    )
    result = runner.run(project.job({"input": "a.mp4", "output": "a.y4m"}))
    hdr, matrix = result.jobs[0].executors[0].notes
    assert result and f"a.mp4 is HDR ({name}), and is not tone-mapped" in hdr and "matrix, bt2020" in matrix


@pytest.mark.parametrize("matrix", ["bt709", "smpte170m"])
def test_the_manuals_pipe_keeps_the_colours(project, matrix):
    def colour(name):
        return np.frombuffer(ffmpeg("-i", name, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"), np.uint8)[:3].astype(int)

    to_yuv = f"format=rgb24,scale=out_color_matrix={matrix},format=yuv420p"
    ffmpeg("-f", "lavfi", "-i", "color=0xBE2E1F:s=64x48:d=0.2", "-vf", to_yuv, "-colorspace", matrix, "in.mov")
    manual = (ROOT / "docs/video.md").read_text()
    project.write("job.yaml", re.search(r"(?s)```yaml\n(# job.yaml.*?)```", manual)[1])
    command = re.search(r"(?s)```sh\n(ffmpeg .*?)```", manual)[1].replace("runner run", shlex.join([*RUNNER, "run"]))
    subprocess.run(["bash", "-o", "pipefail", "-c", command], check=True, stdin=subprocess.DEVNULL, capture_output=True)
    assert np.abs(colour("out.mp4") - colour("in.mov")).max() <= 3
