"""Kills runs at random moments, resumes them, and compares their files and verdicts with an uninterrupted run's.

Run it as `python -m scripts.chaos --kills 200`.
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from runner.cores import usable_cores

FRAMES = 240
STAGES = """import time
def frame(pixels):
    time.sleep({pause})
    return pixels
def record(pixels):
    time.sleep({pause})
    level = int(pixels.sum())
    top = [{{"index": level % 5, "label": 'a "b",\\nc'}}] * (level % 3)
    return {{"top": top, f"column{{level % 97 // 90 * level % 7}}": level}}
def some(pixels):
    return frame(pixels) if pixels[0, 0] % 3 else None
def boxes(pixels):
    count = int(frame(pixels)[0, 0]) % 3
    return {{"boxes": [dict(label="a", cx=0.3 + 0.3 * at, cy=0.5, w=0.4, h=0.5) for at in range(count)]}}
class Total:
    total = 0
    def __call__(self, pixels):
        self.total = self.total + frame(pixels)
        return self.total
"""


def _python(function: str, **keys: Any) -> dict[str, Any]:
    return {"python": {"file": "../in/stages.py", "function": function, **keys}}


_RECURSIVE = [{"delay": {"from": "mixed", "as": "last"}}, {"expr": {"value": "(3 * last + source) / 4", "as": "mixed"}}]
_FIND = _python("boxes", **{"as": "found"})
_EACH_BOX = {"each_box": {"from": "source", "boxes": "found", "size": "8x8", "pipeline": ["flip"], "as": "crops"}}
CLIP, CLIPS = {"path": "../in/all.npy", "format": "gray"}, {"path": "../in/clips", "format": "gray"}
PHOTOS = {"input": "../in/photos", "on_bad_input": "skip"}
# The executor's keys and the command's flags, for each kind of job. The goldens in `in` differ from the output in a
# few frames.
KINDS: dict[str, tuple[dict[str, Any], list[str]]] = {
    "raw": ({"input": CLIP, "output": "out/a.raw", "golden": {"path": "../in/golden.raw", "max_bad_frames": 0.5}}, []),
    "y4m": ({"input": CLIPS, "output": "out/a.y4m", "golden": "../in/golden.npy"}, []),
    "npy": ({"input": CLIP | {"start": 200, "frames": FRAMES, "loop": True}, "output": "out/a.npy"}, []),
    "numbered": ({"input": CLIPS, "output": "out/%04d.png"}, []),
    "by clip": ({"input": CLIPS, "output": "out/%stem.npy"}, []),
    "by clip, checked": ({"input": CLIPS, "output": "out/%stem.raw", "golden": "../in/goldens/%stem.npy"}, []),
    "by photo": ({**PHOTOS, "output": "out/%stem.png", "golden": "out/a.framehash"}, ["--update-golden"]),
    "md5": ({"input": CLIP, "output": "out/a.md5", "golden": "out/goldens/%stem.framemd5"}, ["--update-golden"]),
    "jsonl": ({**PHOTOS, "output": "out/a.jsonl"}, []),
    "csv": ({"input": CLIPS, "output": "out/a.csv", "golden": "out/golden.jsonl"}, ["--update-golden"]),
    "delayed": (
        {"input": CLIPS, "pipeline": [_python("frame"), "flip", {"delay": {"frames": 3}}], "output": "out/a.npy"},
        [],
    ),
    "measured": (
        {
            "input": CLIP,
            "pipeline": [
                {"measure": {"as": "stats"}},
                {"select": {"min": {"change": 85}}},
                _python("frame", **{"from": "source"}),
            ],
            "output": ["out/%04d.png", {"path": "out/a.csv", "from": "stats"}],
        },
        [],
    ),
    "recursive": ({"input": CLIP, "pipeline": [*_RECURSIVE, _python("frame")], "output": "out/a.y4m"}, []),
    "class": ({"input": CLIPS, "pipeline": [_python("Total"), "flip"], "output": "out/%stem.raw"}, []),
    "dropped": (
        {"input": CLIPS, "pipeline": [_python("some"), "flip"], "output": "out/%stem.y4m", "golden": "out/a.framehash"},
        ["--update-golden"],
    ),
    "video": ({"input": "../in/clip.mkv", "output": ["out/a.mp4", "out/a.framehash"]}, []),
    "video by clip": ({"input": CLIPS | {"every": 2}, "output": {"path": "out/%stem.mkv", "codec": "ffv1"}}, []),
    "recursive video": (
        {"input": "../in/clip.mkv", "pipeline": [*_RECURSIVE, _python("some")], "output": "out/a.mkv"},
        [],
    ),
    "sampled": (
        {
            "input": {"path": "../in/clip.mkv", "fps": 11},
            "pipeline": [_python("record", **{"as": "levels"})],
            "output": [{"path": "out/%stem/%04i.jpg", "from": "source", "quality": 80}, "out/a.parquet", "out/a.json"],
        },
        [],
    ),
    "boxes": (
        {
            "input": CLIPS,
            "pipeline": [_FIND, _EACH_BOX, {"blend": {"from": "source", "over": 0, "where": "found"}}],
            "output": [
                "out/a.raw",
                {"path": "out/a.jsonl", "from": "found"},
                {"path": "out/crops/%04d-%02b.png", "from": "crops"},
            ],
        },
        [],
    ),
}
# The processes to kill, or Ctrl-C. Those listed twice are chosen twice as often.
_STOP_METHODS = ("executor", "executor", "supervisor", "supervisor", "fork server", "everything", "Ctrl-C")


def write_inputs(folder: Path, pause: float) -> None:
    frames = np.random.default_rng(0).integers(0, 256, (FRAMES, 48, 64), np.uint8)
    golden = frames[:, :, ::-1].copy()
    golden[[7, 100, 101, 230], 3, 5] ^= np.array([1, 8, 2, 4], np.uint8)
    for name in ("clips", "goldens", "photos"):
        (folder / name).mkdir(parents=True)
    (folder / "stages.py").write_text(STAGES.format(pause=pause))
    np.save(folder / "all.npy", frames)
    np.save(folder / "golden.npy", golden)
    golden.tofile(folder / "golden.raw")
    write_clip(folder / "clip.mkv", np.concatenate([frames, frames[:60]]))
    for first in range(0, FRAMES, 20):
        np.save(folder / "clips" / f"{first}.npy", frames[first : first + 20])
        np.save(folder / "goldens" / f"{first}.npy", golden[first : first + 20])
    for number, frame in enumerate(frames):
        Image.fromarray(frame[: 20 + number % 3]).save(path := folder / "photos" / f"{number}.png")
        if number % 50 == 9:
            os.truncate(path, 60)


def write_clip(path: Path, frames: np.ndarray) -> None:
    """Writes gray frames at uneven times, with sound."""
    import av

    with av.open(str(path), "w") as output:
        video = output.add_stream("ffv1", 25, width=64, height=48, pix_fmt="gray")
        sound = output.add_stream("aac", 8000, layout="mono")
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "gray")
            frame.pts = number + number // 7
            output.mux(video.encode(frame))
        tone = av.AudioFrame.from_ndarray(np.sin(np.arange(100_000, dtype=np.float32) / 3)[None] / 2, "fltp", "mono")
        tone.sample_rate, tone.pts = 8000, 0
        output.mux([*video.encode(), *sound.encode(tone), *sound.encode()])


def write_job(kind: str, folder: Path) -> list[str]:
    """Writes a job of this kind into an emptied folder, and returns the flags to run it with."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    keys, flags = KINDS[kind]
    last = _python("record" if kind in ("jsonl", "csv") else "frame")
    (folder / "job.yaml").write_text(
        json.dumps({"executors": [{"devices": "cpu:0", "pipeline": ["flip", last], **keys}]})
    )
    return flags


