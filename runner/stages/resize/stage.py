from typing import Annotated

import numpy as np
from pydantic import PrivateAttr

from runner import limits
from runner.compute.source import C_TYPES
from runner.frames.formats import Grid
from runner.frames.placements import keeps_axes
from runner.frames.samples import quantize
from runner.frames.spec import Array, FrameSpec, ImageSpec
from runner.keys.kinds import SIZE, VALUE_NAME, Flag, Size, choice, whole
from runner.keys.model import key
from runner.stages.core.base import PixelStage
from runner.stages.core.builder import PlanBuilder
from runner.stages.core.values import Need, StageInputs
from runner.stages.core.window import FillColour, Padded, Window, centred, fill_samples, placed, window_placement
from runner.stages.fusion.pixels import Pixels
from runner.stages.resize.like import Alignment, AxisSpan, channels_first, size_of, spec_like
from runner.stages.resize.pixels import Resampled
from runner.stages.resize.taps import AxisScaling, Taps, fixed_tap_count, taps_for

_METHOD = choice(("bilinear", "nearest", "bicubic", "area"), {"linear": "bilinear", "cubic": "bicubic"})
_SIDE = whole(1, limits.FRAME_SIDE)
_TapsByGrid = dict[Grid, tuple[Taps, Taps]]
_UPRIGHT_WITHIN = 1e-4  # Of the frame's size. A warp and its inverse leave this much if the user has rounded them.
_SIZE_KEYS = ("size", "like", "short_side", "long_side")


