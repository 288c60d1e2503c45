"""A finished executor runs again after any file that decided its result has changed."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from runner.checkpoint import fingerprints
from runner.stages.kernel.source import headers_of
from runner.storage.state import StaleCheckpoint
from tests.checkpoint.test_breaks import attempt, edit

FRAMES = np.arange(12, dtype=np.uint8).reshape(-1, 1)
STAGE = """
import os, sys, tempfile, threading
import numpy as np

def read_in_a_thread():
    found = []
    (thread := threading.Thread(target=lambda: found.append(int(open("threaded.txt").read())))).start()
    thread.join()
    return found[0]

def f(frame):
    with open("log", "a") as log, tempfile.NamedTemporaryFile() as scratch:
        log.write(open(scratch.name).read() + str(len(open("log").read())))
    if frame[0] != 2:
        return frame
    sys.path.append(os.path.abspath("lib"))
    import beside, far_package.inner
    try:
        from optional_module import OFFSET
    except ImportError:
        OFFSET = 0
    try:
        OFFSET += int(open("optional.txt").read())
    except FileNotFoundError:
        pass
    return frame + beside.OFFSET + far_package.inner.OFFSET + np.load("table.npy")[0] + read_in_a_thread() + OFFSET
"""
EDITS = {
    "beside.py": "OFFSET = 1",
    "lib/far_package/inner.py": "OFFSET = 1",
    "threaded.txt": "1",
    "optional.txt": "1",
    "optional_module.py": "OFFSET = 1",
    "table.npy": None,
}


def python_job(project, **keys):
    np.save("in.npy", FRAMES)
    np.save("table.npy", np.zeros(1, np.uint8))
    project.write("stage.py", STAGE)
    project.write("threaded.txt", "0")
    for name in ("beside.py", "lib/far_package/__init__.py", "lib/far_package/inner.py"):
        project.write(name, "OFFSET = 0")
    pipeline = [{"python": {"file": "stage.py", "function": "f"}}]
    return project.job({"input": "in.npy", "pipeline": pipeline, "golden": "in.npy", **keys})


@pytest.fixture
def new_attempt(monkeypatch):
    """Each attempt imports the stage's modules afresh, as an executor process does."""

    def forget():
        for name in ("beside", "far_package", "far_package.inner", "optional_module"):
            sys.modules.pop(name, None)
        sys.path_importer_cache.clear()

    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield lambda **options: (forget(), attempt(**options))[1]
    forget()


@pytest.mark.parametrize("name", EDITS)
def test_a_file_that_the_function_read_before_a_break(project, new_attempt, name):
    python_job(project)
    new_attempt(save_at=5, break_at=6)
    assert new_attempt(resume=True)["notes"] == ["resumed from frame 5"]
    kept = new_attempt(resume=True)
    assert (kept["status"], "not run again" in kept["notes"][0]) == ("pass", True)
    project.write(name, EDITS[name]) if EDITS[name] else edit(name)
    result = new_attempt(resume=True)
    assert (result["status"], result["golden"]["first_mismatch"], name in result["notes"][0]) == ("fail", 2, True)


def test_a_module_that_was_loaded_from_bytecode_during_a_dump(project):
    job = python_job(project)
    assert os.spawnl(os.P_WAIT, sys.executable, sys.executable, "-m", "compileall", "-q", "beside.py") == 0
    assert project.run(job, "--dump", "dump").code == 0
    project.write("beside.py", "OFFSET = 10")
    assert project.run(job, "--resume").only["status"] == "fail"


def test_a_stage_that_is_edited_while_its_golden_is_updated(project, new_attempt):
    python_job(project, golden="golden.npy")
    stage = project.write("stage.py", "import os\ndef f(frame):\n    os.system('echo >> stage.py')\n    return frame")
    new_attempt(flags=["--update-golden"])
    assert f"{stage.name} has changed" in new_attempt(flags=["--update-golden"], resume=True)["notes"][0]


