"""Every built-in stage, alone and fused, gives the bytes of its NumPy reference on every schedule."""

import zlib
from pathlib import Path

import numpy as np
import pytest

from runner.frames.formats import FORMATS, PREFERRED_FORMATS
from runner.frames.sources.keys import InputKeys
from runner.frames.spec import TensorSpec, image_spec
from runner.stages.core.base import DeviceStage
from runner.stages.registry import STAGES
from tests import harness

RAMP = list(range(255, -1, -1))
SIGNED = [(i * 257) % 65536 - 32768 for i in range(1000)]
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
NAMES = list(PREFERRED_FORMATS)
ADDED = [name for name, fmt in FORMATS.items() if name not in PREFERRED_FORMATS and not fmt.order]
CCM = {"color_matrix": {"matrix": [[1.6, -0.4, -0.2], [-0.3, 1.5, -0.2], [0, -0.7, 1.7]], "offset": [3, 0, -2]}}
GRADE, SHAPED = ({"lut3d": {"table": str(Path(__file__).with_name(name))}} for name in ("grade.cube", "shaped.cube"))


def blur(**keys):
    return {"recursive_gaussian": {"sigma": 2.5, **keys}}


def resize(size="37x21", **keys):
    return {"resize": {"size": size, **keys}}


def convert(name, **keys):
    return {"convert": {"format": name, **keys}}


def expr(value, **keys):
    return {"expr": {"value": value, **keys}}


def convolve(kernel=None, **keys):
    return {"convolve": {"kernel": kernel, **keys} if kernel else keys}


SHARPEN, SOBEL = [[0, -1, 0], [-1, 5, -1], [0, -1, 0]], [[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]]
UNEVEN = np.random.default_rng(0).uniform(-0.1, 0.2, (4, 7)).tolist()
LARGE = (np.random.default_rng(1).uniform(0, 2, (12, 17)) / 204).tolist()
ROTATION, PERSPECTIVE = [[0.9, 0.3, -4.2], [-0.3, 0.9, 11]], [[1.1, 0.1, -3], [0.02, 0.9, 1.5], [0.001, -0.004, 1]]


def demosaic(**keys):
    return {"demosaic": keys}


MIRRORED = {"flip": {"as": "mirrored"}}
DENOISE = "where(abs(source - x) < 90, 0.75 * x + 0.25 * source, source)"

