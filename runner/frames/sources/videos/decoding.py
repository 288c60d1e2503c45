"""Decodes a video file's packets, and distinguishes damage and lost frames from trimmed or concatenated recordings."""

import itertools
import math
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import av

from runner.frames.sources.reader import BadFile
from runner.frames.sources.videos.structure import has_lost_frames

PYAV_VERSION = tuple(map(int, re.findall(r"\d+", av.__version__)[:3]))
# The containers whose headers state a duration. For any other, FFmpeg estimates it from what is left of the file.
_STATE_DURATIONS = ("matroska", "mov", "flv", "mxf", "ivf")
_SLACK_SECONDS = 0.25  # How far short of its stated duration a whole file may end.
# FFmpeg's own decoders for these leave out the alpha that WebM stores beside each frame.
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
_PARSER_DELAY = 2  # Where transport streams are concatenated, the corrupt flag is set this many packets early.
_LEAST_JUMP_SECONDS = 1
_LEAST_SEEK_SECONDS = 5
INDEXED_DEMUXERS = ("mov", "matroska")  # These store each frame's own timestamp, and one frame in each packet.


def open_container(path: str) -> Any:
    """Opens a video file. Some containers refer to other files or to URLs; only local files are followed."""
    # Before version 19, PyAV raises on a title that is not UTF-8. From then on it does not take this argument.
    lenient: dict[str, Any] = {"metadata_errors": "replace"} if PYAV_VERSION < (19,) else {}
    return av.open(f"file:{path}", options={"protocol_whitelist": "file"}, **lenient)


def packets_of(container: Any, stream: Any) -> Iterator[Any]:
    """Returns the packets of one stream, and lets the demuxer pass over the bytes of the others."""
    for other in container.streams:
        if other.index != stream.index:
            other.discard = av.stream.Discard.all
    return (packet for packet in container.demux(stream) if packet.size)


def seek_to_before(container: Any, stream: Any, timestamp: int) -> None:
    """Moves to some packet at least a second before that time, where the container allows. It only saves reading."""
    if container.format.name.startswith(INDEXED_DEMUXERS):
        with suppress(av.FFmpegError):
            container.seek(timestamp - round(1 / float(stream.time_base)), stream=stream)


def sound_tracks(container: Any) -> list[Any]:
    """Returns the streams of sound that can be decoded. TS may announce a track that it does not have."""
    return [each for each in container.streams.audio if each.codec_context and each.codec_context.sample_rate]


def has_separate_alpha(stream: Any) -> bool:
    tags = {name.lower(): value for name, value in stream.metadata.items()}
    return tags.get("alpha_mode") == "1" and stream.codec_context.name in _ALPHA_DECODERS


