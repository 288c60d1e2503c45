from dataclasses import replace
from typing import Annotated

from runner.compute.source import C_TYPES
from runner.frames.formats import FORMATS, MAX_CHANNELS, tensor_format
from runner.frames.kinds import FORMAT
from runner.frames.spec import Array, FrameSpec, ImageSpec, image_spec
from runner.keys.kinds import Numbers
from runner.keys.model import key
from runner.stages.core import affine
from runner.stages.core.base import PixelStage
from runner.stages.fusion.pixels import Pixels

_BY_CHANNELS = {1: "gray", 3: "rgb24", 4: "rgba"}


class ToImage(PixelStage):
    """Makes an image of a tensor: `pixel = value * scale + bias`."""

    label = "to_image"
    runs_user_code = False
    is_exact_everywhere = True

    format: Annotated[str | None, FORMAT] = key(
        "The pixel format of the output. The tensor's channels are taken in the order that this format stores them. "
        "By default gray, rgb24 or rgba, for 1, 3 or 4 channels.",
        None,
    )
    layout: Annotated[str | None, affine.LAYOUT] = key(
        "The order of the tensor's axes. By default chw, unless only the last axis can be channels.", None
    )
    scale: Numbers = key("The factor that each value is multiplied by: one number, or one for each channel.", (1,))
    bias: Numbers = key("The amount that is added after `scale`: one number, or one for each channel.", (0,))

    def raster(self, spec: FrameSpec) -> ImageSpec:
        if isinstance(spec, ImageSpec):
            raise self.error(f"takes a tensor, and {spec} is an image already; convert changes its format")
        if spec.dtype not in C_TYPES or spec.dtype == "uint32":
            raise self.error(f"does not take {spec.dtype}; store the tensor as float32 or int32")
        shape = spec.shape
        while len(shape) > 3 and shape[0] == 1:
            shape = shape[1:]
        if len(shape) == 2:
            return ImageSpec(tensor_format(spec.dtype, 1), shape[1], shape[0], playback=spec.playback)
        if len(shape) == 3:
            counts = [len(FORMATS[self.format].components)] if self.format else _BY_CHANNELS
            planar = self.layout == "chw" if self.layout else shape[0] in counts or shape[2] not in counts
            channels, height, width = shape if planar else (shape[2], *shape[:2])
            if channels <= MAX_CHANNELS:
                return ImageSpec(tensor_format(spec.dtype, channels, planar), width, height, playback=spec.playback)
        raise self.error(f"takes a tensor of height x width, with up to 4 channels as 'layout' has them, not {spec}")

    def pixels(self, upstream: Pixels) -> Pixels:
        source = upstream.raster
        channels = len(source.format.components)
        name = self.format or _BY_CHANNELS.get(channels, "gray")
        if FORMATS[name].is_subsampled:
            raise self.error(f"cannot subsample to {name}; make rgb24 or yuv444p, and put convert after it", "format")
        if (wanted := len(FORMATS[name].components)) != channels:
            raise self.error(f"{name} has {wanted} channels, and {upstream.spec} has {channels}", "format")
        target = replace(image_spec(name, source.width, source.height), playback=source.playback)
        return affine.ScaleAndBias(upstream, target, target, self._channels(target))

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        return affine.apply(self._channels(target), components, target.format)

    def _channels(self, target: ImageSpec) -> list[affine.ChannelScale]:
        order = target.format.channel_order
        scale, bias = (affine.per_channel(self, name, len(order)) for name in ("scale", "bias"))
        return [affine.ChannelScale(at, scale[at], bias[at]) for at in map(order.index, range(len(order)))]
