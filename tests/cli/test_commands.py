import json
import os
import pty
import re
import subprocess
import sys

import pytest

from runner.stages.registry import STAGES
from tests.conftest import ROOT, RUNNER


def test_init_writes_an_example_that_passes_and_overwrites_nothing(project):
    assert project.cli("init", "my démo").code == 0
    assert project.run("my démo/jobs").statuses == {"blur": "pass", "invert": "pass"}
    project.write("my démo/jobs/demo.yaml", "mine")
    assert project.cli("init", "my démo").code == 2
    assert (project / "my démo/jobs/demo.yaml").read_text() == "mine"


def test_plan_shows_one_fused_launch_and_writes_nothing(project):
    source = {"pattern": "noise", "format": "nv12", "size": "1920x1080", "frames": 9}
    job = project.job({"input": source, "pipeline": str(ROOT / "configs/prep.yaml"), "output": "out/a.npy"})
    outcome = project.cli("plan", job, "--devices", "cpu:0")
    for text in ("on cpu:0", "float32 tensor [3, 224, 224]", " 1 launch\n", "convert + resize + to_tensor", "memory"):
        assert text in outcome.out
    assert (outcome.code, os.listdir()) == (0, ["job.yaml"])


def test_devices_lists_each_core(project):
    listed = json.loads(project.cli("devices", "--json").out)["devices"]
    assert [each["core"] for each in listed if each["kind"] == "cpu"] == sorted(os.sched_getaffinity(0))
    assert all(each["works"] for each in listed)


def test_without_a_driver_the_command_to_get_one_is_given(project):
    # The wheel's loader is pointed at its own driver on import, so the driver is hidden just after.
    hide = "import os, pyopencl; os.environ['OCL_ICD_VENDORS'] = os.environ['PYOPENCL_HOME'] = '/nonexistent'"
    project.write("hidden/sitecustomize.py", hide + "; pyopencl.get_platforms = list")
    environment = os.environ | {"PYTHONPATH": f"{project / 'hidden'}:{os.environ['PYTHONPATH']}"}
    listing, run = (project.cli(*args, env=environment) for args in (["devices"], ["run", ROOT / "jobs/prep.yaml"]))
    assert (listing.code, run.code) == (1, 2)
    assert "pocl" in listing.out
    assert re.fullmatch(r"error: .*prep.yaml:3: devices: no OpenCL device was found.*pocl.*\n", run.err)


def test_stages_lists_every_key(project):
    listing = project.cli("stages").out
    assert all(name in listing for stage in STAGES.values() for name in (stage.label, *stage.fields_by_key()))
    assert "bilinear, nearest, bicubic, area" in project.cli("stages", "Resize").out
    assert "did you mean 'resize'" in project.cli("stages", "resise").err


@pytest.mark.parametrize(
    "args",
    [["run"], ["run", "gone.yaml"], ["run", "."], ["run", "--nonsense"], ["run", ROOT / "jobs", "--report", "."]],
)
def test_a_wrong_command_exits_with_2(project, args):
    outcome = project.cli(*args)
    assert (outcome.code, outcome.out) == (2, "")
    assert "rror" in outcome.err


def test_help_imports_neither_numpy_nor_opencl(project):
    done = subprocess.run([sys.executable, "-X", "importtime", *RUNNER[1:], "--help"], capture_output=True, text=True)
    assert "Usage: runner" in done.stdout
    assert not re.search(r"numpy|pyopencl", done.stderr)


def test_a_terminal_gets_bars_and_a_log_gets_lines(project):
    project.write("f.py", "import time\ndef f(x):\n    time.sleep(0.05)\n    return x\n")
    source = {"pattern": "bars", "format": "gray", "size": "8x8", "frames": 30}
    job = project.job({"input": source, "batch": 1, "pipeline": [{"python": {"file": "f.py", "function": "f"}}]})
    ours, theirs = pty.openpty()
    shown, environment = b"", os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen([*RUNNER, "run", job], stdout=theirs, env=environment), open(ours, "rb", 0) as terminal:
        while b"1 pass" not in shown:
            shown += terminal.read(4096)
    os.close(theirs)
    assert re.search(r"━.*\d+/30 frames, [\d.]+ frames/s, 0:00:\d\d left", shown.decode())
    log = project.run(job).out
    assert re.match(r"job/executor-0: started on .*\njob/executor-0: pass, 30 frames, [\d.]+ frames/s\n", log)
    assert "\x1b" not in log
    assert "started" not in project.run(job, "--quiet").out
