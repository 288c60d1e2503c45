"""The frame jobs that are timed, and the frames that they are timed on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

WIDTH, HEIGHT, FRAMES = 1920, 1080, 300
SIGMA, GAMMA, SIDE = 10, 2.2, 224
PHOTO = Path(__file__).parent.parent / "data" / "photos" / "coffee.png"


@dataclass(frozen=True)
class Work:
    name: str
    format: str
    shape: tuple[int, ...]
    pipeline: list[Any]
    ffmpeg_filter: str
    ffmpeg_format: str
    output_dtype: str
    tolerance: float  # The largest mean difference from runner's output at which a peer counts as doing the same work.


WORK = {
    "blur": Work(
        "blur",
        "rgba",
        (HEIGHT, WIDTH, 4),
        [{"recursive_gaussian": {"sigma": SIGMA}}],
        f"gblur=sigma={SIGMA}",
        "rgba",
        "uint8",
        3,
    ),
    "lut": Work(
        "lut",
        "rgb24",
        (HEIGHT, WIDTH, 3),
        [{"lut": {"gamma": GAMMA}}],
        "lutrgb=" + ":".join(f"{channel}=gammaval(1/{GAMMA})" for channel in "rgb"),
        "rgb24",
        "uint8",
        1,
    ),
    "prep": Work(
        "prep",
        "nv12",
        (HEIGHT * 3 // 2, WIDTH),
        [{"convert": {"format": "rgb24"}}, {"resize": {"size": f"{SIDE}x{SIDE}"}}, {"to_tensor": {"scale": "1/255"}}],
        f"scale={SIDE}:{SIDE}:flags=fast_bilinear,format=gbrpf32le",
        "gbrpf32le",
        "float32",
        0.03,
    ),
}


def write_clip(work: Work, path: Path, letterboxed: bool = False, frames: int = FRAMES) -> None:
    """Writes frames of a slightly noisy photo that moves sideways, so that no two frames are alike."""
    rng = np.random.default_rng(0)
    photo = cv2.resize(cv2.imread(str(PHOTO), cv2.IMREAD_COLOR_RGB), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    photo = cv2.add(photo, rng.integers(0, 6, photo.shape, np.uint8))
    with path.open("wb") as file:
        for number in range(frames):
            frame = np.roll(photo, 4 * number, axis=1)
            if letterboxed:
                frame[:, : WIDTH // 3] = frame[:, -WIDTH // 3 :] = 0
            if work.format == "rgba":
                frame = cv2.cvtColor(frame, cv2.COLOR_RGB2RGBA)
            elif work.format == "nv12":
                frame = cv2.cvtColor(frame, cv2.COLOR_RGB2YUV_I420)
                frame[HEIGHT:] = frame[HEIGHT:].reshape(2, -1).T.reshape(-1, WIDTH)
            file.write(frame)
