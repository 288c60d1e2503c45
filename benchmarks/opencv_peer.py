"""The script that a good OpenCV user would write: a mapped file, buffers reused, threads on.

Usage: python -m benchmarks.opencv_peer WORK CLIP FRAMES [OUTPUT]
"""

import sys
from collections.abc import Callable

import cv2
import numpy as np

from benchmarks.work import GAMMA, HEIGHT, SIDE, SIGMA, WIDTH, WORK


def processor(name: str) -> Callable[[np.ndarray], np.ndarray]:
    out = np.empty(WORK[name].shape, np.uint8)
    if name == "blur":
        return lambda frame: cv2.GaussianBlur(frame, (0, 0), SIGMA, out, borderType=cv2.BORDER_REPLICATE)
    if name == "lut":
        table = np.rint(255 * (np.arange(256) / 255) ** (1 / GAMMA)).astype(np.uint8)
        return lambda frame: cv2.LUT(frame, table, out)
    rgb, small = np.empty((HEIGHT, WIDTH, 3), np.uint8), np.empty((SIDE, SIDE, 3), np.uint8)
    tensor = np.empty((3, SIDE, SIDE), np.float32)

    def prep(frame: np.ndarray) -> np.ndarray:
        cv2.resize(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12, rgb), (SIDE, SIDE), small)
        return np.multiply(small.transpose(2, 0, 1), np.float32(1 / 255), tensor)

    return prep


def main(name: str, clip: str, frames: str, output: str | None = None) -> None:
    stored = np.asarray(np.memmap(clip, np.uint8, "r")).reshape(-1, *WORK[name].shape)
    process = processor(name)
    results = (process(stored[number % len(stored)]) for number in range(int(frames)))
    if output is None:
        for _ in results:
            pass
        return
    with open(output, "wb") as file:
        file.writelines(results)


if __name__ == "__main__":
    main(*sys.argv[1:])