# An input is a pixel format with any HDR transfer function, or a dtype and a shape in which "h" and "w" vary.
CASES = [
    *((name, [{"lut": {"gamma": 2.2}}]) for name in ("gray", "rgba", "gray12le", "yuv420p", "p010le", "uyvy422")),
    ("rgb24", [{"lut": {"table": RAMP, "channels": "rb"}}]),
    ("gbrp", [{"lut": {"table": SIGNED, "dtype": "int16", "offset": 5}}]),
    ("bgra", [{"lut": {"table": [0.5, -1.25, 3e9], "dtype": "float32", "offset": -100}}]),
    ("gray16le", [{"lut": {"gamma": 0.5, "dtype": "uint8"}}]),
    (("int16", ["w"]), [{"lut": {"table": SIGNED}}]),
    (("int16", [2, "h", 5]), [{"lut": {"table": RAMP, "dtype": "uint8", "channels": [0, 3]}}]),
    *((name, [blur()]) for name in ("gray", "rgb24", "rgba", "nv12", "yuyv422", "p010le", "rgb48le", "grayf32le")),
    ("yuv420p", [blur(sigma=0.1, border="zero")]),
    ("gray", [blur(order=1, sigma=40)]),
    ("gbrp", [blur(order=[2, 0])]),
    (("int16", ["h", "w", 2]), [blur()]),
    *((name, ["transpose"]) for name in ("gray", "rgb24", "rgba", "rgb48le", "nv12", "yuv420p10le", "grayf32le")),
    (("int16", ["h", "w"]), ["transpose"]),
    *((name, [{"flip": {"axis": "horizontal"}}]) for name in ("rgb24", "yuyv422", "nv21")),
    ("yuv420p", [{"flip": {"axis": "vertical"}}]),
    # Every format is read once and written once, converted to or from a format of another kind.
    *((name, [convert(NAMES[(index + 11) % len(NAMES)])]) for index, name in enumerate(NAMES)),
    ("nv12", [convert("bgra", chroma="bilinear")]),
    ("yuv422p", [convert("yuv420p", matrix="bt709", range="full", chroma="bilinear")]),
    ("yuv420p", [convert("nv21")]),
    ("rgba", [convert("bgra")]),
    *(("rgb24", [resize(method=method)]) for method in ("nearest", "bilinear", "bicubic", "area")),
    ("gray", [resize("150x40", method="bicubic", antialias=True)]),
    ("nv12", [resize(antialias=True, fit="cover")]),
    ("yuyv422", [resize("70x31", fit="letterbox", fill=[200, 30, 90])]),
    ("gray16le", [resize("17x3")]),
    (("float16", ["h", "w", 3]), [resize(fit="letterbox", fill=0.5)]),
    ("yuv420p", [{"pad": {"size": "400x90", "fill": 77}}, {"crop": {"size": "255x71", "x": 66, "y": 2}}]),
    ("rgba", [{"pad": {"size": "333x80", "x": 3, "y": 1}}]),
    ("bgra", [{"to_tensor": IMAGENET}]),
    ("gbrp", [{"to_tensor": {"channels": "bgr", "layout": "hwc", "dtype": "float16", "scale": [1e-7, 1, 300]}}]),
    (("float32", [3, "h", "w"]), [{"to_image": {"format": "bgr24", "layout": "chw", "scale": 255}}]),
    (("float16", ["h", "w"]), [{"to_image": {"format": "gray16le", "scale": 65535}}]),
    ("nv12", [convert("rgb24"), resize("32x32"), {"to_tensor": IMAGENET}]),
    ("yuv420p", [convert("rgb24", chroma="bilinear"), "flip", resize(method="area"), "transpose"]),
    ("rgba", [{"lut": {"gamma": 2.2}}, "transpose", {"pad": {"size": "99x310"}}, convert("nv12")]),
    ("nv12", [resize(fit="letterbox"), convert("rgb24"), {"to_tensor": {}}, {"to_image": {"scale": 0.5}}]),
    ("gray", [resize("90x50"), blur(), resize(), resize("20x20", method="nearest"), convert("yuv420p")]),
    (("float16", [5, "h", "w"]), ["argmax"]),
    ("gray", [{"argmax": {"axis": -1}}]),
    *((name, [blur()]) for name in ("bgr0", "rgb565le")),
    ("0rgb", [blur(order=1)]),
    ("rgb565le", [{"lut": {"gamma": 2.2}}, "transpose", resize()]),
    ("bgr0", [{"lut": {"gamma": 2.2}}, "transpose", {"pad": {"size": "99x310", "fill": 9}}]),
    ("yv12", [convert("bgr565le"), convert("rgba64le"), resize(), convert("argb")]),
    ("rgba64le", [convert("rgbaf32le"), "transpose"]),
    ("yuv420p", ["flip", expr(DENOISE)]),
    ("rgb24", ["flip", expr(DENOISE), resize()]),
    ("yuyv422", [MIRRORED, expr("x * 3 + mirrored / 7", format="yuv422p10le", **{"from": "source"})]),
    ("bgra", [convert("gray16le", **{"as": "g"}), expr("x * g / 65535", **{"from": "source"}), "transpose"]),
    (("float32", [3, "h", "w"]), [expr("floor(x * 9) / round(x * 3)"), expr("clip(x, -source, 2)", format="float16")]),
    (("int16", [5, "h", "w"]), [expr("x * x * x * (-9 < x <= 2e4)", format="int32")]),
    ("nv12", [convert("gray", **{"as": "m"}), {"blend": {"from": "source", "over": "#20c060", "where": "m"}}]),
    ("rgb48le", [convolve(SHARPEN)]),
    ("nv12", [convolve(gaussian=1.7, border="reflect")]),
    ("gray", [convolve(UNEVEN, border="zero", format="grayf32le")]),
    ("bayer_grbg10p", [demosaic(black=64, gains=[1.9, 1.6]), CCM, {"lut": {"gamma": 2.2, "dtype": "uint8"}}]),
    ("bayer_bggr8", [demosaic(method="bilinear", format="rgb24")]),
    ("bayer_gbrg12p", ["flip", {"lut": {"gamma": 2, "channels": "rb"}}]),
    ("bayer_rggb14le", ["transpose", demosaic(format="nv12")]),
    ("rgba", [GRADE]),
    ("yuv420p10le pq", ["tonemap"]),
    ("rgb24", [convolve(LARGE, border="reflect")]),
    ("rgb24", [{"median": {"size": 5}}]),
    ("gray", [{"erode": {"size": "18x7"}}, "dilate"]),
    ("rgb24", [{"warp": {"matrix": PERSPECTIVE, "fill": [9, 99, 200]}}]),
]
# These share their code with the formats above, so only the slow tests run them.
SLOW_CASES = [
    *((name, [convert(ADDED[(index + 7) % len(ADDED)])]) for index, name in enumerate(ADDED)),
    *((name, [blur(), "flip"]) for name in ("p210le", "p016le", "yvyu422", "gbrap", "rgbaf32le", "yuv420p12le")),
    *((name, ["transpose"]) for name in ("rgba64le", "rgbf32le", "0bgr", "rgb555le")),
    *((name, [convolve(gaussian=9, border="zero")]) for name in ("rgba", "p010le", "yuyv422", "rgb565le")),
    *((name, [convolve(SOBEL, format="int16")]) for name in ("bgr24", "gbrp", "0rgb")),
    ("rgb565le", [convolve(gaussian=2, format="float32")]),
    ("bgr24", [convolve(UNEVEN, border="reflect", format="gbrp10le"), "flip"]),
    ("gray16le", [convolve(LARGE, border="zero", format="grayf32le")]),
    ("nv12", [convolve(np.kron(LARGE, np.ones((1, 4)) / 4).tolist())]),
    *(("gray", [{"median": {"size": size}}]) for size in (1, "5x1", "1x7", 9)),
    ("grayf32le", [resize("7x3", method="area")]),
    ("rgbf32le", [convolve([[1, 2, 1, 0.5]])]),
    ("rgbf32le", [convolve(np.outer(np.arange(22) - 3, [1, 2, 1]).tolist(), border="reflect")]),
    (("int8", ["h", "w", 2]), [convolve([[0], [0]], format="float32")]),
    *((f"bayer_rggb{depth}", [demosaic(format="rgb24")]) for depth in ("8", "10p", "12p", "16le")),
    ("bayer_rggb16le", [demosaic()]),
    ("bayer_gbrg8", [demosaic(white=100, gains=100 / 255, format="bgra")]),
    ("bayer_gbrg12p", [demosaic(method="bilinear", black=[250, 256, 260], white=4000, format="gbrpf32le")]),
    ("bayer_bggr10p", [demosaic(gains=[2, 1, 3], format="rgbaf32le"), "transpose"]),
    ("bayer_bggr10p", [demosaic(format="rgb24"), "flip", {"pad": {"size": "333x80", "x": 3, "y": 1}}]),
    ("bayer_rggb10p", ["flip", demosaic(), resize(), {"to_tensor": {}}]),
    ("bayer_rggb12p", [demosaic(), resize(method="area")]),
    ("bayer_grbg10p", [demosaic(format="yuv420p")]),
    ("bayer_grbg10p", ["transpose"]),
    ("bayer_grbg10p", [convert("bayer_grbg16le"), "transpose"]),
    ("bayer_grbg8", [convert("bayer_grbg12p")]),
    ("bayer_rggb10p", [{"pad": {"size": "333x80", "x": 3, "y": 1, "fill": 64}}, {"crop": {"size": "301x70", "x": 1}}]),
    ("bayer_rggb10p", [{"lut": {"gamma": 2, "dtype": "uint8", "channels": "g"}}]),
    ("bayer_rggb12p", [{"lut": {"gamma": 2, "dtype": "float32"}}]),
    ("bayer_rggb12p", [{"to_tensor": {"scale": 1 / 4095}}]),
    ("bayer_rggb10p", [expr("x * 1.5 - 64")]),
    *((name, [CCM, "transpose"]) for name in ("rgb24", "nv12", "rgbaf32le", "rgb565le")),
    *((name, [SHAPED]) for name in ("rgb48le", "gbrpf32le", "yuv420p10le")),
    ("rgb24", [GRADE, resize()]),
    *((name, [{"tonemap": {"peak": 600}}]) for name in ("p010le hlg", "rgba hlg", "gbrp12le pq", "rgbf32le pq")),
    *(
        (source, [{"median": {"size": size}}])
        for source in ("nv12", "rgb48le", ("int8", ["h", "w", 3]), ("float16", ["h", "w"]), "grayf32le")
        for size in (3, "9x7", "13x21")
    ),
    *((name, [{"dilate": {"size": "4x37"}}]) for name in ("rgba", "p010le", "rgbf32le", ("uint32", ["h", "w"]))),
    (("int16", ["h", "w", 2]), [{"erode": {"size": "70x1"}}]),
    *((name, [{"warp": {"matrix": ROTATION, "size": "77x45"}}]) for name in ("gray", "rgba", "nv12", "yuyv422")),
    *((name, [{"warp": {"matrix": PERSPECTIVE, "fill": 1}}]) for name in ("rgb48le", "p010le", "rgbf32le", "bgr0")),
    (("int16", ["h", "w", 2]), [{"warp": {"matrix": ROTATION, "fill": -7}}]),
]