class VideoDecoder:
    """Iterates once over the frames of a video stream. Raises BadFile if the file turns out to be damaged."""

    def __init__(self, path: str, wants_alpha: bool, threads: int, on_progress: Callable[[], None]) -> None:
        try:
            self.container = open_container(path)
        except av.FFmpegError as error:
            raise BadFile(f"cannot be opened as video: {error.strerror}") from None
        if not self.container.streams.video:
            raise BadFile("has no video stream")
        self.stream = stream = self.container.streams.best("video")
        if stream.codec_context is None:
            raise BadFile("is in a codec that PyAV cannot decode")
        self._path, self._on_progress, self._codec = path, on_progress, stream.codec_context
        if wants_alpha and has_separate_alpha(stream):
            self._codec = av.CodecContext.create(_ALPHA_DECODERS[self._codec.name], "r")
        self._codec.thread_type, self._codec.thread_count = "AUTO", threads
        # A decoder would otherwise hide damage. H.264's marks the frames that it has patched, and with `explode` it
        # also stops at the harmless references to earlier frames that a cut leaves.
        self._codec.options = {"err_detect": "crccheck" if self._codec.name == "h264" else "crccheck+explode"}
        self._reached = 0.0  # The end of the latest packet of any stream, in seconds.
        self._latest_sent = -math.inf  # The highest timestamp that the codec has been sent.
        self._skips_to: int | None = None

    def skip_to(self, timestamp: int) -> bool:
        """Passes over the packets before a key frame, unless the codec has had that. Returns whether it will.

        Some frames from before it may still come out.
        """
        self._skips_to = timestamp if timestamp > self._latest_sent else None
        if (timestamp - self._latest_sent) * float(self.stream.time_base) > _LEAST_SEEK_SECONDS:
            seek_to_before(self.container, self.stream, timestamp)
        return self._skips_to is not None

    def close(self) -> None:
        self.container.close()

    def __iter__(self) -> Iterator[Any]:
        try:
            yield from self._frames()
        except av.FFmpegError as error:
            self._require_whole(has_ended=False)
            raise BadFile(f"cannot be decoded at about {self._reached:.1f} s: {error.strerror}") from None
        self._require_whole(has_ended=True)

    def _frames(self) -> Iterator[Any]:
        is_leading = None  # Whether a recording that begins between key frames has yet to give a frame.
        for packet, is_damaged in self._packets():
            self._on_progress()
            if self._skips_to is not None:
                if packet.pts != self._skips_to:
                    continue
                self._skips_to = None
                self._codec.flush_buffers()
            self._latest_sent = self._latest_sent if packet.pts is None else max(self._latest_sent, packet.pts)
            is_leading = not packet.is_keyframe if is_leading is None else is_leading
            try:
                frames = [] if is_damaged else self._codec.decode(packet)
            except av.InvalidDataError:
                if is_leading:
                    continue
                raise
            if is_damaged or any(frame.is_corrupt for frame in frames):
                self._require_whole(has_ended=False)
                raise BadFile(f"is damaged at about {self._reached:.1f} s")
            is_leading &= not frames
            yield from frames

    def _packets(self) -> Iterator[tuple[Any, bool]]:
        """Yields each packet of the stream, with whether it is damaged."""
        packets = self._demuxed()
        if self.container.format.name != "mpegts":
            yield from ((packet, packet.is_corrupt) for packet in packets)
            return
        window = deque(itertools.islice(packets, _PARSER_DELAY + 1))
        while window:
            yield window[0], window[0].is_corrupt and not _has_join(list(window))
            window.popleft()
            window.extend(itertools.islice(packets, 1))

    def _demuxed(self) -> Iterator[Any]:
        for packet in self.container.demux():
            time = packet.dts if packet.pts is None else packet.pts
            if time is not None and packet.stream.type != "data":  # A timecode is one packet as long as the clip.
                self._reached = max(self._reached, (time + (packet.duration or 0)) * float(packet.time_base))
            if packet.stream.index == self.stream.index:
                yield packet

    def _require_whole(self, has_ended: bool) -> None:
        demuxer, stated = self.container.format.name, (self.container.duration or 0) / av.time_base
        is_short = has_lost_frames(self._path, demuxer)
        if is_short is None and has_ended and demuxer.startswith(_STATE_DURATIONS):
            is_short = self._reached < stated - _SLACK_SECONDS
        if is_short:
            of_whole = f" of {stated:.1f} s" if stated > self._reached + 0.05 else ""
            raise BadFile(f"is cut short or has lost frames: it ends at {self._reached:.1f} s{of_whole}")


def _has_join(packets: list[Any]) -> bool:
    """Returns whether the first packet is flagged as corrupt only because another recording begins among these.

    The continuity counter jumps there, as it does where packets are lost. A new recording also begins with a key frame.
    """
    if len(packets) > _PARSER_DELAY and packets[_PARSER_DELAY].is_keyframe:
        return True
    return any(
        not 0 < (after.dts - before.dts) * float(after.time_base) < _LEAST_JUMP_SECONDS
        for before, after in itertools.pairwise(packets)
        if after.is_keyframe and before.dts is not None and after.dts is not None
    )
