"""The keys of an input."""

from dataclasses import replace
from fractions import Fraction
from typing import Annotated, NamedTuple

from runner.errors import choose_from
from runner.frames.colour import BT2020_PRIMARIES, HDR_TRANSFERS, MATRIX_TAGS, RANGE_TAGS
from runner.frames.formats import FORMATS
from runner.frames.kinds import DTYPE, FORMAT, MATRIX, RANGE, RATE, SHAPE, TRANSFER
from runner.frames.spec import FrameSpec, ImageSpec, Playback, TensorSpec, image_spec, too_large
from runner.keys.kinds import PATH, SIZE, Flag, Size, UserPath, choice, several, whole
from runner.keys.model import Keys, key

_MOST = 2**62
PHOTO_FORMATS = (
    *("rgb24", "rgba", "gray", "gray10le", "gray12le", "gray14le", "gray16le", "rgb48le", "rgba64le"),
    *("grayf32le", "rgbf32le", "rgbaf32le"),
)


class PhotoFormat(NamedTuple):
    """The pixel format that image files are decoded to."""

    name: str
    is_given: bool = True  # Whether the user asked for it.
    may_lose: bool = True  # If not, a file with more colour, alpha or depth keeps its own format.
    as_indices: bool = False  # Whether a palette image gives its indices, and not their colours.

    @property
    def plain_channels(self) -> int:
        """The bytes of a pixel, if ordinary 8-bit files can be decoded straight to this format, and otherwise 0."""
        return {"gray": 1, "rgb24": 3, "rgba": 4}.get(self.name, 0) if self.may_lose and not self.as_indices else 0


