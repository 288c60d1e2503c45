"""Creating, passing, failing and updating a golden through the command line."""

import os

import numpy as np
import pytest
from PIL import Image

from tests import oracles
from tests.checkpoint.test_breaks import attempt

CLIP = np.random.default_rng(0).integers(0, 256, (4, 6, 8), np.uint8)


def gamma_job(project, golden, **keys):
    np.save("in.npy", CLIP)
    executor = {"input": {"path": "in.npy", "format": "gray"}, "pipeline": [{"lut": {"gamma": "$g"}}]}
    return project.job(executor | {"output": "out.npy", "golden": golden} | keys, vars={"g": 2})


def test_create_pass_fail_update(project):
    job = gamma_job(project, {"path": "golden/g.npy", "atol": 1})
    assert (project.run(job).only["status"], os.path.exists("golden")) == ("error", False)

    created = project.run(job, "--update-golden")
    assert (created.code, created.only["golden"]["updated"]) == (0, ["golden/g.npy"])
    assert "updated golden/g.npy" in created.out
    np.testing.assert_array_equal(np.load("golden/g.npy"), oracles.gamma(CLIP, 2))

    before = os.stat("golden/g.npy")
    assert project.run(job, "--update-golden", "--set", "g=2.01").only["golden"]["updated"] == []
    assert os.stat("golden/g.npy").st_mtime_ns == before.st_mtime_ns

    failed = project.run(job, "--set", "g=3")
    assert (failed.code, failed.only["status"]) == (1, "fail")
    assert failed.only["golden"]["max_abs_error"] == (oracles.gamma(CLIP, 3) - oracles.gamma(CLIP, 2)).max()
    assert "the output is kept as out.failed.npy" in failed.out
    np.testing.assert_array_equal(np.load("out.failed.npy"), oracles.gamma(CLIP, 3))
    np.testing.assert_array_equal(np.load("out.npy"), oracles.gamma(CLIP, 2.01))

    assert project.run(job, "--update-golden", "--set", "g=3").code == 0
    np.testing.assert_array_equal(np.load("golden/g.npy"), oracles.gamma(CLIP, 3))
    assert os.listdir("golden") == ["g.npy"]


def test_update_spares_a_marked_golden(project):
    np.save("g.npy", CLIP)
    assert project.run(gamma_job(project, {"path": "g.npy", "update": False}), "--update-golden").code == 1
    np.testing.assert_array_equal(np.load("g.npy"), CLIP)


@pytest.mark.parametrize("fault", ["raise ValueError", "os.kill(os.getpid(), 9)"])
def test_update_takes_nothing_from_an_executor_that_did_not_finish(project, fault):
    project.write("f.py", f"import os\ndef f(x, seen=[]):\n    seen += [x]\n    if seen[2:]: {fault}\n    return x\n")
    project.write("g.raw", b"old")
    job = gamma_job(project, "g.raw", pipeline=[{"python": {"file": "f.py", "function": "f"}}])
    assert project.run(job, "--update-golden").only["status"] == "error"
    assert (project / "g.raw").read_bytes() == b"old"


def test_only_the_files_that_miss_are_set_aside_or_updated(project):
    for name in "abc":
        Image.new("RGB", (2, 2), "red").save(project.write(f"in/{name}.png", b""))
    job = project.job({"input": "in", "output": "out/%stem.bmp", "golden": "g/%stem.png"})
    assert project.run(job, "--update-golden").code == 0
    Image.new("RGB", (2, 2), "blue").save("in/b.png")
    assert project.run(job).only["golden"]["first"]["source"] == "b.png"
    assert sorted(os.listdir("out")) == ["a.bmp", "b.bmp", "b.failed.bmp", "c.bmp"]
    assert project.run(job, "--update-golden").only["golden"]["updated"] == ["g/b.png"]


def test_a_golden_without_its_input_spares_the_last_good_output_of_all_files(project):
    for name in ("in/a.raw", "in/b.raw", "g/a.raw", "g/b.raw"):
        project.write(name, b"1234")
    project.job({"input": {"path": "in", "format": "gray", "size": "2x2"}, "output": "o.raw", "golden": "g/%stem.raw"})
    assert attempt()["status"] == "pass"
    os.remove("in/b.raw")
    assert "the output is kept as o.failed.raw" in attempt()["message"]
    assert ((project / "o.raw").read_bytes(), (project / "o.failed.raw").read_bytes()) == (b"12341234", b"1234")
    assert attempt(resume=True)["is_from_earlier_run"]


def test_a_pass_deletes_the_failed_file_unless_the_job_reads_it(project):
    def status(given, **keys):
        project.job({"input": {"path": given, "format": "gray", "size": "2x2"}, "output": "out.raw", **keys})
        return attempt(restart=True)["status"]

    for name, content in {"good.raw": b"\1\2\3\4", "golden.raw": b"\1\2\3\4", "bad.raw": b"\1\2\3\5"}.items():
        project.write(name, content)
    failed = project / "out.failed.raw"
    assert status("bad.raw", golden="golden.raw") == "fail" and failed.exists()
    assert status("good.raw") == "pass" and failed.exists()
    assert status("bad.raw", golden="out.failed.raw") == "pass" and failed.exists()
    assert status("out.failed.raw", golden="bad.raw") == "pass" and failed.exists()
    assert status("good.raw", golden="golden.raw") == "pass" and not failed.exists()
