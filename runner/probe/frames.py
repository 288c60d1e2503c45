"""The facts about a clip, a photo or a file of tensors, as a job's input would read it."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing
from fractions import Fraction
from typing import Any

from runner.frames import signatures
from runner.frames.colour import UNSPECIFIED_TAG
from runner.frames.sources.keys import InputKeys
from runner.frames.sources.opening import open_reader
from runner.frames.sources.reader import BadFile
from runner.frames.spec import FrameSpec, ImageSpec, NamedSpec, Playback

# FFmpeg's names for the numbers of ITU-T H.273.
_TAGS = {
    "primaries": {1: "bt709", 4: "bt470m", 5: "bt470bg", 6: "smpte170m", 9: "bt2020", 11: "smpte431", 12: "smpte432"},
    "transfer": {
        **{1: "bt709", 4: "bt470m", 5: "bt470bg", 6: "smpte170m", 8: "linear", 13: "iec61966-2-1"},
        **{14: "bt2020-10", 15: "bt2020-12", 16: "smpte2084", 18: "arib-std-b67"},
    },
    "matrix": {0: "gbr", 1: "bt709", 5: "bt470bg", 6: "smpte170m", 7: "smpte240m", 9: "bt2020nc", 10: "bt2020c"},
}
_RANGES = {1: "tv", 2: "pc"}
_FIELD_ORDERS = {"t": "top field first", "b": "bottom field first"}


def facts_of_frames(path: str, kind: str, keys: InputKeys, counts: bool) -> Iterator[tuple[str, Any]]:
    """`kind` is the container's. With `counts`, it reads a file to its end if only that gives the number of frames."""
    # Asking for gray where nothing is lost by it leaves each photo in its own format.
    with closing(open_reader(path, keys, photos_as="gray")) as reader:
        spec, is_clip = reader.spec, kind in ("video", "y4m")
        yield "kind", "clip" if is_clip else "photo" if kind == "image" else "tensors"
        if kind == "image":
            yield from _of_photo(path, spec)
        elif kind != "video":
            yield "container", kind
        yield from _of_spec(spec, keys.photo_format().name if kind == "image" else None)
        yield from _of_playback(spec.playback, is_clip)
        count = reader.skip(sys.maxsize) if counts and reader.count is None else reader.count
        yield "frames", (reader.stated_count or None) if count is None else count
        yield "frames_are_counted", count is not None
        if kind == "y4m" and count:
            yield "seconds", round(float(count / Fraction(*spec.playback.rate)), 3)
        if kind == "video":
            yield from _of_video(path)
        if reader.defect:
            raise BadFile(reader.defect)


def _of_spec(spec: FrameSpec, read_as: str | None) -> Iterator[tuple[str, Any]]:
    if isinstance(spec, ImageSpec):
        yield from (("width", spec.width), ("height", spec.height), ("format", read_as or spec.format.name))
        if spec.format.model == "yuv":
            yield "matrix", spec.matrix
        if spec.format.model != "rgb" and not read_as:
            yield "range", spec.range
    elif isinstance(spec, NamedSpec):
        yield "tensors", [{"name": name, "dtype": part.dtype, "shape": part.shape} for name, part, _ in spec.parts]
    else:
        yield from (("dtype", spec.dtype), ("shape", spec.shape))


def _of_playback(playback: Playback, is_clip: bool) -> Iterator[tuple[str, Any]]:
    if playback.colour_tags:
        *numbers, colour_range = playback.colour_tags
        tags = {
            name: names.get(number, str(number))
            for (name, names), number in zip(_TAGS.items(), numbers, strict=True)
            if number != UNSPECIFIED_TAG
        }
        yield "tags", tags | ({"range": _RANGES[colour_range]} if colour_range in _RANGES else {})
    if playback.transfer:
        yield "hdr", playback.transfer
    if playback.aspect[0] != playback.aspect[1]:
        yield "pixel_aspect", "{}:{}".format(*playback.aspect)
    if playback.interlacing in _FIELD_ORDERS:
        yield "interlaced", _FIELD_ORDERS[playback.interlacing]
    if is_clip:
        yield "rate", str(Fraction(*playback.rate))


def _of_photo(path: str, native: FrameSpec) -> Iterator[tuple[str, Any]]:
    with open(path, "rb") as file:
        yield "codec", (signatures.image_codec(file.read(signatures.SIGNATURE_BYTES)) or "").lower()
    if isinstance(native, ImageSpec):
        yield "stored_format", native.format.name


def _of_video(path: str) -> Iterator[tuple[str, Any]]:
    import av

    from runner.frames.sources.videos.decoding import open_container, sound_tracks
    from runner.frames.sources.videos.structure import has_lost_frames

    with open_container(path) as container:
        # One demuxer reads several containers, such as "mov,mp4,m4a".
        names, extension = container.format.name.split(","), os.path.splitext(path)[1][1:].lower()
        yield "container", extension if extension in names else names[0]
        codec = container.streams.best("video").codec_context
        yield from (("codec", codec.codec.canonical_name), ("stored_format", codec.pix_fmt))
        tracks = (track.codec_context for track in sound_tracks(container))
        yield (
            "sound",
            [
                {"codec": each.codec.canonical_name, "rate": each.sample_rate, "channels": each.channels}
                for each in tracks
            ],
        )
        if container.duration:
            yield "seconds", round(container.duration / av.time_base, 3)
        if has_lost_frames(path, container.format.name):
            raise BadFile("is cut short or has lost frames")
