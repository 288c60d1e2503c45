"""The arithmetic that to_tensor and to_image share: `value * scale + bias` for each channel, into another layout."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from runner.compute.source import float_literal
from runner.frames.formats import PixelFormat
from runner.frames.samples import quantize
from runner.frames.spec import Array, FrameSpec, ImageSpec
from runner.keys.kinds import choice
from runner.keys.model import Keys
from runner.stages.fusion.code import CodeEmitter
from runner.stages.fusion.index import Index
from runner.stages.fusion.pixels import Pixels

LAYOUT = choice(("chw", "hwc"), {"nchw": "chw", "nhwc": "hwc"})


class ChannelScale(NamedTuple):
    """One output component, as the input component `source` times `scale`, plus `bias`."""

    source: int
    scale: float
    bias: float


def per_channel(stage: Keys, name: str, channels: int) -> Array:
    """Returns the stage's key `name` with one number for each channel. Raises JobError if the count is wrong."""
    values = getattr(stage, name)
    if len(values) not in (1, channels):
        raise stage.error(f"expected one number, or one for each of {channels} channels, not {len(values)}", name)
    return np.broadcast_to(np.array(values, float), channels)


def apply(channels: Sequence[ChannelScale], components: list[Array], fmt: PixelFormat) -> list[Array]:
    """Computes the output components in NumPy, as the reference for ScaleAndBias."""
    with np.errstate(all="ignore"):
        return [
            quantize(components[source].astype(np.float32) * np.float32(scale) + np.float32(bias), fmt)
            for source, scale, bias in channels
        ]


class ScaleAndBias(Pixels):
    """A frame whose components are those of its upstream frame, scaled, biased and quantized."""

    def __init__(self, upstream: Pixels, spec: FrameSpec, raster: ImageSpec, channels: Sequence[ChannelScale]) -> None:
        super().__init__(upstream, spec, raster)
        self._channels = channels

    def read(self, code: CodeEmitter, components: Sequence[int], x: Index, y: Index) -> list[str]:
        channels = [self._channels[index] for index in components]
        sources = sorted({channel.source for channel in channels})
        samples = dict(zip(sources, self.upstream.read(code, sources, x, y), strict=True))
        values = []
        for source, scale, bias in channels:
            value = code.to_float(samples[source], self.upstream.raster.format)
            values.append(
                code.quantize(f"{value} * {float_literal(scale)} + {float_literal(bias)}", self.raster.format)
            )
        return values
