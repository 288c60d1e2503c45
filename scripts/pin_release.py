"""Makes the files that tests/release opens, by running a checkout of a released commit.

    git worktree add --detach /tmp/released COMMIT
    python -m scripts.pin_release /tmp/released

Each case is a user's working folder, and is stored as tests/release/VERSION/CASE.tar.xz. Checkpoints hold absolute
paths, digests of those, and modification times. So a case is made in a fixed folder under /tmp, and the tests unpack it
there again with its times, and never have to edit a checkpoint.
"""

import argparse
import fcntl
import json
import os
import runpy
import shutil
import signal
import sqlite3
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from scripts.rack import Rack

ARCHIVES = Path(__file__).parent.parent / "tests" / "release"
Executor = dict[str, Any]

# For each pixel format, a pipeline that takes it and the name of its golden.
IMAGE_JOBS: dict[str, tuple[list[Any], str]] = {
    "gray": ([{"lut": {"gamma": 2.2}}], "%02d.png"),
    "gray10le": ([{"flip": {"axis": "vertical"}}], "all.y4m"),
    "gray12le": ([{"crop": {"size": "10x6", "x": 3, "y": 1}}], "all.framecrc"),
    "gray16le": (["transpose"], "%02d.png"),
    "grayf32le": ([{"resize": {"size": "9x7", "method": "bicubic"}}], "all.npy"),
    "rgb24": ([{"resize": {"size": "10x10", "fit": "letterbox", "fill": [9, 80, 200]}}], "%02d.png"),
    "bgr24": ([{"to_tensor": {"mean": [0.4, 0.5, 0.6], "std": 0.25}}], "all.npy"),
    "rgba": ([{"recursive_gaussian": {"sigma": 2}}], "%02d.png"),
    "bgra": ([{"pad": {"size": "20x14", "fill": 77}}], "all.framemd5"),
    "rgb48le": ([{"resize": {"size": "7x5", "method": "area"}}], "all.raw"),
    "gbrp": ([{"to_tensor": {"scale": 0.5}}, {"to_image": {"scale": 1.5, "bias": 3}}], "all.md5"),
    "rgbp": ([{"convert": {"format": "yuv420p", "matrix": "bt709"}}], "all.y4m"),
    "bgrp": ([{"convert": {"format": "gray"}}], "all.framehash"),
    "yuv420p": ([{"resize": {"size": "24x18"}}], "all.y4m"),
    "yuv422p": (["flip"], "all.y4m"),
    "yuv444p": ([{"resize": {"size": "6x6", "antialias": True, "fit": "cover"}}], "all.y4m"),
    "nv12": ([{"convert": {"format": "rgb24", "chroma": "bilinear"}}], "all.framehash"),
    "nv21": ([{"resize": {"size": "8x8", "method": "nearest"}}], "all.raw"),
    "yuyv422": ([{"convert": {"format": "nv12"}}], "all.framemd5"),
    "uyvy422": ([{"crop": {"size": "8x6"}}], "all.framecrc"),
    "yuv420p10le": ([{"convert": {"format": "p010le"}}], "all.md5"),
    "yuv422p10le": ([{"pad": {"size": "20x16"}}], "all.y4m"),
    "yuv444p10le": ([{"convert": {"format": "rgb48le"}}], "all.framehash"),
    "p010le": ([{"convert": {"format": "yuv420p", "range": "full"}}], "all.framehash"),
}

# The pause lets this script stop a run partway. The tests do not set it.
STAGES = """import os
import time


def frame(pixels):
    time.sleep(float(os.environ.get("PAUSE_SECONDS", 0)))
    return 255 - pixels


def record(pixels):
    return {"sum": int(frame(pixels).sum()), "corner": int(pixels[0, 0]), "mean": float(pixels.mean())}
"""
KERNEL = """__kernel void add(__global const uchar *in, __global uchar *out, int step) {
    int at = get_global_id(1) * WIDTH + get_global_id(0);
    out[at] = in[at] + step;
}
"""
FRAME = {"python": {"file": "../in/stages.py", "function": "frame"}}
RECORD = {"python": {"file": "../in/stages.py", "function": "record"}}
CLIPS = {"path": "../in/clips/*.raw", "format": "gray", "size": "16x12"}
ONE_CLIP = CLIPS | {"path": "../in/all.raw"}
PAUSE = {"PAUSE_SECONDS": "0.07"}

# Runs the command line under a fixed host name, and keeps the text of each digest that names the host.
RECORDING_DIGESTS = """
import pathlib, runpy, socket, xxhash
socket.gethostname, digest = lambda: "release-host", xxhash.xxh3_128_hexdigest
def recording(text):
    if b"release-host" in text:
        pathlib.Path("digests", digest(text)).write_bytes(text)
    return digest(text)
xxhash.xxh3_128_hexdigest = recording
runpy.run_module("runner", run_name="__main__")
"""


