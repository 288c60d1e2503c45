"""Reads a video file as frames, through PyAV."""

from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any

import av

from runner.frames.colour import HDR_TRANSFERS
from runner.frames.formats import FORMATS
from runner.frames.sources.keys import InputKeys
from runner.frames.sources.reader import BadFile, MissingDecoder, Reader
from runner.frames.sources.videos.decoding import PYAV_VERSION, VideoDecoder, has_separate_alpha, open_container
from runner.frames.sources.videos.pixels import Orientation, copy_pixels, default_format, interlacing_of, reformatted
from runner.frames.spec import Array, ImageSpec, Playback, image_spec, too_large

_LEAST_PYAV = (18, 1, 1)  # Earlier ones leave the right edge of some frames unwritten when they convert to RGBA.
# By the values of FFmpeg's AVColorSpace and AVColorRange.
_MATRICES = {1: "bt709", 9: "bt2020", 10: "bt2020"}
_RANGES = {1: "limited", 2: "full"}


class VideoReader(Reader):
    spec: ImageSpec

    def __init__(self, path: str, keys: InputKeys) -> None:
        if PYAV_VERSION < _LEAST_PYAV:
            raise MissingDecoder(f"needs PyAV 18.1.1 or later, not {av.__version__}; run: pip install -U av")
        self._keys = keys
        self._frame: Any = None
        self._rotation: int | None = None
        self._interlacing = ""  # The first frame's, which FFmpeg also takes for the whole stream.
        try:
            self._container = open_container(path)
        except av.FFmpegError as error:
            raise BadFile(f"cannot be opened as video: {error.strerror}") from None
        if not self._container.streams.video:
            raise BadFile("has no video stream")
        self._stream: Any = self._container.streams.best("video")
        if self._stream.codec_context is None:
            raise BadFile("is in a codec that PyAV cannot decode")
        self._rate = _fraction(self._stream.guessed_rate)
        self._rate_checker = _RateChecker(self._rate, self._stream.time_base)
        wants_alpha = keys.format is not None and len(FORMATS[keys.format].components) == 4
        self._drops_alpha = keys.format is None and has_separate_alpha(self._stream)
        self._frames = iter(VideoDecoder(path, self._container, self._stream, wants_alpha))
        if not self.has_next():
            raise BadFile("has no frames")

    def has_next(self) -> bool:
        if self._frame is None and (frame := next(self._frames, None)) is not None:
            self._accept(frame)
        return self._frame is not None

    def read(self, rows: Array) -> int:
        frame, self._frame = self._frame, None
        copy_pixels(frame, self._orientation, self.spec, rows[0])
        return 1

    def close(self) -> None:
        self._container.close()

    def _accept(self, frame: Any) -> None:
        # Reading side data keeps a frame alive until the next garbage collection, so it is read only on a change.
        if frame.rotation != self._rotation:
            self._rotation, self._orientation = frame.rotation, Orientation.of(frame)
        keys, stored, transposes = self._keys, frame.format.name, self._orientation.transposes
        name = keys.format or default_format(frame.format, self._orientation)
        if transposes and FORMATS[name].chroma.x != FORMATS[name].chroma.y:
            raise BadFile(f"is turned on its side, which {name} cannot hold; leave 'format' out")
        matrix = keys.matrix or _MATRICES.get(frame.colorspace, "bt601")
        colour_range = keys.range or _RANGES.get(frame.color_range, "full" if "yuvj" in stored else None)
        playback = self._playback(frame)
        if name != stored.replace("yuvj", "yuv"):
            frame = reformatted(frame, name, matrix, colour_range)
            colour_range = colour_range if FORMATS[name].model == "yuv" else None
        size = (frame.height, frame.width) if transposes else (frame.width, frame.height)
        self.spec = replace(image_spec(name, *size, matrix, colour_range), playback=playback)
        if problem := too_large(self.spec):
            raise BadFile(f"is too large: {problem}")
        self._frame = frame

    def _playback(self, frame: Any) -> Playback:
        usual = Playback()
        self._interlacing = self._interlacing or interlacing_of(frame)
        aspect = _fraction(self._stream.sample_aspect_ratio)
        if aspect and self._orientation.transposes:
            aspect = 1 / aspect
        return Playback(
            rate=self._rate.as_integer_ratio() if self._rate else usual.rate,
            aspect=aspect.as_integer_ratio() if aspect else usual.aspect,
            interlacing=self._interlacing,
            siting="mpeg2",
            transfer=HDR_TRANSFERS.get(frame.color_trc, ""),
            has_variable_rate=self._rate_checker.has_deviated(frame.pts),
            lossless_format="rgba" if self._drops_alpha else "",
        )


class _RateChecker:
    """Compares frames' timestamps with the times that a constant rate would give them."""

    def __init__(self, rate: Fraction | None, time_base: Any) -> None:
        self._frames_per_tick = float(rate or 0) * float(time_base or 0)
        self._due: float | None = None  # The next frame's time, counted in frames.
        self._has_deviated = False

    def has_deviated(self, timestamp: int | None) -> bool:
        """Takes the next frame's timestamp, and returns whether any so far was off by more than half a frame."""
        if timestamp is not None and self._frames_per_tick:
            time = timestamp * self._frames_per_tick
            if self._due is None or time < self._due - 2:  # Time starts again where recordings are joined.
                self._due = time
            self._has_deviated |= abs(time - self._due) > 0.5
        if self._due is not None:
            self._due += 1
        return self._has_deviated


def stated_frames(path: str) -> int:
    """Returns the number of frames that the header states, which may be wrong, or 0 if it states none."""
    with suppress(av.FFmpegError), open_container(path) as container:
        if stream := container.streams.best("video"):
            rate = _fraction(stream.guessed_rate) or 0
            return stream.frames or round((container.duration or 0) / av.time_base * rate)
    return 0


def _fraction(ratio: Any) -> Fraction | None:
    """Converts a ratio from PyAV, which is a Fraction or, from version 19, a class of its own.

    Returns None for an unknown ratio, which PyAV gives as None or with a 0.
    """
    if ratio is None or ratio.numerator <= 0 or ratio.denominator <= 0:
        return None
    return Fraction(ratio.numerator, ratio.denominator)
