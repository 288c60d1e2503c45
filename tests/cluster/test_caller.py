"""`runner.run` leaves the settings of the calling process alone."""

import subprocess
import sys

import numpy as np

CALLER = """
import csv, gc, logging, os, signal, sys, warnings
import dask, distributed, numpy as np, runner

def settings():
    loggers = map(logging.getLogger, ("", "distributed", "distributed.client"))
    return (
        [(each.level, each.disabled, each.propagate, list(each.handlers)) for each in loggers],
        logging.root.manager.disable, list(warnings.filters), csv.field_size_limit(), dict(os.environ), os.getcwd(),
        list(sys.path), sys.dont_write_bytecode, gc.get_threshold(), os.sched_getaffinity(0), np.geterr(),
        [signal.getsignal(each) for each in signal.Signals], dask.config.get("scheduler", None),
    )

logging.getLogger("distributed").setLevel(logging.WARNING)
before = settings()
assert runner.run("job.yaml", update_golden=True)
assert runner.run("job.yaml", cluster=sys.argv[1])
assert runner.run("job.yaml", cluster=sys.argv[1], resume=True)
with runner.Pipeline([{"python": {"file": "stage.py", "function": "f"}}]) as pipeline:
    assert list(pipeline.map([np.ones(2)])) == [{"sum": 2}]
assert settings() == before, [pair for pair in zip(before, settings()) if pair[0] != pair[1]]
"""


def test_the_callers_settings_are_kept(project, rack):
    np.save("in.npy", np.ones((4, 2), np.uint8))
    project.write("stage.py", "def f(frame):\n    return {'sum': frame.sum()}")
    pipeline = [{"python": {"file": "stage.py", "function": "f"}}]
    project.job({"input": "in.npy", "pipeline": pipeline, "golden": "g.csv", "shards": 2})
    done = subprocess.run([sys.executable, "-c", CALLER, rack.address], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
