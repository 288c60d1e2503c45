"""Writes encoded video: MP4, MOV, Matroska and WebM."""

from concurrent.futures import Future
from functools import lru_cache
from typing import TYPE_CHECKING, BinaryIO

from runner.frames.colour import TAGGED_MATRICES
from runner.frames.formats import FORMATS
from runner.frames.frames import Encoded, Frames, Origin
from runner.frames.sinks.held_formats import nearest_held
from runner.frames.sinks.options import WriteOptions
from runner.frames.sinks.spooling import SpoolingWriter
from runner.frames.sinks.videos.codecs import CODECS
from runner.frames.sinks.videos.segments import SIGNATURE, Segment, shard_segment
from runner.frames.sinks.writer import FrameWriter, Unwritable
from runner.frames.spec import FrameSpec, ImageSpec, as_image, in_format
from runner.storage.state import State

if TYPE_CHECKING:
    from runner.frames.sinks.videos.encoding import SegmentEncoder

_MOST_SEGMENTS_WAITED = 2  # After so many, a checkpoint no longer waits for the last quarter of a segment.


class SegmentWriter(FrameWriter, SpoolingWriter):
    """Encodes frames into a spool of segments, which is all that a shard makes of a video.

    Segments end at fixed frame numbers, so their bytes do not depend on checkpoints. A checkpoint is complete once the
    segment that it falls in is stored, and a resume passes over the rest of that segment's frames.
    """

    signature = SIGNATURE

    def __init__(self, file: BinaryIO, options: WriteOptions) -> None:
        super().__init__(file, options)
        self._length = CODECS[options.codec or ""].segment_frames
        self._encoder: SegmentEncoder | None = None
        self._segment_key: object = None
        self._latest: Future[State] | None = None  # Of the last segment that has been begun.
        self._frames_given = 0  # To `write_frames`.
        self._frames_taken = 0  # Into segments. It is ahead after a resume, or when a shard's segment is taken whole.
        self._frames_stored = self._place_in_segment = 0
        self._segments_since_checkpoint = _MOST_SEGMENTS_WAITED  # Short files would otherwise never get a checkpoint.

    @classmethod
    def held(cls, spec: ImageSpec, options: WriteOptions) -> ImageSpec:
        codec = CODECS[options.codec or ""]
        odd = (spec.width % 2, spec.height % 2) if codec.needs_even_sides else (0, 0)
        fitting = (name for name in codec.formats if not any(map(min, odd, FORMATS[name].chroma)))
        fmt, tags = nearest_held(spec.format, fitting), spec.playback.colour_tags
        if fmt.model != "yuv" or spec.format.model == "yuv":
            return in_format(spec, fmt)
        # Frames that were YUV in their file go back to its matrix. A matrix of 0 means that they were RGB.
        return in_format(spec, fmt, TAGGED_MATRICES.get(tags[2], "bt601") if tags and tags[2] else "bt709", "limited")

    @classmethod
    def check(cls, spec: FrameSpec | None, options: WriteOptions) -> None:
        super().check(spec, options)
        if spec is None or (image := as_image(spec)) is None:
            raise Unwritable(f"holds images, not {spec}; end the pipeline with to_image, or write .npy")
        _try_encoder(image, options.codec, options.crf, tuple((options.encoder_options or {}).items()))

    def write_frames(self, frames: Frames) -> None:
        for at in range(frames.origin.count):
            if self._frames_given == self._frames_taken and not self.is_whole:
                if isinstance(frames, Encoded):
                    segment, packets = shard_segment(frames.segment_file, frames.number_in_shard + at)
                    self._frames_taken = self._store(segment, packets)["frames"]
                else:
                    self._encode(frames.part(at))
            self._frames_given += 1

    def pass_over(self, origin: Origin) -> None:
        if self._encoder and self._locate(origin.part(origin.count - 1)) != self._segment_key:
            self.end_input(is_complete=True)

    def end_input(self, is_complete: bool) -> None:
        if self._encoder and is_complete:
            self._encoder.close()
        elif self._encoder:
            self._encoder.cancel()
        self._encoder = None

    @property
    def is_ready_for_checkpoint(self) -> bool:
        """Whether a segment is near its end. An earlier checkpoint delays the next, so a kill could cost two."""
        return (
            not self._encoder
            or 4 * self._place_in_segment >= 3 * self._length
            or self._segments_since_checkpoint > _MOST_SEGMENTS_WAITED
        )

    def state(self) -> State:
        self._segments_since_checkpoint = 0
        spool = self._latest.result if self._latest else self._stored_state()
        return super().state() | {"spool": spool, "frames": self._frames_given}

    def resume(self, state: State, length: int) -> None:
        super().resume(state, length)
        self._frames_given, self._frames_taken = state["frames"], state["spool"]["frames"]
        self._frames_stored = self._frames_taken

    def is_real_file(self, head: bytes) -> bool:
        return False

    def finish(self) -> None:
        self.end_input(is_complete=True)
        if self._latest:
            self._latest.result()

    def _locate(self, origin: Origin) -> object:
        """Returns a key that the frames of one segment share, and sets the frame's place in that segment.

        Each video file, which is what has colour tags, begins a segment. Photos share one, unless the path has `%stem`.
        """
        is_by_file = self.options.is_by_stem or bool(origin.spec.playback.colour_tags)
        file_start = origin.file_start if is_by_file else ("", 0)
        number, self._place_in_segment = divmod(origin.first - file_start[1], self._length)
        return file_start, number

    def _encode(self, frame: Frames) -> None:
        from runner.frames.sinks.videos.encoding import SegmentEncoder

        key, image = self._locate(frame.origin), as_image(self._first if self.one_size and self._first else frame.spec)
        assert image is not None
        if self._encoder is None or key != self._segment_key or image != self._encoder.spec:
            self.end_input(is_complete=True)
            self._encoder, self._segment_key = SegmentEncoder(image, self.options, self._store, self._latest), key
            self._latest, self._segments_since_checkpoint = self._encoder.stored, self._segments_since_checkpoint + 1
        self._encoder.add(frame.origin, frame.data[0])
        self._frames_taken += 1
        if self._place_in_segment == self._length - 1:
            self.end_input(is_complete=True)

    def _store(self, segment: Segment, packets: list[bytes]) -> State:
        self.append(segment.line(), *packets)
        self._frames_stored += len(segment.frames)
        return self._stored_state()

    def _stored_state(self) -> State:
        return self.spool_state() | {"frames": self._frames_stored}


class VideoWriter(SegmentWriter):
    """Puts the segments in their container at the end, with the frames' times and the input's sound."""

    one_size = True

    def is_real_file(self, head: bytes) -> bool:
        return head[4:8] == b"ftyp" or head.startswith(b"\x1a\x45\xdf\xa3")

    def finish(self) -> None:
        super().finish()
        self.replace_spool(self._mux)

    def _mux(self, spool: BinaryIO, target: BinaryIO) -> None:
        from runner.frames.sinks.videos.muxing import Muxer

        image = as_image(self._first) if self._first else None
        assert image is not None
        if note := Muxer(spool, image, self.options).write(target.name):
            self.notes["sound"] = note


@lru_cache(64)
def _try_encoder(spec: ImageSpec, codec: str | None, crf: float | None, chosen: tuple[tuple[str, str], ...]) -> None:
    try:
        from runner.frames.sinks.videos.encoding import opened_encoder
    except ImportError:
        raise Unwritable("needs the 'video' extra; run: pip install av") from None
    opened_encoder(spec, WriteOptions(codec=codec, crf=crf, encoder_options=dict(chosen)))