class InputKeys(Keys):
    """Where frames come from. A path on its own stands for `{path: ...}`."""

    speed_keys = frozenset({"decode"})

    path: Annotated[tuple[UserPath, ...], several(PATH)] = key(
        "The file, glob or folder to read, or `-` for standard input.", ()
    )
    pattern: Annotated[str | None, choice(("noise", "bars"))] = key(
        "A test pattern to generate, instead of reading `path`.", None
    )
    seed: Annotated[int, whole(0, _MOST)] = key("The seed of the generated pattern.", 0)
    format: Annotated[str | None, FORMAT] = key(
        "The pixel format of raw video, or the pixel format to read another kind of file as.", None
    )
    size: Annotated[Size | None, SIZE] = key("The frame size of raw video.", None)
    stride: Annotated[tuple[int, ...], several(whole(1, 2**24), most=4)] = key(
        "The bytes from one row of raw video to the next: one number for the first plane, or one for each plane.", ()
    )
    scanlines: Annotated[int | None, whole(1, 2**17)] = key(
        "The rows that raw video stores for each frame, with padding, such as 1088 for a height of 1080.", None
    )
    offset: Annotated[int, whole(0, _MOST)] = key("The bytes to skip at the start of each raw file.", 0)
    matrix: Annotated[str | None, MATRIX] = key(
        "The colour matrix of YUV input. By default the one that the file declares, or else bt601.", None
    )
    range: Annotated[str | None, RANGE] = key(
        "The colour range of the input. By default the one that the file declares, or else limited for YUV and full "
        "for gray.",
        None,
    )
    transfer: Annotated[str | None, TRANSFER] = key(
        "Declares the input as HDR in BT.2020, for a file that has no tags. The matrix is then bt2020 by default.",
        None,
        is_added=True,
    )
    palette: Annotated[str, choice(("rgb", "index"))] = key(
        "How to read a palette image: `rgb` gives its colours, and `index` gives its indices, such as a mask's "
        "classes, as `gray`.",
        "rgb",
        is_added=True,
    )
    decode: Annotated[str, choice(("auto", "host", "device"))] = key(
        "Where JPEGs are decoded, which changes no pixel. `auto` uses a GPU where that is faster.",
        "auto",
        is_added=True,
    )
    dtype: Annotated[str | None, DTYPE] = key("The element type of raw tensors.", None)
    shape: Annotated[tuple[int, ...] | None, SHAPE] = key("The shape of one raw tensor.", None)
    rate: Annotated[Fraction | None, RATE] = key(
        "The frames a second of input that states none, such as raw frames or photos. By default 25.",
        None,
        is_added=True,
    )
    every: Annotated[int, whole(1, 10**6)] = key(
        "Takes every Nth frame of each file, beginning with its first.", 1, is_added=True
    )
    fps: Annotated[Fraction | None, RATE] = key(
        "Takes the first frame at or after each multiple of 1/`fps` seconds, in each file.", None, is_added=True
    )
    start: Annotated[int, whole(0, _MOST)] = key("The number of the first frame to read, counting from 0.", 0)
    frames: Annotated[int | None, whole(1, _MOST)] = key("The number of frames to read. By default all of them.", None)
    loop: Flag = key("Goes back to frame 0 at the end of the input, until `frames` frames have been read.", False)

    def check(self) -> None:
        if bool(self.path) == bool(self.pattern):
            raise self.error("needs either 'path' or 'pattern'")
        if self.given("format", "size") and (others := self.given("dtype", "shape")):
            raise self.error("give format and size for video, or dtype and shape for tensors", others[0])
        if self.fps and self.every > 1:
            raise self.error("give 'every' or 'fps', not both", "fps")
        if self.frames is None and (self.loop or self.pattern):
            raise self.error("would never end; add 'frames'", "pattern" if self.pattern else "loop")
        if any(path.is_standard_stream for path in self.path) and (self.loop or len(self.path) > 1):
            raise self.error("standard input can be read only once, and on its own", "loop" if self.loop else "path")
        if self.palette == "index" and (self.pattern or self.format not in (None, "gray")):
            raise self.error("reads image files as gray, so it needs 'path' and no other 'format'", "palette")
        spec = self.declared
        if spec and (problem := too_large(spec)):
            raise self.error(problem, "size" if self.size else "shape")
        if self.pattern and (spec is None or (self.pattern == "bars" and not isinstance(spec, ImageSpec))):
            raise self.error("needs 'format' and 'size'", "pattern")
        for name in self.given("stride", "scanlines", "offset"):
            if self.pattern or (spec is None if name == "offset" else not isinstance(spec, ImageSpec)):
                raise self.error("describes a raw video file, which needs 'path', 'format' and 'size'", name)
        if isinstance(spec, ImageSpec):
            self.storage(spec)

    @property
    def declared(self) -> FrameSpec | None:
        """The frame that the keys describe in full, as a raw file needs."""
        if self.format and self.size:
            return self.with_rate(self.with_transfer(image_spec(self.format, *self.size, self.matrix, self.range)))
        return self.with_rate(TensorSpec(self.dtype, self.shape)) if self.dtype and self.shape else None

    @property
    def default_rate(self) -> tuple[int, int]:
        return self.rate.as_integer_ratio() if self.rate else Playback().rate

    @property
    def is_sampled(self) -> bool:
        return self.every > 1 or self.fps is not None

    def with_rate(self, spec: FrameSpec) -> FrameSpec:
        """Returns the spec of frames from a file that states no rate."""
        return replace(spec, playback=spec.playback._replace(rate=self.default_rate)) if self.rate else spec

    def with_transfer(self, spec: ImageSpec) -> ImageSpec:
        """Returns the spec with the tags that the key `transfer` implies."""
        if self.transfer is None:
            return spec
        tagged = image_spec(spec.format.name, spec.width, spec.height, self.matrix or "bt2020", spec.range)
        name = self.transfer.upper()
        number = next(number for number, each in HDR_TRANSFERS.items() if each == name)
        tags = (BT2020_PRIMARIES, number, MATRIX_TAGS[self.matrix or "bt2020"], RANGE_TAGS[tagged.range])
        return replace(tagged, playback=spec.playback._replace(transfer=name, colour_tags=tags))

    def photo_format(self, exactly_as: str | None = None) -> PhotoFormat:
        """Returns how to decode image files. With `exactly_as`, the default is that format where it loses nothing."""
        if self.palette == "index":
            return PhotoFormat("gray", as_indices=True)
        if self.format is None:
            return PhotoFormat(exactly_as or "rgb24", is_given=False, may_lose=exactly_as is None)
        fmt = FORMATS[self.format]
        if fmt.order and fmt.depth % 8:  # Files do not say whether such samples were scaled to 16 bits.
            advice = f"write bayer_{fmt.order}16le, and 'white: {fmt.peak}' on demosaic if the levels were not scaled"
            raise self.error(f"a mosaic in an image file has 8 or 16 bits; {advice}", "format")
        if self.format not in PHOTO_FORMATS and not fmt.order:
            raise self.error(f"for image files, {choose_from('', PHOTO_FORMATS)}; convert makes the others", "format")
        return PhotoFormat(self.format)

    def tagged(self, spec: FrameSpec) -> FrameSpec:
        """Returns a file's own spec with the keys' matrix and range. Raises ValueError if the keys contradict it."""
        found: dict[str, object] = {"dtype": spec.dtype, "shape": spec.shape}
        if isinstance(spec, ImageSpec):
            found |= {"format": spec.format.name, "size": (spec.width, spec.height)}
        for name in ("format", "size", "dtype", "shape"):
            if getattr(self, name) not in (None, found.get(name)):
                raise ValueError(f"holds {spec}, which is not what '{name}' says; the file needs no such key")
        if raw_only := self.given("stride", "scanlines", "offset"):
            raise ValueError(f"is not a raw file, so '{raw_only[0]}' does not apply to it")
        if not isinstance(spec, ImageSpec):
            return spec
        colour = self.matrix or spec.matrix, self.range or spec.range
        image = image_spec(spec.format.name, spec.width, spec.height, *colour)
        return self.with_transfer(replace(image, playback=spec.playback))

    def storage(self, spec: ImageSpec) -> list[tuple[int, int]]:
        """Returns the number of rows and the stride in bytes of each plane in a raw file."""
        planes = spec.format.planes
        if len(self.stride) not in (0, 1, len(planes)):
            raise self.error(f"{spec.format.name} has {len(planes)} planes, not {len(self.stride)}", "stride")
        if self.scanlines and self.scanlines < spec.height:
            raise self.error(f"is less than the frame's height, {spec.height}", "scanlines")
        stored = []
        for index, (plane, extent) in enumerate(zip(planes, spec.extents, strict=True)):
            stride = needed = extent.row_length * spec.format.itemsize
            if len(self.stride) == len(planes):
                stride = self.stride[index]
            elif self.stride:
                stride = plane.grid.size(self.stride[0] * len(plane.cell), 1)[0]
            if stride < needed:
                raise self.error(
                    f"counts bytes, and a row of plane {index} of {spec} has {needed}, not {stride}", "stride"
                )
            stored.append((plane.grid.size(1, self.scanlines or spec.height)[1], stride))
        if problem := too_large(TensorSpec("uint8", (sum(rows * stride for rows, stride in stored),))):
            raise self.error(problem, "stride")
        return stored
