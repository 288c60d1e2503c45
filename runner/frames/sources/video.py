"""Decodes video files through PyAV."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import av
import numpy as np

from runner.frames.formats import FORMATS
from runner.frames.samples import pack, planes_of, unpack
from runner.frames.sources.clip import BadClip, Clip
from runner.frames.sources.keys import InputKeys
from runner.frames.spec import Array, ImageSpec, Playback, image_spec, too_large

# FFmpeg's numbers for them.
_MATRICES = {1: "bt709", 9: "bt2020", 10: "bt2020"}
_RANGES = {1: "limited", 2: "full"}
# How far short of its stated duration a whole file may end.
_SLACK_SECONDS = 0.25


class VideoClip(Clip):
    spec: ImageSpec

    def __init__(self, path: str, keys: InputKeys) -> None:
        self._keys = keys
        self._frame: Any = None
        try:
            self._container = _opened(path)
        except av.FFmpegError as error:
            raise BadClip(f"cannot be opened as video: {error.strerror}") from None
        if not self._container.streams.video:
            raise BadClip("has no video stream")
        self._stream: Any = self._container.streams.best("video")
        self._frames = self._decoded()
        if not self.has_next():
            raise BadClip("has no frames")

    def has_next(self) -> bool:
        if self._frame is None and (frame := next(self._frames, None)) is not None:
            self._accept(frame)
        return self._frame is not None

    def read(self, rows: Array) -> int:
        frame, self._frame = self._frame, None
        stored = self.spec.resized(frame.width, frame.height)
        row = np.empty(stored.nbytes, np.uint8) if self._turns else rows[0]
        for target, plane in zip(planes_of(stored, row), frame.planes, strict=True):
            lines = np.frombuffer(plane, np.uint8).reshape(len(target), -1)
            target.view(np.uint8)[:] = lines[:, : target[0].nbytes]
        if self._turns:
            turned = [np.rot90(samples, self._turns) for samples in unpack(stored, row)]
            rows[0] = pack(self.spec, turned).reshape(-1).view(np.uint8)
        return 1

    def close(self) -> None:
        self._container.close()

    def _decoded(self) -> Iterator[Any]:
        if self._stream.codec_context is None:
            raise BadClip("is in a codec that PyAV cannot decode")
        self._stream.thread_type = "AUTO"
        # A decoder would otherwise paper over damage, and the frames would look like a result.
        self._stream.codec_context.options = {"err_detect": "crccheck+explode"}
        reached = 0.0
        try:
            for packet in self._container.demux():
                if packet.pts is not None:
                    reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream.index != self._stream.index:
                    continue
                frames = packet.decode()
                if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
                    raise BadClip(f"is damaged at about {reached:.1f} s")
                yield from frames
        except av.FFmpegError as error:
            raise BadClip(f"cannot be decoded at about {reached:.1f} s: {error.strerror}") from None
        stated = (self._container.duration or 0) / av.time_base
        if self._container.format.name.startswith(("matroska", "mov")) and reached < stated - _SLACK_SECONDS:
            raise BadClip(f"is cut short: it ends at {reached:.1f} s of {stated:.1f} s")

    def _accept(self, frame: Any) -> None:
        self._turns = round(frame.rotation / 90) % 4
        own = frame.format.name.replace("yuvj", "yuv")
        name = self._keys.format or (own if own in FORMATS else _nearest_format(frame.format))
        if self._turns % 2 and FORMATS[name].chroma.x != FORMATS[name].chroma.y and not self._keys.format:
            name = "yuv444p10le" if FORMATS[name].depth > 8 else "yuv444p"
        matrix = self._keys.matrix or _MATRICES.get(frame.colorspace, "bt601")
        colour_range = self._keys.range or _RANGES.get(
            frame.color_range, "full" if "yuvj" in frame.format.name else None
        )
        if name != own:
            frame, colour_range = _reformatted(frame, name, matrix, colour_range)
        rate, aspect = self._stream.guessed_rate, self._stream.sample_aspect_ratio
        playback = Playback(siting="mpeg2")
        playback = playback._replace(rate=rate.as_integer_ratio()) if rate else playback
        playback = playback._replace(aspect=aspect.as_integer_ratio()) if aspect else playback
        size = (frame.height, frame.width) if self._turns % 2 else (frame.width, frame.height)
        self.spec = replace(image_spec(name, *size, matrix, colour_range), playback=playback)
        if problem := too_large(self.spec):
            raise BadClip(f"is too large: {problem}")
        self._frame = frame


def stated_frames(path: str) -> int:
    """As its header has it, which may be wrong. 0 if it does not say."""
    with suppress(av.FFmpegError), _opened(path) as container:
        if stream := container.streams.best("video"):
            return stream.frames or round((container.duration or 0) / av.time_base * (stream.guessed_rate or 0))
    return 0


def _opened(path: str) -> Any:
    """Some containers refer to other files or to URLs; only local files are followed."""
    return av.open(f"file:{path}", options={"protocol_whitelist": "file"})


def _nearest_format(fmt: Any) -> str:
    """The format that loses the least of one that the table lacks."""
    is_deep = fmt.components[0].bits > 8
    if fmt.has_palette or any(component.is_alpha for component in fmt.components):
        return "rgba"
    if fmt.is_rgb:
        return "rgb48le" if is_deep else "rgb24"
    if len(fmt.components) == 1:
        return "gray16le" if is_deep else "gray"
    return "yuv444p10le" if is_deep else "yuv444p"


def _reformatted(frame: Any, name: str, matrix: str, colour_range: str | None) -> tuple[Any, str | None]:
    source_range = "JPEG" if colour_range == "full" else "MPEG"
    stays_yuv = FORMATS[name].model == "yuv"
    space = {"bt601": "ITU601", "bt709": "ITU709", "bt2020": "BT2020"}[matrix]
    try:
        converted = frame.reformat(
            format=name,
            src_colorspace=space,
            dst_colorspace=space,
            src_color_range=source_range,
            dst_color_range=source_range if stays_yuv else "JPEG",
        )
    except (ValueError, KeyError, av.FFmpegError):
        raise BadClip(f"cannot be decoded to {name}; leave 'format' out, and use the convert stage") from None
    return converted, colour_range if stays_yuv else None
