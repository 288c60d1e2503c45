import math
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np

from runner.frames.colour import BT2020_PRIMARIES, MATRICES, MATRIX_TAGS
from runner.frames.formats import PixelFormat
from runner.frames.samples import quantize
from runner.frames.spec import Array, ImageSpec
from runner.keys.kinds import number
from runner.keys.model import key
from runner.stages.colour.base import ALPHA, RecolouredPixels, RgbStage
from runner.stages.colour.color_matrix import emit_mix, mix
from runner.stages.colour.curves import emit_on_curve, on_curve, tabulated
from runner.stages.core.base import PixelStage
from runner.stages.fusion.code import CodeEmitter
from runner.stages.fusion.index import look_up_each
from runner.stages.fusion.pixels import Pixels

_SDR_WHITE = 100  # In cd/m². Light is counted in multiples of it.
_DISPLAY_GAMMA = 2.4  # Of ITU-R BT.1886.
_BT709_TAG, _UNSPECIFIED_TAG = 1, 2  # In ITU-T H.273, for both primaries and transfer functions.
# From linear BT.2020 to linear BT.709, which have the same white.
_TO_BT709 = np.array(
    [[1.660491, -0.587641, -0.072850], [-0.124550, 1.132900, -0.008350], [-0.018151, -0.100579, 1.118730]]
)
_LUMINANCE = np.array([[MATRICES["bt2020"][0], 1 - sum(MATRICES["bt2020"]), MATRICES["bt2020"][1]]])


class _ToneTables(NamedTuple):
    light: Array  # For each sample value.
    # Curves of light: HLG's gain by the scene's luminance, the gain by the brightest colour, and the output's level.
    display_gain: Array | None
    compression: Array
    level: Array


class Tonemap(RgbStage):
    """Makes SDR in BT.709 of HDR in BT.2020. The input's tags say whether that is PQ or HLG."""

    label = "tonemap"

    peak: Annotated[float, number(100, 10_000)] = key(
        "The brightness that becomes white, in cd/m². For HLG it is also that of the display that is assumed.", 1000
    )

    def steps(self, source: ImageSpec) -> list[PixelStage]:
        fmt, (primaries, *_) = source.format, source.playback.colour_tags or (_UNSPECIFIED_TAG,)
        if not source.playback.transfer:
            raise self.error(
                f"takes HDR, and {source} is tagged as neither PQ nor HLG; "
                "if it is one of them, write 'transfer: pq' or 'transfer: hlg' on the input"
            )
        if primaries not in (BT2020_PRIMARIES, _UNSPECIFIED_TAG):
            raise self.error(
                f"takes BT.2020, and the input is tagged with other primaries ({primaries} in ITU-T H.273); "
                "if that is wrong, write 'transfer' on the input"
            )
        if fmt.model == "rgb" and not fmt.is_float:
            return [self]
        colour = {} if fmt.model == "rgb" else {"matrix": "bt709", "range": source.range}
        wide = "rgba64le" if len(fmt.components) > ALPHA else "rgb48le"
        return [self.conversion(format=wide), self, self.conversion(format=fmt.name, **colour)]

    def pixels(self, upstream: Pixels) -> Pixels:
        source, playback = upstream.raster, upstream.raster.playback
        tags = (_BT709_TAG, _BT709_TAG, MATRIX_TAGS["bt709"], playback.colour_tags[3] if playback.colour_tags else 1)
        target = replace(source, playback=playback._replace(transfer="", colour_tags=tags))
        return _ToneMapped(upstream, target, _tables(playback.transfer, self.peak, source.format))

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        tables = _tables(source.playback.transfer, self.peak, source.format)
        light = [tables.light[samples] for samples in components[:ALPHA]]
        if tables.display_gain is not None:
            gain = on_curve(tables.display_gain, mix(_LUMINANCE, light)[0])
            light = [each * gain for each in light]
        light = mix(_TO_BT709, light)
        gain = on_curve(tables.compression, np.max(light, axis=0))
        return [*(quantize(on_curve(tables.level, each * gain), target.format) for each in light), *components[ALPHA:]]


@lru_cache(16)
def _tables(transfer: str, peak: float, fmt: PixelFormat) -> _ToneTables:
    # A word may hold more than its format's peak.
    signal, top = np.minimum(np.arange(256**fmt.itemsize) / fmt.peak, 1), peak / _SDR_WHITE
    system_gamma = 1.2 + 0.42 * math.log10(peak / 1000)
    return _ToneTables(
        (_pq_light(signal) if transfer == "PQ" else _hlg_scene_light(signal)).astype(np.float32),
        None if transfer == "PQ" else tabulated(lambda luminance: top * luminance ** (system_gamma - 1)),
        tabulated(lambda light: _hable_gain(light) / (top * _hable_gain(np.array(top)))),
        tabulated(lambda light: fmt.peak * light ** (1 / _DISPLAY_GAMMA)),
    )


def _pq_light(signal: Array) -> Array:
    """The EOTF of PQ, from ITU-R BT.2100."""
    m1, m2, c1, c2, c3 = 2610 / 16384, 2523 / 32, 3424 / 4096, 2413 / 128, 2392 / 128
    root = signal ** (1 / m2)
    light: Array = (np.maximum(root - c1, 0) / (c2 - c3 * root)) ** (1 / m1) * 10_000 / _SDR_WHITE
    return light


def _hlg_scene_light(signal: Array) -> Array:
    """The inverse OETF of HLG, from ITU-R BT.2100. The result is from 0 to 1."""
    a = 0.17883277
    b, c = 1 - 4 * a, 0.5 - a * math.log(4 * a)
    return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - c) / a) + b) / 12)


def _hable_gain(light: Array) -> Array:
    """Returns John Hable's filmic curve divided by `light`, in a form that stays exact near 0."""
    a, b, c, d, e, f = 0.15, 0.50, 0.10, 0.20, 0.02, 0.30
    return (a * (1 - e / f) * light + b * (c - e / f)) / (light * (a * light + b) + d * f)


class _ToneMapped(RecolouredPixels):
    reads = 4  # Storing its result is cheaper than computing it again for subsampled chroma.

    def __init__(self, upstream: Pixels, target: ImageSpec, tables: _ToneTables) -> None:
        super().__init__(upstream, target, target)
        self.parameters = {name: table for name, table in tables._asdict().items() if table is not None}

    def colour(self, code: CodeEmitter, samples: list[str]) -> list[str]:
        light = [look_up_each(code, "float", self.parameter("light"), sample) for sample in samples]
        if "display_gain" in self.parameters:
            gain = emit_on_curve(code, self.parameter("display_gain"), emit_mix(code, _LUMINANCE, light)[0])
            light = [code.let("float", f"{each} * {gain}") for each in light]
        r, g, b = light = emit_mix(code, _TO_BT709, light)
        gain = emit_on_curve(code, self.parameter("compression"), f"MAX({code.let('float', f'MAX({r}, {g})')}, {b})")
        return [emit_on_curve(code, self.parameter("level"), f"{each} * {gain}") for each in light]
