"""Reads a video file as frames, through PyAV."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

import av

from runner.frames.colour import HDR_TRANSFERS, MATRIX_TAGS, RANGE_TAGS, TAGGED_MATRICES
from runner.frames.formats import FORMATS
from runner.frames.frames import Timing
from runner.frames.sources.keys import InputKeys
from runner.frames.sources.reader import BadFile, Fill, MissingDecoder, TimedReader, require_within_limits
from runner.frames.sources.videos.clock import Clock, RateChecker, fraction_of, start_of
from runner.frames.sources.videos.decoding import PYAV_VERSION, VideoDecoder, has_separate_alpha, sound_tracks
from runner.frames.sources.videos.pixels import Orientation, copy_pixels, default_format, interlacing_of, reformatted
from runner.frames.sources.videos.seeking import SeekingDecoder
from runner.frames.spec import Array, ImageSpec, Playback, image_spec

_LEAST_PYAV = (18, 1, 1)  # Earlier ones leave the right edge of some frames unwritten when they convert to RGBA.
_RANGES = {tag: name for name, tag in RANGE_TAGS.items()}
_NO_TIMESTAMPS = 0x80  # FFmpeg's AVFMT_NOTIMESTAMPS.
_MILLISECOND = Fraction(1, 1000)


class VideoReader(TimedReader):
    spec: ImageSpec
    timing: Timing

    def __init__(
        self, path: str, keys: InputKeys, threads: int = 0, on_progress: Callable[[], None] = lambda: None
    ) -> None:
        """With `threads` at 0, the decoder takes as many as there are cores."""
        if PYAV_VERSION < _LEAST_PYAV:
            raise MissingDecoder(f"needs PyAV 18.1.1 or later, not {av.__version__}; run: pip install -U av")
        self._keys = keys
        self._frame: Any = None
        self._rotation: int | None = None
        self._kind: object = None
        self._reformat: Callable[[Any], Any] | None = None
        self._interlacing = ""  # The first frame's, which FFmpeg also takes for the whole stream.
        wants_alpha = keys.format is not None and len(FORMATS[keys.format].components) == 4
        self._frames = SeekingDecoder(path, partial(VideoDecoder, path, wants_alpha, threads, on_progress))
        container, stream = self._frames.decoder.container, self._frames.decoder.stream
        self._drops_alpha = keys.format is None and has_separate_alpha(stream)
        self._aspect = fraction_of(stream.sample_aspect_ratio)
        self._has_sound = bool(sound_tracks(container))
        self._set_up_timing(container, stream)
        self.stated_count = stream.frames or round((container.duration or 0) / av.time_base / self._period)
        if not self.has_next():
            raise BadFile("has no frames")

    def has_next(self) -> bool:
        if self._frame is None and (frame := self._frames.take()) is not None:
            self._accept(frame)
        return self._frame is not None

    def next_time(self) -> Fraction | None:
        if self._frame is None and (timestamp := self._frames.next_timestamp()) is not None:
            return self._clock.time_of(timestamp)
        return self.timing.time if self.has_next() else None

    def read(self, rows: Array) -> int:
        self.detach()(rows[0])
        return 1

    def detach(self) -> Fill:
        frame, self._frame = self._frame, None
        return partial(copy_pixels, frame, self._orientation, self.spec)

    def skip(self, frames: int) -> int:
        for skipped in range(frames):
            if self._frame is None and (timestamp := self._frames.next_timestamp()) is not None:
                self._frames.skip()
                self._rate_checker.add_skipped(timestamp)
            elif not self.has_next():
                return skipped
            self._frame = None
        return frames

    def close(self) -> None:
        self._frames.close()

    def _set_up_timing(self, container: Any, stream: Any) -> None:
        self._has_timestamps = not container.format.flags & _NO_TIMESTAMPS
        rate = (None if self._has_timestamps else self._keys.rate) or fraction_of(stream.guessed_rate)
        self._rate = rate.as_integer_ratio() if rate else self._keys.default_rate
        self._period, self._tick = 1 / Fraction(*self._rate), fraction_of(stream.time_base) or _MILLISECOND
        if self._period % self._tick:
            self.rounding = min(self._tick, _MILLISECOND) / 2
        # AVI stores only the order of decoding. Its timestamps therefore come out of the decoder some frames late.
        self._is_by_decoding = container.format.name == "avi"
        self._clock = Clock(stream, None if self._is_by_decoding else start_of(container))
        self._rate_checker = RateChecker(self._period, self._tick)

    def _accept(self, frame: Any) -> None:
        timestamp = None if not self._has_timestamps else frame.dts if self._is_by_decoding else frame.pts
        time = self._clock.advance(timestamp, self._period)
        self._rate_checker.add(timestamp, time)
        has_own_duration = self._rate_checker.has_deviated and frame.duration > 0
        self.timing = Timing(time, frame.duration * self._tick if has_own_duration else self._period)
        # Reading side data keeps a frame alive until the next garbage collection, so it is read only on a change.
        if frame.rotation != self._rotation:
            self._rotation, self._orientation = frame.rotation, Orientation.of(frame)
        # Working out a spec takes longer than decoding a small frame, and few frames differ from the one before.
        tags = (
            frame.colorspace,
            frame.color_range,
            frame.color_primaries,
            frame.color_trc,
            self._rate_checker.has_deviated,
        )
        if (kind := (frame.format.name, frame.width, frame.height, self._rotation, tags)) != self._kind:
            self._take_spec(frame)
            self._kind = kind
        self._frame = self._reformat(frame) if self._reformat else frame

    def _take_spec(self, frame: Any) -> None:
        keys, stored, transposes = self._keys, frame.format.name, self._orientation.transposes
        name = keys.format or default_format(frame.format, self._orientation)
        if transposes and FORMATS[name].chroma.x != FORMATS[name].chroma.y:
            raise BadFile(f"is turned on its side, which {name} cannot hold; leave 'format' out")
        if FORMATS[name].order and (name != stored or any(self._orientation)):
            raise BadFile(f"does not hold upright frames of the mosaic {name}; leave 'format' out")
        matrix = keys.matrix or ("bt2020" if keys.transfer else TAGGED_MATRICES.get(frame.colorspace, "bt601"))
        colour_range = keys.range or _RANGES.get(frame.color_range, "full" if "yuvj" in stored else None)
        playback, self._reformat = self._playback(frame), None
        if name != stored.replace("yuvj", "yuv"):
            self._reformat = partial(reformatted, name=name, matrix=matrix, colour_range=colour_range)
            colour_range = colour_range if FORMATS[name].model == "yuv" else None
        size = (frame.height, frame.width) if transposes else (frame.width, frame.height)
        self.spec = keys.with_transfer(replace(image_spec(name, *size, matrix, colour_range), playback=playback))
        require_within_limits(self.spec)

    def _playback(self, frame: Any) -> Playback:
        self._interlacing = self._interlacing or interlacing_of(frame)
        aspect = 1 / self._aspect if self._aspect and self._orientation.transposes else self._aspect
        matrix = MATRIX_TAGS[self._keys.matrix] if self._keys.matrix else frame.colorspace
        return Playback(
            rate=self._rate,
            aspect=aspect.as_integer_ratio() if aspect else Playback().aspect,
            interlacing=self._interlacing,
            siting="mpeg2",
            transfer=HDR_TRANSFERS.get(frame.color_trc, ""),
            has_variable_rate=self._rate_checker.has_deviated,
            lossless_format="rgba" if self._drops_alpha else "",
            colour_tags=(frame.color_primaries, frame.color_trc, matrix, frame.color_range),
            has_sound=self._has_sound,
        )
