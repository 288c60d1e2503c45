"""Writes a video's container, from its spool of segments and the sound of its input files."""

import heapq
import math
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, BinaryIO

import av

from runner.frames.sinks.options import WriteOptions
from runner.frames.sinks.videos import matroska
from runner.frames.sinks.videos.codecs import CODECS, CONTAINERS
from runner.frames.sinks.videos.encoding import configure, open_codec
from runner.frames.sinks.videos.segments import segments_in
from runner.frames.sinks.videos.sound import add_sound
from runner.frames.sinks.videos.timeline import Timeline
from runner.frames.sinks.writer import Unwritable
from runner.frames.spec import ImageSpec

_MOST_TICKS = 1_000_000  # In a second. Times that would need finer ticks are rounded.
# Without these, a file has random identifiers, frames that are delayed by the sound that primes a decoder, and
# checksums that `set_display_aspect` would make wrong.
_MATROSKA_OPTIONS = {"fflags": "+bitexact", "avoid_negative_ts": "disabled", "write_crc32": "0"}


class Muxer:
    """Reads the segments' headers once to plan, and again with their packets to write."""

    def __init__(self, spool: BinaryIO, spec: ImageSpec, options: WriteOptions) -> None:
        self._spool, self._spec, self._options = spool, spec, options
        self._ticks, self._delay, self._codec_headers = 1, 0, set[str]()
        timeline = Timeline(options.input_start)
        for segment in segments_in(spool):
            for time, duration in map(timeline.place, segment.frames):
                self._ticks = min(math.lcm(self._ticks, time.denominator, duration.denominator), _MOST_TICKS)
            self._delay = max(self._delay, *(at - packet.frame for at, packet in enumerate(segment.packets)))
            self._codec_headers.add(segment.codec_header)
            options.on_progress()
        self._clips = timeline.clips
        if not options.is_input_limited:
            self._clips[-1].end = None

    def write(self, path: str) -> str:
        """Returns a note if sound had to be encoded again."""
        for may_copy in (True, False):
            try:
                return self._write(path, may_copy)
            except av.FFmpegError as error:
                if isinstance(error, MemoryError):
                    raise
                if isinstance(error, OSError):  # It may be about an input file, whose sound is needed.
                    name = None if path in str(error.filename) else str(error.filename).removeprefix("file:")
                    raise OSError(error.errno, error.strerror, name) from None
                problem = error.strerror
        raise Unwritable(f"cannot be completed: {problem}")

    def _write(self, path: str, may_copy_sound: bool) -> str:
        options = self._options
        assert options.codec is not None
        muxer, aspect = CONTAINERS[options.extension].muxer, self._spec.playback.aspect
        is_matroska = muxer in ("matroska", "webm")
        with av.open(f"file:{path}", "w", muxer, container_options=_MATROSKA_OPTIONS if is_matroska else {}) as output:
            stream: Any = output.add_stream(CODECS[options.codec].encoder)
            configure(stream.codec_context, self._spec, options)
            if options.codec == "hevc" and not is_matroska:
                stream.codec_context.codec_tag = "hvc1"  # Apple's players take no other.
            open_codec(stream.codec_context)
            if self._codec_headers != {(stream.codec_context.extradata or b"").hex()}:
                raise Unwritable("has parts from different versions of its encoder; run it again with --restart")
            if needs_aspect := is_matroska and aspect[0] > 0:
                stream.metadata["title"] = matroska.PLACEHOLDER
            stream.time_base = Fraction(1, self._ticks)
            tracks, note = (
                add_sound(output, self._clips, options.extension, may_copy_sound) if options.keeps_sound else ([], "")
            )
            for packet in heapq.merge(
                self._packets(stream), *tracks, key=lambda each: each.dts * float(each.time_base)
            ):
                output.mux(packet)
                options.on_progress()
        if needs_aspect:
            matroska.set_display_aspect(path, Fraction(*aspect) * self._spec.width / self._spec.height)
        return note

    def _packets(self, stream: Any) -> Iterator[Any]:
        timeline, decoding_times = Timeline(self._options.input_start), deque[int]()
        for at, segment in enumerate(segments_in(self._spool)):
            placed = [[round(each * self._ticks) for each in timeline.place(frame)] for frame in segment.frames]
            if not at:
                decoding_times.extend(placed[0][0] - early * placed[0][1] for early in range(self._delay, 0, -1))
            decoding_times.extend(time for time, _ in placed)
            for facts, content in zip(segment.packets, segment.read_packets(self._spool), strict=True):
                packet = av.Packet(content)
                packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, self._ticks), facts.is_key
                packet.pts, packet.duration = placed[facts.frame]
                packet.dts = decoding_times.popleft()
                yield packet
