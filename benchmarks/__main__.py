"""Times runner against its peers, and prints the table of docs/performance.md."""

import argparse
import importlib
import tempfile
from pathlib import Path

from benchmarks.work import WORK


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu")
    parser.add_argument("--work", choices=WORK, nargs="+", default=list(WORK))
    parser.add_argument("--seconds", type=float, default=10, help="the least that a timed run lasts")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", default="/dev/shm", help="a RAM-backed folder with 5 GB free")
    args = parser.parse_args()
    table = importlib.import_module(f"benchmarks.{args.device}")
    for row in (table.HEADINGS, ["---"] * len(table.HEADINGS)):
        print("|", " | ".join(row), "|")
    for name in args.work:
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            for row in table.rows(name, Path(folder), args.seconds, args.repeats):
                print("|", " | ".join(row), "|", flush=True)


main()
