"""The chain from RAW10 to nv12, as a good user of OpenCV or of CuPy would write it.

Both demosaic bilinearly, and fold the black level and the gains into the colour matrix, which saves them a pass.
"""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from benchmarks.work import GAMMA

BLACK, WHITE, GAINS = 64, 1023, np.array([1.9, 1, 1.6])
CCM = np.array([[1.5, -0.35, -0.15], [-0.25, 1.4, -0.15], [-0.05, -0.45, 1.5]])
SHARPEN = np.array([[0, -0.25, 0], [-0.25, 2, -0.25], [0, -0.25, 0]], np.float32)

_FOLDED = CCM * GAINS * 65535 / (WHITE - BLACK)
_FOLDED = np.column_stack([_FOLDED, -BLACK * _FOLDED.sum(axis=1)]).astype(np.float32)
_GAMMA_TABLE = np.rint(255 * (np.arange(65536) / 65535) ** (1 / GAMMA)).astype(np.uint8)
_TO_YUV = np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]], np.float32) / 255


def opencv_chain(width: int, height: int) -> Callable[[np.ndarray, np.ndarray], None]:
    """Returns the function for one frame. It reuses its buffers."""
    # A word of the mosaic is a byte of low bits and a byte of high bits, so it has 64 times the sample.
    low_bits = np.uint8(np.arange(256)[:, None, None] >> np.arange(0, 8, 2) << 6 & 255)
    low, words = np.empty((height, width // 4, 4), np.uint8), np.empty((height, width // 4, 8), np.uint8)
    linear, rgb = np.empty((2, height, width, 3), np.uint16), np.empty((2, height, width, 3), np.uint8)
    planar, matrix = np.empty((height * 3 // 2, width), np.uint8), _FOLDED / np.float32([64, 64, 64, 1])

    def process(frame: np.ndarray, out: np.ndarray) -> None:
        groups = frame.reshape(height, -1, 5)
        cv2.mixChannels([groups], [low], [4, 0, 4, 1, 4, 2, 4, 3])
        cv2.LUT(low, low_bits, low)
        cv2.mixChannels([groups, low], [words], [0, 1, 1, 3, 2, 5, 3, 7, 5, 0, 6, 2, 7, 4, 8, 6])
        cv2.cvtColor(words.view(np.uint16).reshape(height, width), cv2.COLOR_BayerRGGB2RGB, linear[0])
        cv2.transform(linear[0], matrix, linear[1])
        cv2.LUT(linear[1], _GAMMA_TABLE, rgb[0])
        cv2.filter2D(rgb[0], -1, SHARPEN, rgb[1], borderType=cv2.BORDER_REPLICATE)
        cv2.cvtColor(rgb[1], cv2.COLOR_RGB2YUV_I420, planar)
        out[:height] = planar[:height]
        cv2.merge(list(planar[height:].reshape(2, height // 2, -1)), out[height:].reshape(height // 2, -1, 2))

    return process


def cupy_chain(width: int, height: int) -> Callable[[Any, Any], None]:
    import cupy
    from cupyx.scipy import ndimage

    return array_chain(cupy, ndimage, width, height)


def array_chain(xp: Any, ndimage: Any, width: int, height: int) -> Callable[[Any, Any], None]:
    """Returns the function for one frame, in CuPy or, to check it without a GPU, in NumPy and SciPy."""
    shifts, table = xp.arange(0, 8, 2, dtype=np.uint8), xp.asarray(_GAMMA_TABLE.astype(np.float32))
    sites = np.tile([[0, 1], [1, 2]], (height // 2, width // 2))
    masks = xp.asarray(np.float32([sites == colour for colour in range(3)]))
    square, cross = np.outer([1, 2, 1], [1, 2, 1]) / 4, np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 4
    filters = [xp.asarray(np.float32(each)) for each in (square, cross, square)]
    matrix, offset, to_yuv = (xp.asarray(each.copy()) for each in (_FOLDED[:, :3], _FOLDED[:, 3:], _TO_YUV))
    sharpen, linear = xp.asarray(SHARPEN[None]), xp.empty((3, height, width), np.float32)

    def process(frame: Any, out: Any) -> None:
        groups = frame.reshape(height, -1, 5)
        mosaic = (groups[..., :4] * np.float32(4) + (groups[..., 4:] >> shifts & 3)).reshape(height, width)
        for mask, weights, plane in zip(masks, filters, linear, strict=True):
            ndimage.correlate(mosaic * mask, weights, plane, "mirror")
        corrected = (matrix @ linear.reshape(3, -1) + (offset + 0.5)).clip(0, 65535).astype(np.uint16)
        rgb = ndimage.correlate(table[corrected].reshape(3, height, width), sharpen, mode="nearest").clip(0, 255)
        yuv = (to_yuv @ rgb.reshape(3, -1)).reshape(3, height, width)
        out[:height] = yuv[0] + 16.5
        rows = yuv[1:, ::2] + yuv[1:, 1::2]
        out[height:].reshape(height // 2, -1, 2)[:] = ((rows[..., ::2] + rows[..., 1::2]) / 4 + 128.5).transpose(
            1, 2, 0
        )

    return process
