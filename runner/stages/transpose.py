from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from runner.frames.spec import Array, FrameSpec, ImageSpec
from runner.stages.core.base import PixelStage, shaped_like
from runner.stages.fusion.code import CodeEmitter
from runner.stages.fusion.index import Index
from runner.stages.fusion.pixels import Pixels


class Transpose(PixelStage):
    """Swaps rows and columns."""

    label = "transpose"
    takes_mosaic = True
    runs_user_code = False
    is_exact_everywhere = True

    def pixels(self, upstream: Pixels) -> Pixels:
        fmt = upstream.raster.format
        if fmt.chroma.x != fmt.chroma.y:
            raise self.error(
                f"no pixel format holds {fmt.name} on its side; put convert, to a 4:4:4 or 4:2:0 format, before it"
            )
        return _Transposed(upstream)

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        return [samples.T for samples in components]

    def placement(self, spec: FrameSpec) -> Array:
        return np.eye(3)[[1, 0, 2]]


class _Transposed(Pixels):
    transposes = True

    def __init__(self, upstream: Pixels) -> None:
        source = upstream.raster
        playback = source.playback._replace(aspect=source.playback.aspect[::-1])
        raster = replace(source, width=source.height, height=source.width, playback=playback)
        if order := source.format.order:
            raster = replace(raster, format=source.format.with_order(order[::2] + order[1::2]))
        super().__init__(upstream, shaped_like(upstream.spec, raster), raster)

    def read(self, code: CodeEmitter, components: Sequence[int], x: Index, y: Index) -> list[str]:
        return self.upstream.read(code, components, y, x)
