"""Measures the time and the peak memory of runs over a glob of many tiny files.

Run it as `TMPDIR=/dev/shm python -m scripts.many_files`, where syncing costs nothing.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from scripts.chaos import descendants

INPUT = {"path": "in/*.raw", "format": "gray", "size": "8x8"}
BY_STEM = {"output": "out/%stem.raw", "golden": "golden/%stem.raw"}
# The cases run in this order, since the later ones need the goldens that `update` makes.
CASES: dict[str, tuple[dict[str, str], list[str]]] = {
    "one file": ({"output": "out/all.raw"}, []),
    "numbered": ({"output": "out/%06d.raw"}, []),
    "update": (BY_STEM, ["--update-golden"]),
    "by stem": (BY_STEM, []),
    "resume": (BY_STEM, ["--resume"]),
}


def peaks(folder: Path, flags: list[str], kill_when: Callable[[], bool] = lambda: False) -> tuple[float, float]:
    """Runs the job, and returns the peak memory in MB of the supervisor and of its largest descendant."""
    command = [sys.executable, "-m", "runner", "run", "job.yaml", "--quiet", *flags]
    environment = os.environ | {"RUNNER_LOCK_FILE": str(folder / "lock")}
    found = {}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            for pid in (run.pid, *descendants(run.pid)):
                with suppress(OSError):
                    if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
                        found[pid] = int(peak[1]) * 1024 / 1e6
            if kill_when():
                run.kill()
            time.sleep(0.01)
    assert run.returncode == 0 or kill_when(), f"it exited with {run.returncode}"
    return found.pop(run.pid), max(found.values())


def measure(folder: Path, count: int, cases: list[str]) -> None:
    (folder / "in").mkdir()
    for number in range(count):
        (folder / "in" / f"frame-{number}.raw").write_bytes(number.to_bytes(64))
    for case in cases:
        keys, flags = CASES[case]
        shutil.rmtree(folder / "out", ignore_errors=True)
        executor = {"devices": "cpu:0", "input": INPUT, "pipeline": ["flip"], **keys}
        (folder / "job.yaml").write_text(json.dumps({"executors": [executor]}))
        if "--resume" in flags:
            peaks(folder, [], (folder / "out" / f"frame-{count * 9 // 10}.raw.partial").exists)
        began = time.monotonic()
        supervisor, child = peaks(folder, flags)
        seconds = time.monotonic() - began
        print(f"{case:10}{count:8} files{seconds:7.1f} s, supervisor {supervisor:.0f} MB, executor {child:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    arguments = parser.parse_args()
    for count in arguments.files:
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder), count, arguments.cases)


if __name__ == "__main__":
    main()
