"""Shards with inputs that fail partway, and `--resume` of shards after files have changed or appeared."""

import os

import numpy as np
import pytest

import runner
from scripts import chaos
from tests.conftest import needs_ffmpeg
from tests.frames.test_failing_partway import LENGTH, write_clips
from tests.shards.test_shards import outcome_of

STAGE = """
import os
def f(frame):
    with open("seen", "a") as seen:
        print(frame[0], file=seen)
    if frame[0] == 7 and os.path.exists("fault"):
        raise ValueError
    if frame[0] == 1:
        import helper
        return frame + helper.OFFSET
    return frame
"""


@pytest.mark.parametrize(
    ("kind", "keys", "output"),
    [
        pytest.param("mp4", {}, "out/%stem.y4m", marks=needs_ffmpeg),
        pytest.param("mp4", {"start": 4, "frames": 50}, "out/all.framemd5", marks=needs_ffmpeg),
        ("npz", {}, "out/all.y4m"),
        ("y4m", {"loop": True, "frames": 4 * LENGTH + 5}, "out/%03d.raw"),
    ],
)
def test_a_file_that_fails_partway_is_left_out_as_in_one_run(project, rack, kind, keys, output):
    source, _ = write_clips(kind)
    source |= keys | {"path": f"../{source['path']}"}
    executor = {"input": source, "on_bad_input": "skip", "output": output}
    expected, expected_files = outcome_of(project, executor)
    verdict, files = outcome_of(project, executor | {"shards": 3}, cluster=rack.address)
    del verdict["notes"], expected["notes"]  # Where a decoder says that it failed depends on its number of threads.
    assert (verdict, files) == (expected, expected_files)
    assert (verdict["status"], verdict["skipped_inputs"]) == ("pass", [f"b.{kind}"])


def test_resumed_shards_see_a_changed_module_and_new_files(project, rack):
    def add(*numbers):
        for number in numbers:
            np.save(f"in/{number}.npy", np.full((1, 1), number, np.uint8))

    def resumed():
        seen = project.write("seen", "")
        (result,) = runner.run(job, cluster=rack.address, resume=True).jobs[0].executors
        return result.status, sorted(map(int, seen.read_text().split()))

    os.mkdir("in")
    add(*range(1, 8))
    project.write("stage.py", STAGE)
    project.write("helper.py", "OFFSET = 0")
    pipeline = [{"python": {"file": "stage.py", "function": "f"}}]
    job = project.job({"input": "in", "pipeline": pipeline, "output": "out/%stem.raw", "shards": 2})
    project.write("fault", "")
    assert resumed()[0] == "error"
    os.remove("fault")
    assert (resumed()[0], resumed()) == ("pass", ("pass", []))
    project.write("helper.py", "OFFSET = 100")
    assert resumed() == ("pass", [*range(1, 8)])
    add(0)
    assert resumed() == ("pass", [0])
    add(*range(8, 20))
    assert resumed() == ("pass", [*range(20)])
    assert chaos.files_of(project.folder) == {f"out/{n}.raw": bytes([101 if n == 1 else n]) for n in range(20)}
