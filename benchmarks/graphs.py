"""Pipelines that branch or remember: detection with a blur, a recursive filter, `each_box`, and Python workers."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx

from benchmarks.architectures import DETECTOR_SIDE, SIDE, dense_detector, detector, resnet
from benchmarks.ceilings import write_rate
from benchmarks.timing import calls_a_second, compared, require_close, resident, steady_rate, timed_job
from benchmarks.work import HEIGHT, WIDTH, WORK, write_clip
from runner.cores import usable_cores
from runner.frames.spec import image_spec

Row = tuple[str, ...]
_FRAMES = 60
_SIGMA, _GROW, _IOU, _BOXES = 12, 0.2, 0.4, 8
_CANDIDATES = 25, 100  # That pass the threshold in an average frame.
_RECURSIVE = "where(abs(source - last) < 12, 0.75 * last + 0.25 * source, source)"
_STAGES = f"""
import numpy as np

def boxes(frame):
    return {{"boxes": [dict(cx=(at + 0.5) / {_BOXES}, cy=0.3 + 0.05 * at, w=0.1, h=0.25) for at in range({_BOXES})]}}

def work(frame):
    total = 0
    for value in frame.reshape(-1)[:60000].tolist():
        total = (total * 31 + value) % 1000003
    return {{"hash": total}}
"""
_CALLS_A_SECOND = """
import time

frame, began, calls = np.load({path!r}, "r")[0].copy(), time.perf_counter(), 0
while time.perf_counter() - began < {seconds}:
    work(frame)
    calls += 1
