"""Runs the GPU schedules on Oclgrind, which reports races and out-of-bounds accesses that a GPU would not."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT

SCRIPT = """
import os
from dataclasses import replace
import numpy as np
from runner.compute.probe import take_inventory
from tests import harness
from tests.stages.test_best_classes import KERNEL_CASES, check_kernel
from tests.stages.test_schedules import CASES, specs_for

device = replace(take_inventory().cpu, kind="gpu", avx512=False, avx512f=False)
assert "Oclgrind" in device.name
harness.schedules = lambda: {"simulated": device}
for source, pipeline in CASES[::-1][PART::PARTS]:
    # Oclgrind lacks the llvm.abs that its own optimiser makes of a mosaic's reflected border.
    os.environ["OCLGRIND_BUILD_OPTIONS"] = "-Drestrict=" + " -cl-opt-disable" * ("demosaic" in str(pipeline))
    for spec in list(specs_for(source, 0))[1:4:2]:
        frame = harness.noise(spec)
        made = harness.run(pipeline, spec, [frame], "simulated")[0]
        np.testing.assert_array_equal(made, harness.reference(pipeline, spec, frame), str(pipeline))
for case in KERNEL_CASES[PART::PARTS]:
    check_kernel(*case, "simulated")
print("done")
"""
PARTS = 4


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")
@pytest.mark.parametrize("part", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, PARTS))])
def test_gpu_schedules_have_no_race_and_stay_in_bounds(part):
    # Oclgrind does not know the marker that its own compiler leaves where it inlines a restrict pointer.
    simulator = ["oclgrind", "--data-races", "--build-options", "-Drestrict="]
    command = [*simulator, sys.executable, "-c", f"PART, PARTS = {part}, {PARTS}{SCRIPT}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.stdout, re.sub(r"\d+ warnings? generated.\n", "", done.stderr)) == ("done\n", "")
