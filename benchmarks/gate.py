"""Counts how often `runner sweep --baseline` passes an unchanged job, and catches a kernel that does 30% more work.

Run it as `python -m benchmarks.gate`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

KERNEL = """
__kernel void stir(__global const uchar *in, __global uchar *out, int rounds) {
    int at = get_global_id(1) * WIDTH + get_global_id(0);
    uint state = in[at] + at;
    for (int turn = 0; turn < rounds; turn++) state = (state ^ state >> 7) * 2654435761u;
    out[at] = state;
}
"""
ROUNDS = 200


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gate", description=__doc__)
    parser.add_argument("--device", default="cpu:0")
    parser.add_argument("--size", default="128x128")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--heavier-trials", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--max-slowdown", default="10")
    args = parser.parse_args()
    executor = {
        "devices": args.device,
        "input": {"pattern": "noise", "format": "gray", "size": args.size, "frames": 8},
        "pipeline": [{"kernel": {"source": "stir.cl", "args": ["$rounds"]}}],
        "batch": 4,
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "stir.cl").write_text(KERNEL)
        Path(folder, "job.yaml").write_text(
            json.dumps({"executors": [executor], "sweep": {"min_seconds": args.seconds}})
        )

        def sweep(rounds: int, *flags: str) -> str:
            command = [sys.executable, "-m", "runner", "sweep", f"{folder}/job.yaml", "--db", f"{folder}/sweeps.db"]
            done = subprocess.run([*command, "--set", f"rounds={rounds}", "--json", "-", *flags], capture_output=True)
            (point,) = json.loads(done.stdout)["points"]
            assert (done.returncode == 0) == (point["verdict"] in (None, "ok"))
            print(rounds, point["verdict"], point["slowdown"], len(point["samples"]), file=sys.stderr)
            return point["verdict"]

        # Each unchanged sweep is the baseline of the next, so that no one lucky baseline decides them all.
        sweep(ROUNDS, "--label", "main")
        gate, unchanged, heavier = ("--baseline", "main", "--max-slowdown", args.max_slowdown), Counter(), Counter()
        for trial in range(args.trials):
            unchanged[sweep(ROUNDS, *gate, "--label", "main")] += 1
            if trial < args.heavier_trials:
                heavier[sweep(round(ROUNDS * 1.3), *gate)] += 1
    print(f"unchanged: {dict(unchanged)}\n30% more work: {dict(heavier)}")


if __name__ == "__main__":
    main()