print(calls / (time.perf_counter() - began))
"""


@dataclass
class Graphs:
    device: str
    HEADINGS = ("work", "runner", "against", "ratio", "spread")
    WORK = ("detect", "heads", "recursive", "each_box", "workers")

    def rows(self, name: str, folder: Path, seconds: float, repeats: int) -> Iterator[Row]:
        (folder / "stages.py").write_text(_STAGES)
        for work, peer, ours, theirs in getattr(self, f"_{name}")(folder, seconds):
            rate, other, ratio, spread = compared([(ours(), theirs()) for _ in range(repeats)])
            yield work, f"{rate:.1f}", f"{peer}, {other:.1f}", ratio, spread

    def _rate(self, source: dict[str, Any], pipeline: list[Any], seconds: float, **keys: Any) -> Callable[[], float]:
        return timed_job({"devices": self.device, "pipeline": pipeline, **keys}, source, seconds, 17)

    def _detect(self, folder: Path, seconds: float) -> Iterator[tuple[Any, ...]]:
        import onnxruntime

        source, clip = _clip(folder, "lut")
        onnx.save(detector(), model := str(folder / "detector.onnx"))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = usable_cores()
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        # With seeded weights, the threshold is what decides how many boxes a frame has.
        confidence = float(
            np.sort(session.run(None, {"image": _letterboxed(clip[0])})[0][0, 4])[-_BOXES - 1 :][:2].mean()
        )
        size, precision = f"{DETECTOR_SIDE}x{DETECTOR_SIDE}", "fp32" if self.device == "cpu" else "fp16"
        to_network = [{"resize": {"size": size, "fit": "letterbox"}}, {"to_tensor": {"scale": 1 / 255}}]
        network, blur = {"network": {"model": model, "precision": precision}}, {"recursive_gaussian": {"sigma": _SIGMA}}
        pipeline = [
            *to_network,
            network,
            {"yolo_boxes": {"layout": "v8", "confidence": confidence, "iou": _IOU, "as": "found"}},
            {"recursive_gaussian": {"from": "source", "sigma": _SIGMA}},
            {"blend": {"over": "source", "where": "found", "grow": _GROW}},
        ]
        frames, records = folder / "out.raw", folder / "out.jsonl"
        outputs = [str(frames), {"path": str(records), "from": "found"}]

        def script(count: int) -> float:
            frames.unlink(missing_ok=True)
            began = time.perf_counter()
            with frames.open("wb") as pixels, records.open("w") as lines:
                for at in range(count):
                    frame, boxes = _detect_and_blur(session, clip[at % len(clip)], confidence)
                    pixels.write(frame)
                    lines.write(json.dumps({"frame": at, "boxes": boxes}) + "\n")
            return count / (time.perf_counter() - began)

        # The frames go to memory, which holds only so many.
        run = self._rate(source, pipeline, seconds if self.device == "cpu" else min(seconds, 3), output=outputs)

        def ours() -> float:
            frames.unlink(missing_ok=True)  # No contender is charged for freeing the last one's file.
            return run()

        if self.device == "cpu":
            made = np.fromfile(frames, np.uint8, clip[0].size).astype(float)
            count = max(round(script(8) * seconds), 8)
            require_close("detect", made, np.fromfile(frames, np.uint8, clip[0].size).astype(float), 0.02)
            yield "detect, blur and write", "onnxruntime and OpenCV", ours, lambda: script(count)
            return
        spec, batch = image_spec("rgb24", WIDTH, HEIGHT), np.ascontiguousarray(clip[:16])
        kernels = [resident(each, spec, batch)[0] for each in ([*to_network, network], [blur])]
        steps = {
            "writing": lambda: write_rate(frames, 4 * _FRAMES, spec.nbytes),
            "reading and PCIe": self._rate(source, [], seconds / 2),
            "kernels": lambda: 1 / sum(1 / (len(batch) * calls_a_second(each, seconds / 4)) for each in kernels),
        }
        slowest = min(steps, key=lambda name: steps[name]())
        yield "detect, blur and write", f"{slowest} alone", ours, steps[slowest]

    def _heads(self, folder: Path, seconds: float) -> Iterator[tuple[Any, ...]]:
        onnx.save(dense_detector(), model := str(folder / "detector.onnx"))
        network = {"network": {"model": model, "precision": "fp32" if self.device == "cpu" else "fp16"}}
        to_scores, spec = [{"to_tensor": {"scale": 1 / 255}}, network], image_spec("rgb24", *[DETECTOR_SIDE] * 2)
        # Enlarged noise gives neighbouring cells similar scores, so that suppression has work to do.
        coarse = np.random.default_rng(0).integers(0, 256, (4 if self.device == "cpu" else 192, 12, 12, 3), np.uint8)
        frames = np.stack([cv2.resize(each, spec.shape[:2], interpolation=cv2.INTER_CUBIC) for each in coarse])
        # A file of a single batch would be opened again for every batch.
        np.save(path := str(folder / "frames.npy"), np.tile(frames, (6, 1, 1, 1)))
        whole, tensors = resident(to_scores, spec, frames, self.device)
        third = len(frames) // 3
        batches = {len(frames): whole, third: resident(to_scores, spec, frames[:third], self.device)[0]}

        def alone() -> float:
            return max(count * calls_a_second(call, seconds / 4) for count, call in batches.items())

        best, source = np.sort(tensors[:, 4:].max(axis=1), axis=None), {"path": path, "format": "rgb24"}
        for count in _CANDIDATES:
            pipeline = [*to_scores, {"yolo_boxes": {"layout": "v8", "confidence": float(best[-count * len(frames)])}}]
            records = folder / f"{count}.jsonl"
            steady_rate({"devices": self.device, "pipeline": pipeline, "output": str(records)}, source, len(frames))
            boxes = np.mean([len(json.loads(line)["boxes"]) for line in records.read_text().splitlines()])
            work = f"`yolo_boxes` of [84, 8400], {count} candidates and {boxes:.0f} boxes a frame"
            ours = self._rate(source, pipeline, seconds)
            yield work, "the network alone, at its better batch", ours, alone

    def _recursive(self, folder: Path, seconds: float) -> Iterator[tuple[Any, ...]]:
        source, clip = _clip(folder, "prep")
        source["format"] = "yuv420p"  # The filter treats all samples alike, and FFmpeg's tmix takes no nv12.
        pipeline = [{"delay": {"from": "clean", "as": "last"}}, {"expr": {"value": _RECURSIVE, "as": "clean"}}]

        def script(count: int) -> np.ndarray:
            last = clip[0].copy()
            for at in range(count):
                frame = clip[at % len(clip)]
                is_near = cv2.compare(cv2.absdiff(frame, last), 12, cv2.CMP_LT)
                last = cv2.copyTo(cv2.addWeighted(last, 0.75, frame, 0.25, 0), is_near, frame.copy())
            return last

        def tmix(loops: int) -> float:
            raw = "-f", "rawvideo", "-pix_fmt", "yuv420p", "-s", source["size"], "-stream_loop", str(loops - 1)
            began = time.perf_counter()
            command = ["ffmpeg", "-v", "error", *raw, "-i", source["path"], "-vf", "tmix=frames=2", "-f", "null", "-"]
            subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
            return time.perf_counter() - began

        steady_rate({"devices": self.device, "pipeline": pipeline, "output": str(folder / "out.npy")}, source, 5)
        if not np.array_equal(np.load(folder / "out.npy")[4], script(5)):
            sys.exit("recursive: runner and OpenCV differ, so they are not doing the same work")
        ours = self._rate(source, pipeline, seconds)
        yield "recursive filter", "OpenCV", ours, lambda: _FRAMES * calls_a_second(lambda: script(_FRAMES), seconds)
        if shutil.which("ffmpeg"):
            loops = max(round(seconds / tmix(1)), 1)  # One pass is subtracted, so that start-up does not count.
            yield "recursive filter", "FFmpeg's `tmix`", ours, lambda: loops * _FRAMES / (tmix(loops + 1) - tmix(1))

    def _each_box(self, folder: Path, seconds: float) -> Iterator[tuple[Any, ...]]:
        source, clip = _clip(folder, "lut")
        onnx.save(resnet(18 if self.device == "cpu" else 50), model := str(folder / "classifier.onnx"))
        network = {"model": model, "precision": "fp32" if self.device == "cpu" else "fp16"}
        classifier = [{"to_tensor": {"scale": 1 / 255}}, {"network": network}, {"top_k": {"k": 1}}]
        # Like a detector's last stage, the function that stands in for one reads a small value, and not the frame.
        thumbnail = {"resize": {"size": "64x36", "method": "nearest"}}
        find = {"python": {"file": str(folder / "stages.py"), "function": "boxes", "as": "found"}}
        each_box = {"each_box": {"from": "source", "boxes": "found", "size": [SIDE, SIDE], "pipeline": classifier}}
        np.save(
            crops := str(folder / "crops.npy"), [cv2.resize(each[300:570, 900:1092], (SIDE, SIDE)) for each in clip]
        )
        ours = self._rate(source, [thumbnail, find, each_box], seconds)
        theirs = self._rate({"path": crops, "format": "rgb24"}, classifier, seconds)
        yield f"`each_box`, {_BOXES} boxes a frame, in boxes", "crops cut beforehand", lambda: _BOXES * ours(), theirs

    def _workers(self, folder: Path, seconds: float) -> Iterator[tuple[Any, ...]]:
        np.save(
            path := str(folder / "frames.npy"), np.random.default_rng(0).integers(0, 256, (64, 360, 640, 3), np.uint8)
        )
        stage, source = {"file": str(folder / "stages.py"), "function": "work"}, {"path": path, "format": "rgb24"}
        many, one = (self._rate(source, [{"python": stage | {"workers": count}}], seconds) for count in ("auto", 1))
        yield f"`python` with `workers: auto`, {usable_cores()} cores", "one worker", many, one
        # Where two of the cores are threads of one physical core, nothing scales by their number.
        script = _STAGES + _CALLS_A_SECOND.format(seconds=seconds, path=path)

        def separate() -> float:
            started = [
                subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) for _ in range(usable_cores())
            ]
            return sum(float(each.communicate()[0]) for each in started)

        yield "the same", "a separate script on each core", many, separate


def _clip(folder: Path, like: str) -> tuple[dict[str, Any], np.ndarray]:
    """Writes the frames of one of the frame benchmarks, and returns their input keys and their pixels."""
    work, path = WORK[like], folder / "clip.raw"
    write_clip(work, path, frames=_FRAMES)
    source = {"path": str(path), "format": work.format, "size": f"{WIDTH}x{HEIGHT}"}
    return source, np.asarray(np.memmap(path, np.uint8, "r")).reshape(_FRAMES, *work.shape)


def _letterboxed(frame: np.ndarray) -> np.ndarray:
    height = round(HEIGHT * DETECTOR_SIDE / WIDTH)
    top, small = (DETECTOR_SIDE - height) // 2, cv2.resize(frame, (DETECTOR_SIDE, height))
    padded = cv2.copyMakeBorder(small, top, DETECTOR_SIDE - height - top, 0, 0, cv2.BORDER_CONSTANT)
    return cv2.dnn.blobFromImage(padded, 1 / 255)


def _detect_and_blur(session: Any, frame: np.ndarray, confidence: float) -> tuple[np.ndarray, list[Any]]:
    """Does the job as a careful script would, which blurs only the boxes and the margins that those need."""
    found = session.run(None, {"image": _letterboxed(frame)})[0][0].T
    found = found[found[:, 4] >= confidence]
    kept = cv2.dnn.NMSBoxes(
        np.c_[found[:, :2] - found[:, 2:4] / 2, found[:, 2:4]].tolist(), found[:, 4].tolist(), 0, _IOU
    )
    scale, out, boxes = WIDTH / DETECTOR_SIDE, frame.copy(), []
    for cx, cy, w, h, score in found[list(kept)].tolist():
        centre = np.array([cx * scale, (cy - DETECTOR_SIDE / 2) * scale + HEIGHT / 2])
        half = np.array([w, h]) * scale * (1 + _GROW) / 2
        (left, top), (right, bottom) = np.rint([centre - half, centre + half]).clip(0, (WIDTH, HEIGHT)).astype(int)
        x, y = max(left - 3 * _SIGMA, 0), max(top - 3 * _SIGMA, 0)
        if right > left and bottom > top:
            around = frame[y : bottom + 3 * _SIGMA, x : right + 3 * _SIGMA]
            blurred = cv2.GaussianBlur(around, (0, 0), _SIGMA, borderType=cv2.BORDER_REPLICATE)
            out[top:bottom, left:right] = blurred[top - y : bottom - y, left - x : right - x]
        boxes.append({"score": score, "cx": centre[0] / WIDTH, "cy": centre[1] / HEIGHT, "w": w, "h": h})
    return out, boxes
