"""Reading and writing real files: photos, clips, encoded video, and arrays through `Pipeline.map`."""

import json
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import imagecodecs
import numpy as np
import simplejpeg

import runner
from benchmarks import nvjpeg_peer
from benchmarks.contenders import seconds_of
from benchmarks.timing import compared, require_close, steady_rate, timed_job
from benchmarks.work import HEIGHT, PHOTO, SIDE, SIGMA, WIDTH
from runner.cores import usable_cores

Row = tuple[str, ...]
Rate = Callable[[], float]
Contest = tuple[str, Rate, dict[str, Rate]]
_SIZES = {"0.2 MP": (500, 375), "2 MP": (WIDTH, HEIGHT), "12 MP": (4000, 3000)}
_RESIZE = [{"resize": {"size": f"{SIDE}x{SIDE}"}}]
_QUALITY, _CLIP_FRAMES = 90, 100
_memory = threading.local()


def _pictures(size: tuple[int, int], count: int) -> Iterator[np.ndarray]:
    """Yields RGB frames of a slightly noisy photo that moves sideways."""
    photo = cv2.resize(cv2.imread(str(PHOTO), cv2.IMREAD_COLOR_RGB), size, interpolation=cv2.INTER_CUBIC)
    photo = cv2.add(photo, np.random.default_rng(0).integers(0, 6, photo.shape, np.uint8))
    return (np.roll(photo, 4 * number, axis=1) for number in range(count))


def _write_clip(path: Path, frames: int) -> None:
    """Writes H.264 of about 10 Mb/s, with fresh grain in each frame as a camera has."""
    import av

    rng = np.random.default_rng(0)
    grain = rng.integers(0, 12, (2 * HEIGHT, WIDTH, 1), np.uint8).repeat(3, axis=2)
    with av.open(str(path), "w") as output:
        stream = output.add_stream(
            "libx264", 25, {"preset": "fast", "b": "10M"}, width=WIDTH, height=HEIGHT, thread_type="AUTO"
        )
        for picture in _pictures((WIDTH, HEIGHT), frames):
            output.mux(
                stream.encode(av.VideoFrame.from_ndarray(cv2.add(picture, grain[rng.integers(HEIGHT) :][:HEIGHT])))
            )
        output.mux(stream.encode())


def _pool_rate(work: Callable[[Any], object], items: Sequence[Any], seconds: float) -> float:
    """Returns the items a second that a thread on each core gets through."""
    cores, began = usable_cores(), time.perf_counter()

    def loop(first: int) -> float:
        done = 0
        while time.perf_counter() - began < seconds:
            work(items[(first + done * cores) % len(items)])
            done += 1
        return done / (time.perf_counter() - began)

    with ThreadPoolExecutor(cores) as pool:
        return sum(pool.map(loop, range(cores)))


def _decode_only(path: Path, size: tuple[int, int]) -> None:
    """Decodes with the fastest single call that we know of, into memory that is reused."""
    if getattr(_memory, "size", None) != size:
        _memory.size, _memory.pixels = size, np.empty((size[1], size[0], 3), np.uint8)
    if path.suffix == ".jpg":
        simplejpeg.decode_jpeg(path.read_bytes(), fastdct=False, fastupsample=False, buffer=_memory.pixels)
    else:
        imagecodecs.spng_decode(path.read_bytes(), out=_memory.pixels)


def _read_and_resize(path: Path) -> np.ndarray:
    return cv2.resize(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), (SIDE, SIDE))


