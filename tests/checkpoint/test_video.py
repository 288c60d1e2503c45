"""An encoded video after a kill or Ctrl-C is byte for byte that of an unbroken run."""

import os

import pytest

from tests import videos
from tests.conftest import needs_ffmpeg

pytest.importorskip("av")
pytestmark = needs_ffmpeg

# The frame SLOW_AT takes long enough for a checkpoint to be due. The frame STOPS_AT waits until that has been saved.
STAGE = """
    import glob, os, signal, time

    def frame(pixels, info):
        if str(info.frame) == os.environ.get("SLOW_AT"):
            time.sleep(1.1)
        if str(info.frame) == os.environ.get("STOPS_AT"):
            while not glob.glob(".runner/*.json") or not glob.glob(os.environ.get("AWAITS", ".")):
                time.sleep(0.01)
            if os.environ.get("INTERRUPTS"):
                os.kill(int(open("supervisor.pid").read()), signal.SIGINT)
                time.sleep(0.5)
            else:
                os.kill(os.getpid(), signal.SIGKILL)
        return pixels
"""


def stopped_run(project, monkeypatch, output, **settings):
    """Returns the files of an unbroken run, and leaves those of one that was stopped."""
    for name in ("a", "b"):
        videos.clip(project.write(f"in/{name}.mp4", b""), seconds=10, size="32x32", sound="aac")
    project.write("stage.py", STAGE)
    pipeline = [{"python": {"file": "stage.py", "function": "frame", "with": "info"}}]
    project.job({"input": "in", "pipeline": pipeline, "output": output, "batch": 4})
    assert project.run("job.yaml").code == 0
    expected = outputs(project)
    for path in (*expected, *project.folder.glob(".runner/*.json")):
        path.unlink()
    with monkeypatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, str(value))
        assert project.run("job.yaml", preexec_fn=lambda: project.write("supervisor.pid", str(os.getpid()))).code
    return expected


def outputs(project):
    return {path: path.read_bytes() for path in project.folder.glob("out/*")}


@pytest.mark.parametrize("interrupts", ["", "yes"])
@pytest.mark.parametrize("output", ["out/all.mp4", {"path": "out/all.webm", "options": {"cpu-used": 8}}])
def test_a_resume_goes_on_from_the_last_whole_segment(project, monkeypatch, output, interrupts):
    expected = stopped_run(project, monkeypatch, output, SLOW_AT=130, STOPS_AT=300, INTERRUPTS=interrupts)
    assert [path.suffix for path in outputs(project)] == [".partial"]
    assert 0 < project.run("job.yaml", "--resume").only["resumed_from"] <= 250
    assert outputs(project) == expected


def test_a_file_that_was_completed_after_the_checkpoint_is_kept(project, monkeypatch):
    expected = stopped_run(project, monkeypatch, "out/%stem.mkv", SLOW_AT=130, STOPS_AT=260, AWAITS="out/a.mkv")
    completed = (project / "out/a.mkv").stat().st_mtime_ns
    assert 0 < project.run("job.yaml", "--resume").only["resumed_from"] <= 250
    assert (outputs(project), (project / "out/a.mkv").stat().st_mtime_ns) == (expected, completed)


@pytest.mark.parametrize("content", [None, b"runner video segments 1\n" + bytes(99_999)], ids=["gone", "changed"])
def test_a_spool_that_has_changed_starts_the_run_over(project, monkeypatch, content):
    expected = stopped_run(project, monkeypatch, "out/all.mp4", SLOW_AT=130, STOPS_AT=300)
    (project / "out/all.mp4.partial").write_bytes(content) if content else (project / "out/all.mp4.partial").unlink()
    assert (
        "started over, as out/all.mp4.partial is gone or has changed"
        in project.run("job.yaml", "--resume").only["notes"]
    )
    assert outputs(project) == expected


def test_a_folder_of_short_clips_gets_checkpoints(project, monkeypatch):
    source = videos.clip("short.mp4", seconds=0.4, size="32x32")
    for number in range(8):
        project.write(f"in/{number}.mp4", (project / source).read_bytes())
    project.write("stage.py", STAGE)
    pipeline = [{"python": {"file": "stage.py", "function": "frame", "with": "info"}}]
    project.job({"input": "in", "pipeline": pipeline, "output": "out/%stem.mp4"})
    assert project.run("job.yaml", env=os.environ | {"SLOW_AT": "25", "STOPS_AT": "65"}).code
    assert project.run("job.yaml", "--resume").only["resumed_from"] > 0
    assert [len(videos.frame_times(f"out/{number}.mp4")) for number in range(8)] == [10] * 8