@contextmanager
def case_folder(version: str, case: str) -> Iterator[Path]:
    """Yields the empty folder that belongs to a case, once no other process is using it."""
    folder = Path(f"/tmp/runner-{version}-{case}")
    lock = os.open(f"{folder}.lock", os.O_RDONLY | os.O_CREAT, 0o444)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(lock)


def pack(folder: Path, archive: Path) -> None:
    """Stores a folder, with modification times to the nanosecond, which tarfile alone would round."""

    def described(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        seconds, nanoseconds = divmod((folder / member.name).stat().st_mtime_ns, 10**9)
        member.pax_headers = {"mtime": f"{seconds}.{nanoseconds:09}"}
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return None if "__pycache__" in member.name else member

    archive.parent.mkdir(exist_ok=True)
    with tarfile.open(archive, "w:xz") as tar:
        tar.add(folder, ".", filter=described)


@contextmanager
def unpacked(version: str, case: str) -> Iterator[Path]:
    """Yields a case as the release left it, in the same folder and with the same modification times."""
    with case_folder(version, case) as folder:
        with tarfile.open(ARCHIVES / version / f"{case}.tar.xz") as tar:
            for member in tar:
                path = folder / member.name
                if member.isdir():
                    path.mkdir(exist_ok=True)
                elif content := tar.extractfile(member):
                    path.write_bytes(content.read())
                    os.utime(path, ns=(int(member.pax_headers["mtime"].replace(".", "")),) * 2)
        yield folder


class Release:
    """Runs the released command line in one working folder."""

    def __init__(self, checkout: Path, folder: Path) -> None:
        self.checkout, self.folder = checkout, folder
        self.command = [sys.executable, "-m", "runner"]

    def write(self, name: str, content: str | bytes) -> None:
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    def write_jobs(self, jobs: dict[str, Executor], folder: str = "jobs", **keys: Any) -> None:
        for name, executor in jobs.items():
            job = {"executors": [{"name": name, "pipeline": [], **executor}], **keys}
            self.write(f"{folder}/{name}.yaml", json.dumps(job, indent=1))

    def write_clips(self) -> None:
        """Writes 60 gray frames, both as five files and as one, and the stages that read them."""
        clips = np.random.default_rng(1).integers(0, 256, (5, 12, 12, 16), np.uint8)
        for number, clip in enumerate(clips):
            self.write(f"in/clips/{number}.raw", clip.tobytes())
        self.write("in/all.raw", clips.tobytes())
        self.write("in/stages.py", STAGES)

    def start(self, *arguments: str, **environment: str) -> subprocess.Popen[bytes]:
        environment = os.environ | environment | {"PYTHONPATH": str(self.checkout)}
        return subprocess.Popen([*self.command, *arguments], cwd=self.folder, env=environment, stdin=subprocess.DEVNULL)

    def run(self, *arguments: str, expect: int = 0) -> None:
        if (code := self.start(*arguments).wait()) != expect:
            raise SystemExit(f"runner {' '.join(arguments)} exited with {code}, not {expect}")

    def stop(self, process: subprocess.Popen[bytes], when: Callable[[], bool], how: signal.Signals) -> None:
        while not when():
            if process.poll() is not None:
                raise SystemExit(f"{process.args!r} ended before it could be stopped")
            time.sleep(0.01)
        process.send_signal(how)
        process.wait()

    def count_checkpoints(self, phase: str) -> int:
        records = (self.folder / "jobs/.runner").glob("*.json")
        return sum(json.loads(path.read_bytes()).get("phase") == phase for path in records)

    def keep_unbroken_run(self, expect: int) -> None:
        """Runs the jobs to their end, and moves their outputs and their report aside for the tests to compare with."""
        self.run("run", "jobs", "--report", "unbroken.json", expect=expect)
        (self.folder / "out").rename(self.folder / "unbroken")
        shutil.rmtree(self.folder / "jobs/.runner")


def make_goldens(release: Release) -> None:
    """Makes goldens of every kind, and the checkpoints of a finished run that uses every stage."""
    sources, jobs = {}, {}
    for name, (pipeline, golden) in IMAGE_JOBS.items():
        frames, path = {"format": name, "size": "16x12"}, f"../in/{name}.raw"
        sources[name] = {"input": frames | {"pattern": "noise", "frames": 3}, "output": path}
        jobs[name] = {"input": frames | {"path": path}, "pipeline": pipeline, "golden": f"../golden/{name}/{golden}"}
        if not golden.endswith(".png"):  # The bytes of a PNG depend on the version of its encoder.
            jobs[name]["output"] = f"../out/{name}/{golden}"
    release.write_jobs(sources, "sources")
    release.run("run", "sources")
    shutil.rmtree(release.folder / "sources")
    release.write_clips()
    release.write("in/add.cl", KERNEL)
    np.save(release.folder / "in/scores.npy", np.random.default_rng(2).random((3, 7, 20), np.float32))
    np.save(release.folder / "in/classes.npy", np.random.default_rng(3).random((3, 9), np.float32))
    scores, boxes = "../in/scores.npy", {"yolo_boxes": {"layout": "v8", "size": "2x2", "confidence": 0.9}}
    kernel = {"kernel": {"source": "../in/add.cl", "args": [3]}}
    jobs |= {
        "kernel": {"input": CLIPS, "pipeline": [kernel], "golden": "../golden/kernel/%stem.framehash"},
        "python": {"input": CLIPS, "pipeline": [RECORD], "golden": "../golden/python.csv"},
        "argmax": {"input": scores, "pipeline": ["argmax"], "golden": "../golden/argmax.npy"},
        "top_k": {"input": "../in/classes.npy", "pipeline": [{"top_k": {"k": 2}}], "golden": "../golden/top_k.jsonl"},
        "yolo_boxes": {"input": scores, "pipeline": [boxes], "golden": "../golden/yolo_boxes.jsonl"},
    }
    release.write_jobs(jobs)
    release.run("run", "jobs", "--update-golden")
    shutil.rmtree(release.folder / "jobs/.runner")
    release.run("run", "jobs", "--report", "unbroken.json")


def make_checkpoints(release: Release) -> None:
    """Stops runs partway, by SIGKILL and by Ctrl-C in turn. One has missed its golden before it is stopped."""
    release.write_clips()
    ends = {
        "raw": (ONE_CLIP, FRAME, "all.raw", "all.md5"),
        "md5": (CLIPS, FRAME, "all.md5", "all.md5"),
        "md5-by-stem": (CLIPS, FRAME, "%stem.md5", "%stem.md5"),
        "npy-by-stem": (CLIPS, FRAME, "%stem.npy", "%stem.framemd5"),
        "y4m": (ONE_CLIP, FRAME, "all.y4m", "all.raw"),
        "framehash": (CLIPS, FRAME, "all.framehash", "all.npy"),
        "csv": (CLIPS, RECORD, "all.csv", "all.jsonl"),
    }
    jobs = {
        name: {"input": source, "pipeline": ["flip", last], "batch": 2}
        | {"output": f"../out/{name}/{output}", "golden": f"../golden/{name}/{golden}"}
        for name, (source, last, output, golden) in ends.items()
    }
    release.write_jobs(jobs)
    release.run("run", "jobs", "--update-golden")
    shutil.rmtree(release.folder / "out")
    golden = bytearray((release.folder / "golden/y4m/all.raw").read_bytes())
    golden[500] ^= 4
    release.write("golden/y4m/all.raw", bytes(golden))
    release.keep_unbroken_run(expect=1)
    for number, name in enumerate(jobs):
        process = release.start("run", f"jobs/{name}.yaml", **PAUSE)
        how = signal.SIGINT if number % 2 else signal.SIGKILL
        release.stop(process, lambda: release.count_checkpoints("running") > number, how)  # noqa: B023 (called at once)


def make_shards(release: Release) -> None:
    """Stops sharded runs on one worker, once the first shard has finished and the second has a checkpoint."""
    release.write_clips()
    ends = {
        "shared-file": (ONE_CLIP, FRAME, "all.y4m", "all.npy"),
        "pixels": (CLIPS, FRAME, "all.md5", "all.framehash"),
        "own-files": (CLIPS, FRAME, "%stem.raw", "%stem.framecrc"),
        "records": (CLIPS, RECORD, "all.csv", "all.jsonl"),
    }
    jobs = {
        name: {"input": source, "pipeline": [last], "batch": 2, "shards": 2}
        | {"output": f"../out/{name}/{output}", "golden": f"../golden/{name}/{golden}"}
        for name, (source, last, output, golden) in ends.items()
    }
    release.write_jobs(jobs)
    release.run("run", "jobs", "--update-golden")
    release.keep_unbroken_run(expect=0)
    (logs := release.folder / "dask").mkdir()
    with Rack(logs, 1, PYTHONPATH=str(release.checkout), **PAUSE) as rack:
        for number, name in enumerate(jobs):

            def is_in_second_shard(earlier: int = number) -> bool:
                return min(map(release.count_checkpoints, ("finished", "running"))) > earlier

            process = release.start("run", f"jobs/{name}.yaml", "--cluster", rack.address)
            release.stop(process, is_in_second_shard, signal.SIGINT)
    shutil.rmtree(logs)


def make_model(release: Release) -> None:
    """Compiles the example network, and keeps its scores and the checkpoint of the run that checked them."""
    release.run(
        "compile", str(shutil.copytree(release.checkout / "data/shapes-net", release.folder / "net")), "-o", "m"
    )
    shutil.rmtree(release.folder / "net")
    shutil.copytree(release.checkout / "data/shapes", release.folder / "in", ignore=shutil.ignore_patterns("*-150.png"))
    pipeline = [
        {"resize": {"size": "32x32", "method": "area"}},
        {"to_tensor": {"scale": "1/255", "bias": -0.5}},
        {"network": {"model": "../m"}},
    ]
    source, golden = {"path": "../in", "format": "gray"}, {"path": "../scores.npy", "atol": 1e-3}
    release.write_jobs({"model": {"input": source, "pipeline": pipeline, "golden": golden}})
    release.run("run", "jobs", "--update-golden")
    release.run("run", "jobs")


def make_sweep(release: Release) -> None:
    """Makes a database with one complete sweep and one that was killed, and the JSON and CSV of the complete one."""
    release.write("in/large.raw", bytes(17 << 20))  # Too large to be recognised by its content.
    source = {"path": "../in/large.raw", "format": "gray", "size": "64x64", "frames": 16}
    executor = {"input": source, "pipeline": ["flip"], "batch": "$batch", "devices": "cpu:0"}
    sweep = {"matrix": {"batch": [1, 4]}, "repeats": 3, "min_seconds": 0.02}
    release.write_jobs({"flip": executor}, vars={"batch": 1}, sweep=sweep)
    (release.folder / "digests").mkdir()
    release.command = [sys.executable, "-c", RECORDING_DIGESTS]
    release.run("sweep", "jobs", "--label", "complete", "--json", "sweep.json", "--csv", "sweep.csv")

    def is_half_done() -> bool:
        with closing(sqlite3.connect(release.folder / "sweeps.db")) as database:
            return database.execute("SELECT count(*) FROM samples").fetchone()[0] >= 9

    release.stop(release.start("sweep", "jobs", "--label", "killed"), is_half_done, signal.SIGKILL)


def make_reports(release: Release) -> None:
    """Keeps the reports of a run with a pass, mismatches of frames, tensors and records, and an error."""
    release.write_clips()
    np.save(release.folder / "in/scores.npy", np.random.default_rng(2).random((3, 9), np.float32))
    jobs: dict[str, Executor] = {
        "passes": {"input": ONE_CLIP, "golden": {"path": "../passes.raw", "min_psnr": 30, "min_ssim": 0.9}},
        "frames": {"input": CLIPS, "golden": "../frames.raw"},
        "tensors": {"input": "../in/scores.npy", "golden": "../tensors.npy"},
        "records": {"input": CLIPS, "pipeline": [RECORD], "golden": "../records.jsonl"},
    }
    release.write_jobs(jobs)
    release.run("run", "jobs", "--update-golden")
    release.write("in/clips/1.raw", (release.folder / "in/clips/2.raw").read_bytes())
    np.save(release.folder / "in/scores.npy", np.random.default_rng(3).random((3, 9), np.float32))
    release.write("in/raises.py", "def frame(pixels):\n    raise ValueError('no good')\n")
    raises = {"python": {"file": "../in/raises.py", "function": "frame"}}
    release.write_jobs({"raises": {"input": CLIPS, "pipeline": [raises]}})
    release.run("run", "jobs", "--report", "released.json", "--junit", "released.xml", expect=1)
    shutil.rmtree(release.folder / "jobs/.runner")


CASES = {
    "goldens": make_goldens,
    "checkpoints": make_checkpoints,
    "shards": make_shards,
    "model": make_model,
    "sweep": make_sweep,
    "reports": make_reports,
}


def require_no_local_paths(folder: Path, checkout: Path) -> None:
    """Stops if a file names a folder that exists only on this machine."""
    for path in filter(Path.is_file, folder.rglob("*")):
        for local in (checkout, ARCHIVES.parent.parent, Path(sys.prefix)):
            if os.fsencode(f"{local}/") in path.read_bytes():
                raise SystemExit(f"{path} names {local}, which the tests will not find")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=lambda text: Path(text).resolve(), help="a checkout of the released commit")
    parser.add_argument("--case", action="append", choices=CASES, help="make only this case; may be repeated")
    arguments = parser.parse_args()
    version = runpy.run_path(str(arguments.checkout / "runner/version.py"))["__version__"]
    for case in arguments.case or CASES:
        with case_folder(version, case) as folder:
            CASES[case](Release(arguments.checkout, folder))
            require_no_local_paths(folder, arguments.checkout)
            pack(folder, ARCHIVES / version / f"{case}.tar.xz")


if __name__ == "__main__":
    main()