@dataclass
class Files:
    device: str
    HEADINGS = ("work", "runner", "against", "ratio", "spread")
    WORK = ("read-jpeg", "read-png", "read-clips", "write-images", "encode", "map")

    def rows(self, name: str, folder: Path, seconds: float, repeats: int) -> Iterator[Row]:
        threads = cv2.getNumThreads()
        cv2.setNumThreads(1)  # The pools have a thread for each core already.
        for work, ours, peers in getattr(self, "_" + name.replace("-", "_"))(folder, seconds):
            turns = [[each() for each in (ours, *peers.values())] for _ in range(repeats)]
            for at, peer in enumerate(peers, 1):
                rate, other, ratio, spread = compared([(turn[0], turn[at]) for turn in turns])
                yield work, f"{rate:.1f}", f"{peer}, {other:.1f}", ratio, spread
        cv2.setNumThreads(threads)

    def _rate(self, source: Any, pipeline: list[Any], seconds: float, **keys: Any) -> Rate:
        return timed_job({"devices": self.device, "pipeline": pipeline, **keys}, source, seconds, 8 * usable_cores())

    def _read_jpeg(self, folder: Path, seconds: float) -> Iterator[Contest]:
        return self._read_photos(folder, seconds, "JPEG", "simplejpeg")

    def _read_png(self, folder: Path, seconds: float) -> Iterator[Contest]:
        return self._read_photos(folder, seconds, "PNG", "libspng")

    def _read_photos(self, folder: Path, seconds: float, codec: str, decoder: str) -> Iterator[Contest]:
        extension, options = (".jpg", [cv2.IMWRITE_JPEG_QUALITY, _QUALITY]) if codec == "JPEG" else (".png", [])
        for label, size in _SIZES.items():
            (photos := folder / label).mkdir()
            paths = [photos / f"{number}{extension}" for number in range(8192 if size[0] < 1000 else 1024)]
            contents = [cv2.imencode(extension, each, options)[1].tobytes() for each in _pictures(size, 4)]
            stored = 2048 if size[0] < 1000 else 64  # The rest are links, which make a long folder in little memory.
            for number, path in enumerate(paths):
                if number < stored:
                    path.write_bytes(contents[number % 4])
                else:
                    path.hardlink_to(paths[number % stored])
            executor = {"devices": self.device, "pipeline": _RESIZE, "output": str(folder / "check.npy")}
            steady_rate(executor, str(photos), 1)
            require_close(codec, np.load(executor["output"])[0].astype(float), _read_and_resize(paths[0]), 0.01)
            peers: dict[str, Rate] = {
                f"{decoder} alone": lambda p=paths, s=size: _pool_rate(partial(_decode_only, size=s), p, seconds),
                "OpenCV": lambda p=paths: _pool_rate(_read_and_resize, p, seconds),
            }
            if codec == "JPEG" and self.device != "cpu":
                peers["`decode: host`"] = self._rate({"path": str(photos), "decode": "host"}, _RESIZE, seconds)
                peers |= nvjpeg_peer.at_best_batch(paths, _read_and_resize(paths[0]), seconds)
            yield f"read {codec}, {label}", self._rate(str(photos), _RESIZE, seconds), peers
            shutil.rmtree(photos)

    def _read_clips(self, folder: Path, seconds: float) -> Iterator[Contest]:
        """Both read the whole folder once. A run that stopped sooner would have decoded later clips in vain."""
        import av

        def decode(path: Path) -> None:
            with av.open(str(path)) as container:
                container.streams.video[0].thread_count = 1
                for _ in container.decode(video=0):
                    pass

        def theirs() -> float:
            began = time.perf_counter()
            with ThreadPoolExecutor(usable_cores()) as pool:
                list(pool.map(decode, paths))
            return frames / (time.perf_counter() - began)

        (clips := folder / "clips").mkdir()
        _write_clip(first := clips / "0.mp4", _CLIP_FRAMES)
        count = usable_cores() * max(round(seconds), 3)
        paths = [first, *(Path(shutil.copy(first, clips / f"{number}.mp4")) for number in range(1, count))]
        frames, executor = count * _CLIP_FRAMES, {"devices": self.device, "pipeline": _RESIZE}
        ours = partial(steady_rate, executor, {"path": str(clips), "loop": False}, frames)
        yield "read H.264 clips", ours, {"PyAV, a file on each core": theirs}

    def _write_images(self, folder: Path, seconds: float) -> Iterator[Contest]:
        np.save(source := folder / "frames.npy", frames := np.stack(list(_pictures((WIDTH, HEIGHT), 32))))
        as_bgr = list(enumerate(np.ascontiguousarray(frames[..., ::-1])))
        for codec, extension, keys, options in (
            ("JPEG", ".jpg", {"quality": _QUALITY}, [cv2.IMWRITE_JPEG_QUALITY, _QUALITY]),
            ("PNG", ".png", {}, []),
        ):
            output = {"path": str(folder / f"ours/%d{extension}"), **keys}
            ours = self._rate({"path": str(source), "format": "rgb24"}, [], seconds, output=output)

            def write(item: tuple[int, np.ndarray], extension: str = extension, options: Any = options) -> None:
                cv2.imwrite(str(folder / f"{item[0]}{extension}"), item[1], options)

            write(as_bgr[0])
            made, theirs = folder / f"ours/0{extension}", folder / f"0{extension}"
            require_close(codec, cv2.imread(str(made)).astype(float), cv2.imread(str(theirs)), 0.01)
            work = f"write {codec}, at {made.stat().st_size / theirs.stat().st_size:.3f} of OpenCV's size"
            yield work, ours, {"OpenCV": lambda write=write: _pool_rate(write, as_bgr, seconds)}

    def _encode(self, folder: Path, _seconds: float) -> Iterator[Contest]:
        """Times whole commands. FFmpeg has runner's distance between key frames."""
        if not shutil.which("ffmpeg"):
            return
        _write_clip(clip := folder / "clip.mp4", frames := 180 * usable_cores())
        for preset in ("medium", "veryfast"):
            output = {"path": str(folder / "ours.mp4"), "crf": 23, "options": {"preset": preset}}
            blur = [{"recursive_gaussian": {"sigma": SIGMA}}]
            executor = {"devices": self.device, "input": str(clip), "pipeline": blur, "output": output}
            (job := folder / "job.yaml").write_text(json.dumps({"executors": [executor]}))
            ours = [sys.executable, "-m", "runner", "run", str(job)]
            theirs = ["ffmpeg", "-nostdin", "-y", "-i", str(clip), "-vf", f"gblur=sigma={SIGMA}", "-c:v", "libx264"]
            theirs += ["-preset", preset, "-crf", "23", "-g", "120", str(folder / "theirs.mp4")]
            peer = {"FFmpeg": lambda command=theirs: frames / seconds_of(command)}
            yield f"clip, blur, H.264 {preset}", lambda command=ours: frames / seconds_of(command), peer

    def _map(self, folder: Path, seconds: float) -> Iterator[Contest]:
        np.save(source := folder / "frames.npy", frames := np.stack(list(_pictures((WIDTH, HEIGHT), 96))))
        for name, stages in (("resize", _RESIZE), ("lut", [{"lut": {"gamma": 2.2}}])):
            with runner.Pipeline(stages, self.device, "rgb24") as pipeline:

                def arrays(until: float) -> Iterator[np.ndarray]:
                    while time.perf_counter() < until:
                        yield from frames

                def mapped(is_list: bool, pipeline: runner.Pipeline = pipeline) -> float:
                    began, done, listed = time.perf_counter(), 0, list(frames) * 8
                    while time.perf_counter() < began + seconds:
                        done += sum(1 for _ in pipeline.map(listed if is_list else arrays(began + seconds)))
                    return done / (time.perf_counter() - began)

                list(pipeline.map(frames))
                peer = {"`runner run`": self._rate({"path": str(source), "format": "rgb24"}, stages, seconds)}
                yield f"`Pipeline.map` of a generator, {name}", partial(mapped, False), peer
                yield f"`Pipeline.map` of a list, {name}", partial(mapped, True), peer
