"""An `.md5` output or golden is hashed again on resuming. These tests kill real executors at chosen frames."""

import hashlib
import os
import re

import numpy as np
import pytest

CLIPS = np.random.default_rng(0).integers(0, 256, (3, 10, 6, 8), np.uint8)
CLIPS[:, :, 0, 0] = np.arange(30).reshape(3, 10)  # Each frame carries its number.

# Frame 14 takes long enough for a checkpoint, and frame 17 kills the executor once that has been saved.
STAGE = """
    import glob, os, signal, time

    def interrupt():
        os.kill(int(open("supervisor.pid").read()), signal.SIGINT)

    if os.environ.get("INTERRUPTS") == "while starting":
        interrupt()
        time.sleep(30)

    def frame(pixels):
        number = int(pixels[0, 0])
        with open("calls.log", "a") as log:
            print(number, file=log)
        if os.environ.get("DIES") and number == 14:
            time.sleep(1.1)
        if os.environ.get("DIES") and number == 17:
            while not glob.glob(".runner/*.json"):
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGKILL)
        if os.environ.get("INTERRUPTS") and number == 2:
            interrupt()
        if os.environ.get("INTERRUPTS") and number > 2:
            time.sleep(0.5)
        return pixels ^ int(os.environ.get("MASK", 0))
"""


def md5_of(frames):
    return hashlib.md5(frames.tobytes()).hexdigest()


def killed_run(project, monkeypatch, **ends):
    for number, clip in enumerate(CLIPS):
        project.write(f"in/{number}.raw", clip.tobytes())
        project.write(f"golden/{number}.md5", md5_of(clip))
    project.write("all.md5", md5_of(CLIPS))
    project.write("stage.py", STAGE)
    source = {"path": "in/*.raw", "format": "gray", "size": "8x6"}
    project.job({"input": source, "pipeline": [{"python": {"file": "stage.py", "function": "frame"}}], **ends})
    with monkeypatch.context() as patch:
        patch.setenv("DIES", "1")
        assert project.run("job.yaml").only["status"] == "error"
    (project / "calls.log").unlink()


@pytest.mark.parametrize(
    ("output", "golden", "first_made_again"),
    [
        ("out.raw", "all.md5", None),
        ("out/%stem.raw", "golden/%stem.md5", None),
        ("out.raw", "golden/%stem.md5", 10),
        ("out/%stem.raw", "all.md5", 0),
    ],
)
def test_only_frames_that_no_raw_output_holds_are_made_again(project, monkeypatch, output, golden, first_made_again):
    killed_run(project, monkeypatch, output=output, golden=golden)
    result = project.run("job.yaml", "--resume").only
    resumed_from, first_call = result["resumed_from"], int((project / "calls.log").read_text().split()[0])
    assert (result["status"], result["frames"], resumed_from > 10) == ("pass", 30, True)
    assert first_call == (resumed_from if first_made_again is None else first_made_again)
    said = re.findall(r"needs the (\d+) frames? before the checkpoint", "\n".join(result["notes"]))
    assert said == ([] if first_made_again is None else [str(resumed_from - first_made_again)])


def test_frames_that_come_out_differently_start_the_run_over(project, monkeypatch):
    killed_run(project, monkeypatch, output="out.md5")
    monkeypatch.setenv("MASK", "128")
    result = project.run("job.yaml", "--resume").only
    assert "started over, as the frames before its checkpoint were different" in result["notes"][0]
    assert (result["resumed_from"], result["frames"], len(result["notes"])) == (0, 30, 1)
    assert (project / "out.md5").read_text()[:32] == md5_of(CLIPS ^ 128)


@pytest.mark.parametrize("when", ["while starting", "at a frame"])
def test_ctrl_c_while_frames_are_made_again_keeps_the_checkpoint(project, monkeypatch, when):
    killed_run(project, monkeypatch, output="out.md5")
    with monkeypatch.context() as patch:
        patch.setenv("INTERRUPTS", when)
        stopped = project.run(
            "job.yaml", "--resume", preexec_fn=lambda: project.write("supervisor.pid", str(os.getpid()))
        )
    assert (stopped.only["status"], "--resume goes on" in stopped.only["message"]) == ("interrupted", True)
    assert project.run("job.yaml", "--resume").only["resumed_from"] > 10
    assert (project / "out.md5").read_text()[:32] == md5_of(CLIPS)
