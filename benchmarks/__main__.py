"""Times runner against its peers, and prints the tables of docs/performance.md."""

import argparse
import importlib
import tempfile
from pathlib import Path

from benchmarks.camera import Camera
from benchmarks.defaults import Defaults
from benchmarks.files import Files
from benchmarks.graphs import Graphs
from benchmarks.quantized import Quantized
from benchmarks.serving import Serving

TABLES = {
    "cpu": ("cpu", "cpu_stages", "filters", "cpu_overheads", "cpu_networks", "cpu_checkpoints", "cluster"),
    "gpu": ("gpu", "gpu_networks"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--device", choices=TABLES, default="cpu")
    parser.add_argument("--work", nargs="+", help="run only these benchmarks, such as blur or resnet50")
    parser.add_argument("--seconds", type=float, default=10, help="the minimum length of a timed run")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", default="/dev/shm", help="a RAM-backed folder with 5 GB free")
    args = parser.parse_args()
    tables = [importlib.import_module(f"benchmarks.{name}") for name in TABLES[args.device]] + [
        Camera(args.device),
        Graphs(args.device),
        Quantized(args.device),
        Files(args.device),
        Defaults(args.device),
        Serving(args.device),
    ]
    known = [name for table in tables for name in table.WORK]
    if set(args.work or ()) - set(known):
        parser.error(f"the {args.device}'s work is {', '.join(known)}")
    for table in tables:
        for at, name in enumerate(name for name in args.work or known if name in table.WORK):
            if not at:
                print("\n|", " | ".join(table.HEADINGS), "|\n|" + " --- |" * len(table.HEADINGS))
            with tempfile.TemporaryDirectory(dir=args.folder) as folder:
                for row in table.rows(name, Path(folder), args.seconds, args.repeats):
                    print("|", " | ".join([*row, *[""] * (len(table.HEADINGS) - len(row))]), "|", flush=True)


main()
