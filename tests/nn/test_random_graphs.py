import os
import re
import shutil
import subprocess
import sys

import pytest

from tests import harness
from tests.conftest import ROOT
from tests.nn import models
from tests.nn.random_graphs import RandomGraph

GRAPHS = int(os.environ.get("RANDOM_GRAPHS", 18))
CASES = [
    *((schedule, "fp32", seed) for schedule in models.real_schedules() for seed in range(GRAPHS)),
    *((schedule, "fp16", seed) for schedule in models.real_schedules() for seed in range(GRAPHS // 6)),
    *(
        (schedule, "fp32", seed)
        for schedule in sorted({*harness.schedules()} - {*models.real_schedules()})
        for seed in (4,)
    ),
]


def check(folder, schedule, precision, seed, count=3):
    graph = RandomGraph(seed)
    path = graph.g.save(f"{folder}/{seed}.onnx", *graph.outputs)
    frames = models.normal(seed, count, *graph.shape[1:])
    for frame, made in zip(frames, models.run(path, frames, schedule, precision=precision), strict=True):
        for name, expected in models.by_onnxruntime(path, {"x": frame[None]}).items():
            found = made[name] if isinstance(made, dict) else made
            assert found.shape == expected.shape[1:]
            assert models.error(found, expected) < models.TOLERANCES[precision], (seed, name)


@pytest.mark.parametrize(("schedule", "precision", "seed"), CASES)
def test_random_graphs_agree_with_onnxruntime(tmp_path, schedule, precision, seed):
    check(tmp_path, schedule, precision, seed)


SIMULATED = """
import sys
from dataclasses import replace
from runner.compute.probe import take_inventory
from tests import harness
from tests.nn import test_blocks, test_detections, test_indexing
from tests.nn.test_random_graphs import check

device = replace(take_inventory().cpu, kind="gpu", avx512=False, avx512f=False)
assert "Oclgrind" in device.name
harness.schedules = lambda: {"simulated": device}
for precision, seed in (("fp16", 49), ("fp32", 53)):
    check(sys.argv[1], "simulated", precision, seed, count=2)
for module in (test_blocks, test_detections, test_indexing):
    module.simulated_checks(sys.argv[1], "simulated")
print("done")
"""


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")
def test_gpu_kernels_have_no_race_and_stay_in_bounds(tmp_path):
    command = ["oclgrind", "--data-races", sys.executable, "-c", SIMULATED, str(tmp_path)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.stdout, re.sub(r"\d+ warnings? generated.\n", "", done.stderr)) == ("done\n", "")
