"""Compares the speed of the default `batch` and `depth` with the best point of a sweep."""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.contenders import seconds_of
from benchmarks.work import HEIGHT, WIDTH, WORK, write_clip

_MATRICES = {"cpu": {"batch": [1, 2, 8, 32], "depth": [2, 4]}, "gpu": {"batch": [8, 64], "depth": [4, 8]}}


@dataclass
class Defaults:
    device: str
    HEADINGS = ("work", "defaults", "best point", "ratio", "spread")
    WORK = ("defaults",)

    def rows(self, _name: str, folder: Path, seconds: float, repeats: int) -> Iterator[tuple[str, ...]]:
        clip, found = folder / "clip.raw", folder / "points.json"
        for work in WORK.values():
            write_clip(work, clip)
            source = {"path": str(clip), "format": work.format, "size": f"{WIDTH}x{HEIGHT}"}
            executor = {"devices": self.device, "input": source, "pipeline": work.pipeline}
            sweep = {"repeats": repeats, "min_seconds": seconds / 2}
            varied = {**executor, "batch": "$batch", "depth": "$depth"}
            (folder / "default.yaml").write_text(json.dumps({"executors": [executor], "sweep": sweep}))
            sweep["matrix"] = _MATRICES[self.device]
            (folder / "varied.yaml").write_text(json.dumps({"executors": [varied], "sweep": sweep}))
            seconds_of([sys.executable, "-m", "runner", "sweep", folder, "--db", folder / "db", "--json", found])
            default, *others = json.loads(found.read_text())["points"]
            best = max(others, key=lambda point: point["fps"])
            at = f"{best['fps']:.0f} (batch {best['vars']['batch']}, depth {best['vars']['depth']})"
            spread = f"{default['fps_low'] / best['fps_high']:.2f} to {default['fps_high'] / best['fps_low']:.2f}"
            yield work.name, f"{default['fps']:.0f}", at, f"{default['fps'] / best['fps']:.2f}x", spread
