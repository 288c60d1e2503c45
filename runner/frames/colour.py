"""The affine maps between the samples of gray, RGB and YUV images."""

import numpy as np

from runner.frames.spec import Array, ImageSpec

# The weights of red and blue in luma.
MATRICES = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
RANGES = ("limited", "full")
TAGGED_MATRICES = {1: "bt709", 9: "bt2020", 10: "bt2020"}  # By their numbers in ITU-T H.273. Others are read as bt601.
MATRIX_TAGS = {"bt601": 6, "bt709": 1, "bt2020": 9}
RANGE_TAGS = {"limited": 1, "full": 2}  # The values of FFmpeg's AVColorRange.
UNSPECIFIED_TAG = 2  # In ITU-T H.273, for primaries, a transfer function or a matrix that a file does not state.
BT2020_PRIMARIES = 9  # In ITU-T H.273.
HDR_TRANSFERS = {16: "PQ", 18: "HLG"}  # By their numbers in ITU-T H.273, which video, AVIF and HEIC share.


def _levels(spec: ImageSpec) -> tuple[Array, Array]:
    """Returns the sample values that stand for zero, and the distances from zero to one, for each colour component."""
    fmt = spec.format
    colours = 1 if fmt.model == "gray" else 3
    if spec.range == "limited":
        unit = 1 << (fmt.depth - 8)
        return np.array([16.0, 128, 128])[:colours] * unit, np.array([219.0, 224, 224])[:colours] * unit
    middle = (fmt.peak + 1) / 2 if fmt.model == "yuv" else 0.0
    return np.array([0.0, middle, middle])[:colours], np.full(colours, float(fmt.peak))


def _from_rgb(spec: ImageSpec) -> Array:
    if spec.format.model in ("rgb", "bayer"):  # A pixel of a mosaic keeps one of the three.
        return np.eye(3)
    red, blue = MATRICES[spec.matrix]
    luma = np.array([red, 1 - red - blue, blue])
    rows = np.array([luma, ((0, 0, 1) - luma) / (2 - 2 * blue), ((1, 0, 0) - luma) / (2 - 2 * red)])
    return rows[:1] if spec.format.model == "gray" else rows


def _to_rgb(spec: ImageSpec) -> Array:
    if spec.format.model != "yuv":
        return np.eye(3) if spec.format.model == "rgb" else np.ones((3, 1))
    red, blue = MATRICES[spec.matrix]
    green = 1 - red - blue
    from_u, from_v = 2 - 2 * blue, 2 - 2 * red
    return np.array([[1, 0, from_v], [1, -from_u * blue / green, -from_v * red / green], [1, from_u, 0]])


def colour_map(source: ImageSpec, target: ImageSpec) -> tuple[Array, Array]:
    """Returns `matrix` and `offset`, such that target colours are `matrix @ source colours + offset`."""
    source_zero, source_span = _levels(source)
    target_zero, target_span = _levels(target)
    # Rounding restores the exact zeros and ones that the product only comes near, on any host's BLAS.
    unit = np.round(_from_rgb(target) @ _to_rgb(source), 10)
    matrix = unit * target_span[:, None] / source_span
    return matrix, target_zero - (matrix * source_zero).sum(axis=1)
