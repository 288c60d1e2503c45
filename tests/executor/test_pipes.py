import subprocess
import time

import pytest

from tests.conftest import RUNNER, ffmpeg, needs_ffmpeg

RAW = {"path": "-", "format": "gray", "size": "4x2"}


def start(job):
    return subprocess.Popen([*RUNNER, "run", job], stdin=-1, stdout=-1, stderr=-1)


@needs_ffmpeg
def test_between_two_ffmpegs(project):
    clip = ffmpeg(
        "-f", "lavfi", "-i", "testsrc=s=64x48:r=12", "-frames:v", 30, "-pix_fmt", "yuv420p", "-f", "yuv4mpegpipe", "-"
    )
    job = project.job({"input": "-", "pipeline": ["flip"], "output": {"path": "-", "container": "y4m"}})
    with start(job) as process:
        made, messages = process.communicate(clip)
    sums = ["-f", "framemd5", "-"]
    assert ffmpeg("-i", "-", *sums, stdin=made) == ffmpeg("-i", "-", "-vf", "hflip", *sums, stdin=clip)
    assert b"PASS" in messages


def test_a_frame_comes_out_before_the_next_goes_in_and_waiting_is_no_timeout(project):
    with start(project.job({"input": RAW, "output": "-", "timeout": 2, "batch": 8, "devices": "cpu"})) as process:
        for frame in (b"12345678", b"abcdefgh"):
            process.stdin.write(frame)
            process.stdin.flush()
            assert process.stdout.read(8) == frame
            time.sleep(2.5 * (frame == b"12345678"))
        process.stdin.close()
        assert process.wait() == 0


@pytest.mark.parametrize(("given", "message"), [(b"", b"standard input has no frames"), (bytes(11), b"3 spare bytes")])
def test_a_producer_that_dies_is_an_error(project, given, message):
    with start(project.job({"input": RAW, "output": "out.raw"})) as process:
        printed, _ = process.communicate(given)
    assert process.returncode == 1
    assert message in printed
    assert not (project / "out.raw").exists()


def test_a_reader_that_leaves_is_an_error(project):
    endless = {"pattern": "bars", "format": "gray", "size": "64x64", "frames": 10**9}
    with start(project.job({"input": endless, "output": "-"})) as process:
        process.stdout.read(10)
        process.stdout.close()
        assert b"standard output was closed by its reader" in process.stderr.read()
        assert process.wait() == 1
