from typing import Annotated

from runner.frames.formats import tensor_format
from runner.frames.spec import Array, FrameSpec, ImageSpec, TensorSpec, as_image
from runner.keys.kinds import LARGEST_NUMBER, Numbers, choice
from runner.keys.model import key
from runner.stages.core import affine
from runner.stages.core.base import PixelStage
from runner.stages.fusion.pixels import Pixels


class ToTensor(PixelStage):
    """Makes a network's input of a gray or RGB image: `pixel * scale + bias`, or `(pixel / 255 - mean) / std`."""

    label = "to_tensor"
    takes_mosaic = True
    runs_user_code = False
    is_exact_everywhere = True

    channels: Annotated[str, choice(("rgb", "bgr"))] = key(
        "The order of the output's channels. Alpha is dropped, and gray stays one channel.", "rgb"
    )
    layout: Annotated[str, affine.LAYOUT] = key("The order of the tensor's axes.", "chw")
    dtype: Annotated[str, choice(("float32", "float16"))] = key("The element type of the output.", "float32")
    scale: Numbers = key(
        "The factor that each pixel is multiplied by: one number, or one for each output channel.", (1,)
    )
    bias: Numbers = key("The amount that is added after `scale`: one number, or one for each output channel.", (0,))
    mean: Numbers = key(
        "Instead of `scale` and `bias`, the mean to subtract from `pixel / 255`: one number, or one for each output "
        "channel.",
        (0,),
    )
    std: Numbers = key(
        "Instead of `scale` and `bias`, the standard deviation to divide by: one number, or one for each output "
        "channel.",
        (1,),
    )

    def check(self) -> None:
        if self.given("scale", "bias") and (others := self.given("mean", "std")):
            raise self.error("give either scale and bias, or mean and std", others[0])
        if not all(abs(std) > 1e-30 for std in self.std):
            raise self.error("cannot be 0, as values are divided by it", "std")

    def raster(self, spec: FrameSpec) -> ImageSpec:
        image = as_image(spec)
        if image is None:
            raise self.error(f"takes an image, not {spec}; to_image makes an image of a tensor")
        if image.format.model == "yuv":
            raise self.error(f"takes gray or RGB, not {image.format.name}; put 'convert: {{format: rgb24}}' before it")
        return image

    def pixels(self, upstream: Pixels) -> Pixels:
        source, channels = upstream.raster, self.channels_for(upstream.raster)
        sides = (source.height, source.width)
        shape = (len(channels), *sides) if self.layout == "chw" else (*sides, len(channels))
        fmt = tensor_format(self.dtype, len(channels), planar=self.layout == "chw")
        raster = ImageSpec(fmt, source.width, source.height, playback=source.playback)
        return affine.ScaleAndBias(upstream, TensorSpec(self.dtype, shape, source.playback), raster, channels)

    def compute(self, source: ImageSpec, target: ImageSpec, components: list[Array]) -> list[Array]:
        return affine.apply(self.channels_for(source), components, target.format)

    def channels_for(self, source: ImageSpec) -> list[affine.ChannelScale]:
        """Returns the source component, the scale and the bias of each output channel."""
        order = [0] if source.format.model in ("gray", "bayer") else ["rgb".index(name) for name in self.channels]
        if self.given("mean", "std"):
            mean, std = (affine.per_channel(self, name, len(order)) for name in ("mean", "std"))
            scale, bias = 1 / (255 * std), -mean / std
            if abs(bias).max() >= LARGEST_NUMBER:
                raise self.error("is so small that float32 cannot hold mean / std", "std")
        else:
            scale, bias = (affine.per_channel(self, name, len(order)) for name in ("scale", "bias"))
        return [affine.ChannelScale(*each) for each in zip(order, scale, bias, strict=True)]