class Resize(PixelStage):
    """Scales the frame, on pixel centres."""

    label = "resize"
    runs_user_code = False
    is_exact_everywhere = True
    reads_only_specs = True

    size: Annotated[Size | None, SIZE] = key("The size of the output.", None)
    like: Annotated[str | None, VALUE_NAME] = key(
        "Instead of `size`, a value to line up with. The output has its size, and any letterbox, crop, pad, flip or "
        "transpose between the two is undone.",
        None,
        is_added=True,
    )
    short_side: Annotated[int | None, _SIDE] = key(
        "Instead of `size`, the length of the output's shorter side. The aspect ratio is kept.", None, is_added=True
    )
    long_side: Annotated[int | None, _SIDE] = key(
        "Instead of `size`, the length of the output's longer side. The aspect ratio is kept.", None, is_added=True
    )
    method: Annotated[str, _METHOD] = key("How samples are interpolated.", "bilinear")
    antialias: Flag = key(
        "Widens the bilinear or bicubic filter when scaling down, to avoid aliasing, as Pillow does.", False
    )
    fit: Annotated[str, choice(("stretch", "cover", "letterbox"))] = key(
        "How to handle a different aspect ratio. `stretch` distorts the frame, `cover` crops it around the centre, "
        "and `letterbox` pads it.",
        "stretch",
    )
    fill: FillColour = key(
        "The colour of the bars that `fit: letterbox` adds, and with `like` of what the input does not cover.", (0,)
    )

    _alignment: Alignment | None = PrivateAttr(None)  # Set by `bound`, for `like`.

    @property
    def has_fixed_output_size(self) -> bool:
        return self.size is not None

    @property
    def uses_placement(self) -> bool:
        return self.like is not None

    def check(self) -> None:
        if not (given := self.given(*_SIZE_KEYS)):
            raise self.error("needs the key 'size', or else 'like', 'short_side' or 'long_side'")
        if len(given) > 1:
            raise self.error(f"give only one of '{given[0]}' and '{given[1]}'", given[1])
        if self.fit != "stretch" and self.size is None:
            raise self.error(f"goes only with 'size', not with '{given[0]}'", "fit")
        if self.antialias and self.method == "nearest":
            raise self.error("nearest picks single samples, so it cannot antialias; use bilinear or area", "antialias")

    def needs(self) -> list[Need]:
        return [Need(self.like, "like", "frames")] if self.like else []

    def bound(self, inputs: StageInputs) -> "Resize":
        if self.like is None:
            return self
        other = inputs.others[self.like]
        if (size := size_of(other.spec) if other.spec else None) is None:
            raise self.error(f"'{self.like}' is {other.spec}, which has no width and height", "like")
        matrix = np.linalg.inv(inputs.given.placement) @ other.placement
        if not matrix[2, 2] or not keeps_axes(matrix := matrix / matrix[2, 2], _UPRIGHT_WITHIN):
            raise self.error(
                f"a warp that rotates, shears or has perspective lies between this value and '{self.like}', and "
                "scaling cannot undo it; put a warp by the inverse matrix after the value",
                "like",
            )
        aligning = self.model_copy()
        aligning._alignment = Alignment(size, matrix)
        return aligning

    def raster(self, spec: FrameSpec) -> ImageSpec:
        planar = channels_first(spec) if self.like and spec.dtype in C_TYPES else None
        return planar or super().raster(spec)

    def lower(self, builder: PlanBuilder) -> None:
        if not self._is_in_place(self.raster(builder.spec)):
            builder.fuse(self)
        elif (made := self.output_spec(builder.spec)) != builder.spec:
            builder.set_output(made, builder.current_buffer())

    def pixels(self, upstream: Pixels) -> Pixels:
        if self._alignment:
            return self._aligned_pixels(self._alignment, upstream)
        source = upstream.raster
        size, kept = self._output_size(source), self._kept_size(source)
        scaled = self._resampled(upstream, kept, self._taps(source))
        if self.fit != "letterbox":
            return scaled
        return Padded(scaled, size, centred(source.format, kept, size), fill_samples(self, self.fill, source))

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        if self._alignment:
            return self._aligned_components(self._alignment, source, target, components)
        scaled = self._filtered(source, components, self._taps(source))
        if self.fit != "letterbox":
            return scaled
        corner = centred(source.format, self._kept_size(source), self._output_size(source))
        return placed(scaled, target, corner, fill_samples(self, self.fill, source))

    def placement(self, spec: FrameSpec) -> Array:
        if self._alignment:
            return self._alignment.matrix
        source = self.raster(spec)
        size, scaled, kept = self._output_size(source), self._scaled_size(source), self._kept_size(source)
        cut, padded = centred(source.format, kept, scaled), centred(source.format, kept, size)
        return window_placement(size, (cut[0] - padded[0], cut[1] - padded[1]), scaled)

    def _resampled(self, upstream: Pixels, size: Size, taps: _TapsByGrid) -> Pixels:
        if self.method != "nearest" and upstream.raster.dtype in ("int32", "uint32"):
            raise self.error(
                f"only method: nearest takes {upstream.chain()[0].spec}; to_image makes an image of a tensor"
            )
        return Resampled(upstream, size, taps, fixed_tap_count(self.method, self.antialias))

    def _filtered(self, source: ImageSpec, components: list[Array], taps: _TapsByGrid) -> list[Array]:
        scaled = []
        for component, samples in zip(source.format.components, components, strict=True):
            across, down = taps[component.grid]
            if self.method == "nearest":
                scaled.append(samples[down.starts][:, across.starts])
            else:
                columns = _filter_rows(samples.astype(np.float32), down)
                scaled.append(quantize(_filter_rows(columns.T, across).T, source.format))
        return scaled

    def _output_size(self, source: ImageSpec) -> Size:
        if self.size:
            return self.size
        length, sides = self.short_side or self.long_side, (source.width, source.height)
        assert length is not None
        given = sides.index(min(sides) if self.short_side else max(sides))
        other = length * sides[1 - given] // sides[given]  # torchvision rounds down too.
        if source.format.chroma[1 - given]:  # The nearest even length, since video encoders take no other.
            other = max(other + other % 2, 2)
        other = max(other, length) if self.short_side else min(max(other, 1), length)
        size = Size(other, length) if given else Size(length, other)
        if other > limits.FRAME_SIDE:
            raise self.error(f"makes {size} of {source}, and a frame's sides are at most {limits.FRAME_SIDE}")
        return size

    def _scaled_size(self, source: ImageSpec) -> Size:
        """Returns the size of the whole scaled picture, before it is cropped or padded to `size`."""
        width, height = size = self._output_size(source)
        if self.fit == "stretch":
            return size
        is_wider = source.width * height > source.height * width
        if is_wider == (self.fit == "letterbox"):
            return Size(width, max(1, round(source.height * width / source.width)))
        return Size(max(1, round(source.width * height / source.height)), height)

    def _kept_size(self, source: ImageSpec) -> Size:
        """Returns the size of the part of the scaled picture that is inside the output."""
        return Size(*map(min, self._scaled_size(source), self._output_size(source)))

    def _taps(self, source: ImageSpec) -> _TapsByGrid:
        scaled, kept = self._scaled_size(source), self._kept_size(source)
        pairs = (source.width, source.height), scaled, centred(source.format, kept, scaled), kept  # As in AxisScaling.
        taps = {}
        for grid in _grids(source):
            across, down = zip(*(grid.size(*pair) for pair in pairs), strict=True)
            taps[grid] = self._taps_of(AxisScaling(*across), AxisScaling(*down))
        return taps

    def _taps_of(self, across: AxisScaling, down: AxisScaling) -> tuple[Taps, Taps]:
        return taps_for(self.method, self.antialias, across), taps_for(self.method, self.antialias, down)

    def _is_in_place(self, source: ImageSpec) -> bool:
        """Whether the input has the size and the placement of `like` already."""
        if (alignment := self._alignment) is None or alignment.size != (source.width, source.height):
            return False
        unmoved = tuple(AxisSpan(0, 0, AxisScaling(side, side, 0, side)) for side in alignment.size)
        return not alignment.turns(self) and alignment.spans(source) == unmoved

    def _aligned_taps(self, source: ImageSpec, x: AxisSpan, y: AxisSpan) -> _TapsByGrid:
        return {grid: self._taps_of(x.on_grid(grid.x), y.on_grid(grid.y)) for grid in _grids(source)}

    def _aligned_pixels(self, alignment: Alignment, upstream: Pixels) -> Pixels:
        source, made = upstream.raster, upstream
        (x, y), fill = alignment.spans(source), fill_samples(self, self.fill, source)
        for turn in alignment.turns(self):
            made = turn.pixels(made)
        made = Window(made, Size(x.scaling.source, y.scaling.source), (x.cut, y.cut))
        kept = Size(x.scaling.kept, y.scaling.kept)
        if x.is_scaled or y.is_scaled:
            made = self._resampled(made, kept, self._aligned_taps(source, x, y))
        if (x.corner, y.corner, kept) != (0, 0, alignment.size):
            made = Padded(made, alignment.size, (x.corner, y.corner), fill)
        made.spec = spec_like(upstream.spec, made.raster)
        return made

    def _aligned_components(
        self, alignment: Alignment, source: ImageSpec, target: ImageSpec, components: list[Array]
    ) -> list[Array]:
        x, y = alignment.spans(source)
        for turn in alignment.turns(self):
            components = turn.compute(source, target, components)
        cut = []
        for component, samples in zip(source.format.components, components, strict=True):
            left, top = component.grid.size(x.cut, y.cut)
            width, height = component.grid.size(x.scaling.source, y.scaling.source)
            cut.append(samples[top : top + height, left : left + width])
        if x.is_scaled or y.is_scaled:
            cut = self._filtered(source, cut, self._aligned_taps(source, x, y))
        return placed(cut, target, (x.corner, y.corner), fill_samples(self, self.fill, source))


def _grids(source: ImageSpec) -> list[Grid]:
    return list(dict.fromkeys(component.grid for component in source.format.components))


def _filter_rows(samples: Array, taps: Taps) -> Array:
    total = np.zeros((len(taps.starts), samples.shape[1]), np.float32)
    with np.errstate(all="ignore"):
        for tap, weights in enumerate(taps.weights):
            total += weights[:, None] * samples[np.clip(taps.starts + tap, 0, len(samples) - 1)]
    return total
