import time

import numpy as np
import pytest

import runner
from tests.supervisor.test_local import is_alive

STAGE = """
    import os, time

    def f(frame):
        if frame[0] == 3:
            time.sleep(1000)
        return {"value": int(frame[0]), "pid": os.getpid()}
"""


@pytest.fixture
def stages(project, without_gpus):
    return [{"python": {"file": str(project.write("stage.py", STAGE)), "function": "f"}}]


def test_a_hang_raises_after_the_earlier_results_and_the_next_map_works(stages):
    found = []
    with runner.Pipeline(stages, timeout=3) as pipeline:
        with pytest.raises(runner.RunnerError, match=r"timed out: no frame or build finished in 3 s(.|\n)*stage\.py"):
            # The later arrays are more than the socket holds, so the caller is blocked in sending when the time is up.
            found.extend(pipeline.map(np.full(1 << 20, value, np.uint8) for value in range(200)))
        assert [each["value"] for each in found] == [0, 1, 2]
        assert not is_alive(found[0]["pid"])
        assert [each["value"] for each in pipeline.map([np.ones(1, np.uint8)])] == [1]


def test_waiting_for_the_caller_does_not_count(stages):
    def slowly():
        yield np.zeros(1, np.uint8)
        time.sleep(4)
        yield np.ones(1, np.uint8)

    with runner.Pipeline(stages, timeout=3) as pipeline:
        first, second = pipeline.map(slowly())
    assert (first["value"], second["value"], first["pid"]) == (0, 1, second["pid"])


def test_a_wrong_timeout_is_refused():
    with pytest.raises(runner.JobError, match="timeout"):
        runner.Pipeline(["flip"], timeout=-1)
