import os

import pytest

from runner.compute.device import Inventory
from runner.errors import JobError
from runner.job.loader import load_jobs
from runner.supervisor.preflight import check_jobs
from runner.task.task import Options
from tests import harness
from tests.conftest import ROOT


def check(project, *executors):
    photo = (ROOT / "data/photos/cat.png").read_bytes()
    for name in ("in/a.png", "in/b.png", "twins/a.png", "twins/a.bmp"):
        project.write(name, photo)
    os.symlink("in", "link")
    jobs = load_jobs([project.job(*({"input": "in", **each} for each in executors))], {})
    return check_jobs(jobs, Inventory((0, 1), harness.schedules()["cpu"], ()), (), Options())


@pytest.mark.parametrize(
    ("executors", "message"),
    [
        ([{"input": "in/a.png", "output": "link/a.png"}], "also an input"),
        ([{"output": "in/%stem.png"}], "also an input"),
        ([{"input": "in/*.png", "output": "in/%06d.png"}], "also an input"),
        ([{"output": "a.raw", "golden": "./a.raw"}], "also a golden"),
        ([{"output": "o/%stem.png"}, {"golden": "o/%stem.png"}], "also a golden of 'executor-1'"),
        ([{"output": "a.raw"}, {"output": "x/../a.raw"}], "also the output of 'executor-0'"),
        ([{"output": "-"}, {"output": "-"}], "also the output"),
        ([{"input": "twins", "output": "o/%stem.png"}], "would both be written to o/a.png"),
        ([{"output": "twins"}], "is a folder"),
        ([{"output": "one.png"}], "holds one frame, and there are 2"),
        ([{"output": "a.y4m", "pipeline": ["to_tensor"]}], "holds images"),
        ([{"output": "a.csv"}], "holds records"),
    ],
)
def test_refused(project, executors, message):
    with pytest.raises(JobError, match=message):
        check(project, *executors)


def test_outputs_that_only_look_alike_are_taken(project):
    outputs = ["in/out/%stem.png", "in/sums.framehash", "/dev/null", "/dev/null"]
    (job,) = check(project, *({"output": output} for output in outputs))
    assert len(job.executors) == 4