KERNEL = "\n__kernel void k(__global uchar *in, __global uchar *out) { out[0] = in[0] + OFFSET; }"


@pytest.mark.parametrize(
    ("options", "line"),
    [
        ("-I inc", '#include "outer.h"'),
        ("-Iinc", "#include <outer.h>"),
        ("-I nowhere -cl-mad-enable -I {folder}/inc/", "# /* a */ include \\\n <outer.h> // b"),
        ("-isystem inc", "#include <outer.h>"),
        ("-iquoteinc", '#include "outer.h"'),
        ("-idirafter inc", "#include_next <outer.h>"),
        ("--include-directory=inc", '#include "outer.h"'),
        ("-include inc/outer.h", ""),
        ("-I inc -DNAME=<outer.h>", "#include NAME"),
        ("-I inc", "#define TEXT(x) #x\n#include TEXT(outer.h)"),
    ],
)
def test_headers_are_found_however_they_are_named(project, options, line):
    project.write("inc/outer.h", '#include "deep/inner.h"')
    project.write("inc/deep/inner.h", '#include "../outer.h"\n#include "last.h"')
    project.write("inc/deep/last.h", "")
    project.write("inc/unused.h", "")
    source = project.write("kernels/k.cl", line + KERNEL)
    found = headers_of(str(source), {}, tuple(options.format(folder=project.folder).split())).texts
    assert {os.path.relpath(path) for path in found} == {"inc/outer.h", "inc/deep/inner.h", "inc/deep/last.h"}


def test_an_edited_or_overriding_header_is_built_and_run(project):
    np.save("in.npy", FRAMES)
    project.write("kernels/k.cl", "#include <outer.h>" + KERNEL)
    project.write("second/outer.h", '#include "inner.h"')
    project.write("second/inner.h", "#define OFFSET 0")
    pipeline = [{"kernel": {"source": "kernels/k.cl", "options": "-I first -Isecond"}}]
    project.job({"input": "in.npy", "pipeline": pipeline, "golden": "in.npy"})
    assert attempt()["status"] == "pass"
    project.write("second/inner.h", "#define OFFSET 1")
    assert attempt(resume=True)["status"] == "fail"
    project.write("first/outer.h", "#define OFFSET 0")
    assert attempt(resume=True)["status"] == "pass"


def test_the_last_of_300_tiny_inputs_may_be_copied_but_not_edited(project):
    for number in range(300):
        project.write(f"in/{number}.raw", b"\0")
    project.job({"input": {"path": "in", "format": "gray", "size": "1x1"}, "golden": "golden.raw"})
    project.write("golden.raw", bytes(300))
    attempt()
    os.rename("in", "old")
    shutil.copytree("old", "in", copy_function=shutil.copy)
    assert "not run again" in attempt(resume=True)["notes"][0]
    edit("in/299.raw")
    assert attempt(resume=True)["golden"]["first_mismatch"] == 299


def test_files_too_large_or_too_many_to_hash(project):
    os.truncate(project.write("large", b""), 20 << 20)
    os.truncate(project.write("medium", b""), (16 << 20) - 100)
    project.write("small", bytes(200))
    for name in ("large", "small"):
        taken = list(fingerprints.fingerprints_of(["large", "medium", "small"]))
        fingerprints.require_unchanged(taken)
        before = os.stat(name).st_ctime_ns
        while os.stat(name).st_ctime_ns == before:  # The file system's clock moves in steps.
            edit(name)
        with pytest.raises(StaleCheckpoint, match=f"{name} has changed"):
            fingerprints.require_unchanged(taken)


def test_a_stamp_of_the_first_release_still_holds(project):
    stat = project.write("a", b"1").stat()
    taken = [("a", f"1 bytes at {stat.st_mtime_ns}")]
    assert "a" in fingerprints.require_unchanged(taken)
    Path("a").write_bytes(b"12")
    with pytest.raises(StaleCheckpoint, match="a has changed"):
        fingerprints.require_unchanged(taken)
