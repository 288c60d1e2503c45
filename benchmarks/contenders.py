"""The command lines with which runner, FFmpeg and OpenCV each do the same work on a number of frames."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.work import HEIGHT, WIDTH, Work

Command = Callable[[Work, Path, int, Path | None], list[str]]


def runner_command(work: Work, clip: Path, frames: int, output: Path | None, **keys: Any) -> list[str]:
    source = {"path": str(clip), "format": work.format, "size": f"{WIDTH}x{HEIGHT}", "frames": frames, "loop": True}
    executor = {"devices": "cpu", "input": source, "pipeline": work.pipeline, "output": output and str(output), **keys}
    job = clip.with_name("job.yaml")
    job.write_text(json.dumps({"executors": [executor]}))
    return [sys.executable, "-m", "runner", "run", str(job), "--quiet", "--report", str(clip.with_name("report.json"))]


def last_result(clip: Path) -> dict[str, Any]:
    return json.loads(clip.with_name("report.json").read_text())["jobs"][0]["executors"][0]


def _ffmpeg_command(work: Work, clip: Path, frames: int, output: Path | None) -> list[str]:
    source = [
        "-f",
        "rawvideo",
        "-pix_fmt",
        work.format,
        "-s",
        f"{WIDTH}x{HEIGHT}",
        "-stream_loop",
        "-1",
        "-i",
        str(clip),
    ]
    # With the output discarded, FFmpeg is spared the conversion back to the input's format.
    sink = ["-pix_fmt", work.ffmpeg_format, "-f", "rawvideo", "-y", str(output)] if output else ["-f", "null", "-"]
    return ["ffmpeg", "-nostdin", "-v", "error", *source, "-frames:v", str(frames), "-vf", work.ffmpeg_filter, *sink]


def _opencv_command(work: Work, clip: Path, frames: int, output: Path | None) -> list[str]:
    return [
        sys.executable,
        "-m",
        "benchmarks.opencv_peer",
        work.name,
        str(clip),
        str(frames),
        *([str(output)] if output else []),
    ]


def contenders() -> dict[str, Command]:
    ffmpeg = {"FFmpeg": _ffmpeg_command} if shutil.which("ffmpeg") else {}
    return {"runner": runner_command, **ffmpeg, "OpenCV": _opencv_command}


def seconds_of(command: list[str]) -> float:
    began = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - began
