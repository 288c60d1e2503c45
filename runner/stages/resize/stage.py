from typing import Annotated

import numpy as np

from runner.frames.formats import Grid
from runner.frames.samples import quantize
from runner.frames.spec import Array, FrameSpec, ImageSpec
from runner.keys.kinds import SIZE, Flag, Size, choice
from runner.keys.model import key
from runner.stages.core.base import PixelStage
from runner.stages.core.window import FillColour, Padded, centred, fill_samples, placed, window_placement
from runner.stages.fusion.pixels import Pixels
from runner.stages.resize.pixels import Resampled
from runner.stages.resize.taps import AxisScaling, Taps, fixed_tap_count, taps_for

_METHOD = choice(("bilinear", "nearest", "bicubic", "area"), {"linear": "bilinear", "cubic": "bicubic"})


class Resize(PixelStage):
    """Scales the frame, on pixel centres."""

    label = "resize"
    runs_user_code = False
    is_exact_everywhere = True

    size: Annotated[Size, SIZE] = key("The size of the output.")
    method: Annotated[str, _METHOD] = key("How samples are interpolated.", "bilinear")
    antialias: Flag = key(
        "Widens the bilinear or bicubic filter when scaling down, to avoid aliasing, as Pillow does.", False
    )
    fit: Annotated[str, choice(("stretch", "cover", "letterbox"))] = key(
        "How to handle a different aspect ratio. `stretch` distorts the frame, `cover` crops it around the centre, "
        "and `letterbox` pads it.",
        "stretch",
    )
    fill: FillColour = key("The colour of the bars that `fit: letterbox` adds.", (0,))

    @property
    def has_fixed_output_size(self) -> bool:
        return True

    def check(self) -> None:
        if self.antialias and self.method == "nearest":
            raise self.error("nearest picks single samples, so it cannot antialias; use bilinear or area", "antialias")

    def pixels(self, upstream: Pixels) -> Pixels:
        source = upstream.raster
        if self.method != "nearest" and source.dtype in ("int32", "uint32"):
            raise self.error(f"only method: nearest takes {upstream.spec}; to_image makes an image of a tensor")
        kept = self._kept_size(source)
        taps = {component.grid: self._taps(source, component.grid) for component in source.format.components}
        scaled = Resampled(upstream, kept, taps, fixed_tap_count(self.method, self.antialias))
        if self.fit != "letterbox":
            return scaled
        corner = centred(source.format, kept, self.size)
        return Padded(scaled, self.size, corner, fill_samples(self, self.fill, source))

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        scaled = []
        for component, samples in zip(source.format.components, components, strict=True):
            across, down = self._taps(source, component.grid)
            if self.method == "nearest":
                scaled.append(samples[down.starts][:, across.starts])
            else:
                columns = _filter_rows(samples.astype(np.float32), down)
                scaled.append(quantize(_filter_rows(columns.T, across).T, source.format))
        if self.fit != "letterbox":
            return scaled
        corner = centred(source.format, self._kept_size(source), self.size)
        return placed(scaled, target, corner, fill_samples(self, self.fill, source))

    def placement(self, spec: FrameSpec) -> Array:
        source = self.raster(spec)
        scaled, kept = self._scaled_size(source), self._kept_size(source)
        cut, padded = centred(source.format, kept, scaled), centred(source.format, kept, self.size)
        return window_placement(self.size, (cut[0] - padded[0], cut[1] - padded[1]), scaled)

    def _scaled_size(self, source: ImageSpec) -> Size:
        """Returns the size of the whole scaled picture, before it is cropped or padded to `size`."""
        if self.fit == "stretch":
            return self.size
        width, height = self.size
        is_wider = source.width * height > source.height * width
        if is_wider == (self.fit == "letterbox"):
            return Size(width, max(1, round(source.height * width / source.width)))
        return Size(max(1, round(source.width * height / source.height)), height)

    def _kept_size(self, source: ImageSpec) -> Size:
        """Returns the size of the part of the scaled picture that is inside the output."""
        return Size(*map(min, self._scaled_size(source), self.size))

    def _taps(self, source: ImageSpec, grid: Grid) -> tuple[Taps, Taps]:
        scaled, kept = self._scaled_size(source), self._kept_size(source)
        sizes = (source.width, source.height), scaled, centred(source.format, kept, scaled), kept
        across, down = (AxisScaling(*lengths) for lengths in zip(*(grid.size(*size) for size in sizes), strict=True))
        return taps_for(self.method, self.antialias, across), taps_for(self.method, self.antialias, down)


def _filter_rows(samples: Array, taps: Taps) -> Array:
    total = np.zeros((len(taps.starts), samples.shape[1]), np.float32)
    with np.errstate(all="ignore"):
        for tap, weights in enumerate(taps.weights):
            total += weights[:, None] * samples[np.clip(taps.starts + tap, 0, len(samples) - 1)]
    return total