def files_of(folder: Path) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in (folder / "out").rglob("*") if path.is_file()}


def verdict_of(result: dict[str, Any]) -> dict[str, Any]:
    return {name: result[name] for name in ("status", "message", "frames", "golden", "skipped_inputs")}


def descendants(pid: int) -> list[int]:
    children = []
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):  # A thread may end meanwhile.
                children += map(int, (thread / "children").read_text().split())
    return [each for child in children for each in (child, *descendants(child))]


class _KillTest:
    """Kills and resumes one kind of job again and again, and asserts that each run ends like an uninterrupted one."""

    def __init__(self, kind: str, root: Path, seed: int) -> None:
        self.kind, self.tally = kind, Counter[str]()
        self._folder, self._rng = root / kind, random.Random(f"{seed} {kind}")
        self._environment = os.environ | {"RUNNER_LOCK_FILE": f"{self._folder}.lock", "TMPDIR": str(root)}

    def run_until(self, kills: int) -> Counter[str]:
        flags = write_job(self.kind, self._folder)
        uninterrupted = self._run(flags)
        assert uninterrupted is not None
        expected, longest = files_of(self._folder), uninterrupted["setup_seconds"] + uninterrupted["seconds"] * 0.8
        while self.tally["kills"] < kills:
            write_job(self.kind, self._folder)
            result = self._run(flags, self._rng.uniform(0, longest))
            while result is None:
                whole = {
                    name: content for name, content in files_of(self._folder).items() if not name.endswith(".partial")
                }
                assert whole.items() <= expected.items(), f"{self.kind}: a file has its name and is not whole"
                result = self._run(
                    [*flags, "--resume"], self._rng.uniform(0, longest) if self.tally["kills"] < kills else None
                )
            assert files_of(self._folder) == expected, f"{self.kind}: the files differ"
            assert verdict_of(result) == verdict_of(uninterrupted), f"{self.kind}: {result} is not {uninterrupted}"
            self.tally.update(["runs", *["runs that ended from a checkpoint"] * bool(result["resumed_from"])])
        return self.tally

    def _run(self, flags: list[str], stop_after: float | None = None) -> dict[str, Any] | None:
        """Returns the executor's result, or None if the run was still going after `stop_after` and was stopped."""
        command = [sys.executable, "-m", "runner", "run", "job.yaml", "--report", "report.json", *flags]
        options = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            "cwd": self._folder,
            "env": self._environment,
        }
        with subprocess.Popen(command, text=True, **options) as process:
            # Most delays count from the executor's start, or on a busy machine all kills would land during imports.
            if process.stdout and self._rng.random() < 0.9:
                process.stdout.readline()
            with suppress(subprocess.TimeoutExpired):
                process.wait(stop_after)
            is_stopped = process.poll() is None
            if is_stopped:
                self._stop(process.pid)
            log = process.stdout.read() if process.stdout else ""
        assert "started over" not in log and (is_stopped or "Traceback" not in log), f"{self.kind}: {log}"
        return None if is_stopped else json.loads((self._folder / "report.json").read_text())["jobs"][0]["executors"][0]

    def _stop(self, supervisor: int) -> None:
        method, others = self._rng.choice(_STOP_METHODS), descendants(supervisor)
        method = method if others[1:] else "supervisor"
        targets = {"executor": others[1:2], "fork server": others[:1], "everything": [supervisor, *others]}
        for pid in targets.get(method, [supervisor]):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGINT if method == "Ctrl-C" else signal.SIGKILL)
        self.tally.update([method, *["kills"] * (method != "Ctrl-C")])


def chaos(root: Path, kinds: list[str], kills_each: int, seed: int, at_once: int) -> Counter[str]:
    write_inputs(root / "in", pause=0.015)
    with ThreadPoolExecutor(at_once) as pool:
        return sum(pool.map(lambda kind: _KillTest(kind, root, seed).run_until(kills_each), kinds), Counter())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.chaos", description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--at-once", type=int, default=usable_cores())
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        tally = chaos(Path(root), list(KINDS), -(-args.kills // len(KINDS)), args.seed, args.at_once)
    print("every run matched an unbroken one:", ", ".join(f"{name} {count}" for name, count in sorted(tally.items())))


if __name__ == "__main__":
    main()
