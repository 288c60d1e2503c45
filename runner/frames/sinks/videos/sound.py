"""Brings the sound of the input files into a video: as their own packets, or encoded again."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any

import av
import numpy as np

from runner.errors import shown
from runner.frames.sinks.videos.codecs import CONTAINERS
from runner.frames.sinks.videos.timeline import Clip
from runner.frames.sources.videos.clock import Clock, fraction_of, start_of
from runner.frames.sources.videos.decoding import open_container, packets_of, seek_to_before, sound_tracks
from runner.frames.spec import Array

_LAYOUTS = {1: "mono", 2: "stereo", 3: "3.0", 5: "5.0", 6: "5.1", 8: "7.1"}
_BITS_PER_CHANNEL = 96_000
_MOST_DRIFT_SECONDS, _LEAST_SEEK_SECONDS = 0.02, 2
_SHORTEST_PACKET = Fraction(1, 1000)  # Stands in where a container states no duration.


def add_sound(output: Any, clips: Sequence[Clip], extension: str, may_copy: bool) -> tuple[list[Iterator[Any]], str]:
    """Adds a stream for each sound track. Returns their packets, and a note if any is encoded again."""
    container, kinds = CONTAINERS[extension], [_kinds_in(clip.sound_file) for clip in clips]
    are_alike, tracks, note = len(set(kinds)) == 1, [], ""
    for number in range(max(map(len, kinds))):
        path = next(clip.sound_file for clip, kind in zip(clips, kinds, strict=True) if number < len(kind))
        with open_container(path) as source:
            track = sound_tracks(source)[number]
            codec = track.codec_context.codec.canonical_name
            if may_copy and are_alike and codec in container.sound_codecs:
                stream = output.add_stream_from_template(track)
                tracks.append(_copied(clips, number, stream, container.muxer in ("mp4", "mov")))
            else:
                stream = _encoding_stream(output, container.sound_encoder, track.codec_context)
                tracks.append(_encoded(clips, number, stream))
                reason = f"{extension} cannot hold its {codec}" if are_alike else "the input files differ in theirs"
                made = stream.codec_context.codec.canonical_name
                note = note or f"the sound of {shown(path)} is encoded again, as {made}, since {reason}"
            stream.disposition = track.disposition
            stream.metadata.update(
                {name: track.metadata[name] for name in ("language", "title") if name in track.metadata}
            )
    return tracks, note


def _kinds_in(path: str) -> tuple[tuple[Any, ...], ...]:
    """Returns for each track what must be alike for the packets of two files to go in one stream."""
    if not path:
        return ()
    with open_container(path) as source:
        codecs = (track.codec_context for track in sound_tracks(source))
        return tuple((each.name, each.sample_rate, each.channels, each.extradata) for each in codecs)


def _timed_packets(clip: Clip, number: int) -> Iterator[tuple[Any, Fraction, Fraction]]:
    """Yields the packets of one track, if the clip has it, each with its time in the video and its duration."""
    if not clip.sound_file:
        return
    with open_container(clip.sound_file) as source:
        for track in sound_tracks(source)[number : number + 1]:
            clock, tick = Clock(track, start_of(source)), fraction_of(track.time_base) or _SHORTEST_PACKET
            if clip.start is not None and (skipped := clip.start - clip.shift) > _LEAST_SEEK_SECONDS:
                seek_to_before(source, track, round((start_of(source) + skipped) / tick))
            for packet in packets_of(source, track):
                duration = packet.duration * tick if packet.duration else _SHORTEST_PACKET
                yield packet, clock.advance(packet.pts, duration) + clip.shift, duration


def _copied(clips: Sequence[Clip], number: int, stream: Any, can_trim: bool) -> Iterator[Any]:
    """Yields the packets that are heard. With `can_trim`, the container can hide the part of one that precedes 0."""
    reached: Fraction | None = None
    for clip in clips:
        nudge = Fraction(0) if reached is None else None
        for packet, time, duration in _timed_packets(clip, number):
            if nudge is None and reached is not None:
                if time + duration / 2 < max(reached, clip.start or 0):
                    continue
                # Packets cannot be split, so a later clip moves by less than one, to follow on without a gap.
                nudge = reached - time if time - reached < duration else Fraction(0)
            time += nudge or 0
            if reached is None and clip.start is not None and time < (-2 * duration if can_trim else 0):
                continue
            if clip.end is not None and time + (0 if clip is clips[-1] else duration / 2) >= clip.end:
                break
            packet.pts = packet.dts = round(time / (fraction_of(packet.time_base) or _SHORTEST_PACKET))
            packet.stream, reached = stream, time + duration
            yield packet


def _encoding_stream(output: Any, encoder: str, source: Any) -> Any:
    rate = source.sample_rate if source.sample_rate in (av.Codec(encoder, "w").audio_rates or ()) else 48_000
    layout = _LAYOUTS.get(source.channels, "stereo")
    bit_rate = _BITS_PER_CHANNEL * av.AudioLayout(layout).nb_channels * min(rate, 48_000) // 48_000
    return output.add_stream(encoder, rate, layout=layout, bit_rate=bit_rate, time_base=Fraction(1, rate))


def _encoded(clips: Sequence[Clip], number: int, stream: Any) -> Iterator[Any]:
    position = 0
    for samples in _samples(clips, number, stream.sample_rate, stream.layout):
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", stream.layout)
        frame.sample_rate, frame.time_base, frame.pts = stream.sample_rate, Fraction(1, stream.sample_rate), position
        position += frame.samples
        yield from stream.encode(frame)
    yield from stream.encode(None)


def _samples(clips: Sequence[Clip], number: int, rate: int, layout: Any) -> Iterator[Array]:
    """Yields channels x samples, from time 0 on and without a break. Silence fills in where there is no sound."""
    position = 0
    for clip in clips:
        is_begun, end = False, None if clip.end is None else round(clip.end * rate)
        for time, samples in _decoded(clip, number, rate, layout):
            start = round(time * rate)
            if is_begun and abs(start - position) < _MOST_DRIFT_SECONDS * rate:
                start = position
            if end is not None and start >= end:
                break
            first = max(position, round((clip.start or 0) * rate), start)
            if (samples := samples[:, first - start : None if end is None else end - start]).size:
                for at in range(position, first, rate):
                    yield np.zeros((len(samples), min(first - at, rate)), np.float32)
                yield samples
                is_begun, position = True, first + samples.shape[1]


def _decoded(clip: Clip, number: int, rate: int, layout: Any) -> Iterator[tuple[Fraction, Array]]:
    resampler, resampled_kind = av.AudioResampler(), None
    for packet, time, _ in _timed_packets(clip, number):
        if time < (clip.start or 0) - 1:
            continue
        tick = fraction_of(packet.time_base)
        with suppress(av.InvalidDataError):  # Damaged sound becomes silence, and must not cost the frames.
            for frame in packet.decode():
                kind = frame.format.name, frame.layout.name, frame.sample_rate
                if kind != resampled_kind:
                    resampler, resampled_kind = av.AudioResampler("fltp", layout, rate), kind
                # A decoder leaves out the samples that only prime it.
                start = time + (0 if None in (frame.pts, packet.pts) else (frame.pts - packet.pts) * tick)
                for resampled in resampler.resample(frame):
                    yield start, resampled.to_ndarray()