def hdr_spec(name, transfer, width, height):
    return InputKeys.model_construct(transfer=transfer).with_transfer(image_spec(name, width, height))


def specs_for(source, seed):
    """Yields specs of many sizes. Sizes are arguments of every kernel, so they cost no more builds."""
    rng = np.random.default_rng(seed)
    sizes = [(1, 1), (2, 3), (16, 16), (64, 33), (300, 7), *rng.integers((17, 1), (300, 70), (4, 2)).tolist()]
    for width, height in sizes:
        if isinstance(source, str):
            name, _, transfer = source.partition(" ")
            yield hdr_spec(name, transfer or None, width, height)
        else:
            yield TensorSpec(source[0], tuple({"h": height, "w": width}.get(side, side) for side in source[1]))


def names_in(pipeline):
    return [stage if isinstance(stage, str) else next(iter(stage)) for stage in pipeline]


# `draw` has a step on the host, so test_overlay.py runs it through the engine.
COVERED = {"draw", *(name for _, pipeline in CASES for name in names_in(pipeline))}


def every_pair():
    """Yields each case with each schedule.

    PoCL takes a second to build each case, so five in six are marked slow on the extra schedules of the CPU device.
    """
    for turn, schedule in enumerate(harness.schedules()):
        for n, (source, pipeline) in enumerate(CASES + SLOW_CASES):
            is_slow = n >= len(CASES) or (schedule in ("cpu-narrow", "gpu-on-cpu") and (n + turn) % 6)
            name = f"{n}-{'+'.join(names_in(pipeline))}-{schedule}"
            yield pytest.param(source, pipeline, schedule, id=name, marks=[pytest.mark.slow] if is_slow else [])


@pytest.mark.parametrize(("source", "pipeline", "schedule"), list(every_pair()))
def test_schedule_gives_the_bytes_of_the_reference(source, pipeline, schedule):
    for turn, spec in enumerate(specs_for(source, zlib.crc32(repr(pipeline).encode()))):
        count, batch = [(1, 1), (2, 2), (3, 5)][turn % 3]
        frames = [harness.noise(spec, seed) for seed in range(count)]
        for frame, made in zip(frames, harness.run(pipeline, spec, frames, schedule, batch), strict=True):
            np.testing.assert_array_equal(made, harness.reference(pipeline, spec, frame), str(spec), strict=True)


def test_every_built_in_stage_has_a_case():
    exact = {name for name, stage in STAGES.items() if issubclass(stage, DeviceStage)} - {"kernel", "network"}
    assert exact == COVERED
