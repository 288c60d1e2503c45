from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np

from runner.compute import source
from runner.compute.device import DeviceInfo
from runner.compute.plan import Buffer, Launch
from runner.frames.formats import FORMATS, ORDERS, PixelFormat
from runner.frames.kinds import FORMAT
from runner.frames.samples import quantize, site_colours
from runner.frames.spec import Array, FrameSpec, ImageSpec, is_mosaic
from runner.keys.kinds import choice, number, several
from runner.keys.model import key
from runner.rounding import ceil_div
from runner.stages.colour.base import COLOURS, RgbStage
from runner.stages.colour.demosaic_filters import BILINEAR, CORRECTION, TAPS, ColourLevels, DemosaicFilters, by_colour
from runner.stages.colour.demosaic_pixels import Demosaiced
from runner.stages.core.affine import per_channel
from runner.stages.core.base import PixelStage
from runner.stages.core.builder import PlanBuilder
from runner.stages.fusion.pixels import Pixels

_CPU_BAND = 32


class Demosaic(RgbStage):
    """Makes a colour image of a Bayer mosaic, with its black level subtracted and its white balance applied."""

    label = "demosaic"
    takes_mosaic = True

    method: Annotated[str, choice(("malvar", "bilinear"))] = key(
        "`malvar` is the 5x5 filter of Malvar, He and Cutler. `bilinear` is faster and softer.", "malvar"
    )
    black: Annotated[tuple[float, ...], several(number(0, 65535))] = key(
        "The input level that becomes 0: one number, or `[r, g, b]`.", (0,)
    )
    white: Annotated[float | None, number(1, 65535)] = key(
        "The input level that becomes the output's peak, at a gain of 1. By default the input's peak.", None
    )
    gains: Annotated[tuple[float, ...], several(number(0, 10_000))] = key(
        "The factors of the white balance: one number, `[r, g, b]`, or `[r, b]` as libcamera reports them.", (1,)
    )
    format: Annotated[str, FORMAT] = key("The pixel format of the output.", "rgb48le")

    def check(self) -> None:
        if FORMATS[self.format].order:
            raise self.error("names the output, such as rgb24; the mosaic's format goes on the input", "format")

    def raster(self, spec: FrameSpec) -> ImageSpec:
        if isinstance(spec, ImageSpec) and is_mosaic(spec):
            return spec
        raise self.error(
            f"takes a Bayer mosaic, not {spec}; if the input is one, give it a 'format' such as bayer_rggb10p"
        )

    def steps(self, source: ImageSpec) -> list[PixelStage]:
        return [self] if FORMATS[self.format].model == "rgb" else [self, self.conversion(format=self.format)]

    def lower(self, builder: PlanBuilder) -> None:
        given = self.raster(builder.spec)
        scale, offset = self._levels(given.format, FORMATS[self.format])
        is_plain = (given.format.depth, self.format) in ((8, "rgb24"), (16, "rgb48le"))
        if builder.device.uses_cpu_schedules and is_plain and (scale == 1).all() and not offset.any():
            builder.fuse(self, standalone=partial(self._cpu_launch, builder.device, given))
        else:
            super().lower(builder)

    def _cpu_launch(self, device: DeviceInfo, given: ImageSpec, stored: Buffer, target: Buffer) -> Launch:
        """Returns the launch of demosaic_cpu.cl, which is about twice as fast as a fused kernel."""
        program = source.program(
            device,
            source.text("demosaic_cpu.cl", __file__),
            SAMPLE=source.C_TYPES[given.dtype],
            WORD="short" if given.dtype == "uint8" else "int",
            PAIRS=16 // given.format.itemsize,
            CORRECTED=int(self.method == "malvar"),
            BAND=_CPU_BAND,
        )
        sizes = source.ints(given.width, given.height, ORDERS.index(given.format.order))
        bands = ceil_div(given.height, _CPU_BAND)
        return Launch(self.label, program, "demosaic", (stored, target, *sizes), (bands,), (1,))

    def pixels(self, upstream: Pixels) -> Pixels:
        source, fmt = upstream.raster, FORMATS[self.format]
        target = replace(source, format=fmt if fmt.model == "rgb" else FORMATS["rgb48le"])
        return Demosaiced(upstream, target, self._levels(source.format, target.format), self.method == "malvar")

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        levels = self._levels(source.format, target.format)
        padded = np.pad(components[0], 2, "reflect").astype(np.int32)
        sums = {
            name: sum(padded[2 + y :, 2 + x :][: source.height, : source.width] for x, y in taps)
            for name, taps in TAPS.items()
        }
        sites = site_colours(source)
        is_red_row = (np.arange(source.height) % 2 == ORDERS.index(source.format.order) >> 1)[:, None]

        def filtered(filters: DemosaicFilters) -> list[Array]:
            estimates = [sum(weight * sums[name] for name, weight in weights.items()) for weights in filters]
            return by_colour(np.where, sites == 1, is_red_row, estimates)

        made = []
        corrections = filtered(CORRECTION) if self.method == "malvar" else [np.zeros(sites.shape, np.int32)] * 3
        for colour, quarters, correction in zip(COLOURS, filtered(BILINEAR), corrections, strict=True):
            if levels.has_one_scale:
                total = (4 * quarters + correction).astype(np.float32) * (levels.scale[colour] / 16)
            else:
                total = quarters.astype(np.float32) * (levels.scale[colour] / 4)
                total += correction.astype(np.float32) * (levels.scale / 16)[sites]
            made.append(quantize(total + levels.offset[colour], target.format))
        opaque = np.full(sites.shape, target.format.peak, target.dtype)
        return [*made, opaque][: len(target.format.components)]

    def _levels(self, source: PixelFormat, target: PixelFormat) -> ColourLevels:
        black, white = per_channel(self, "black", 3), self.white or source.peak
        if white > source.peak:
            raise self.error(f"levels of {source.name} go up to {source.peak}, not {white:g}", "white")
        if black.max() > white - 1:
            raise self.error(f"must be below the white level, {white:g}, in the levels of {source.name}", "black")
        gains = np.insert(np.array(self.gains, float), 1, 1) if len(self.gains) == 2 else per_channel(self, "gains", 3)
        scale = gains * target.peak / (white - black)
        return ColourLevels(scale.astype(np.float32), (-black * scale).astype(np.float32))
