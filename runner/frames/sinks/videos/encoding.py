"""Encodes one segment of a video, on a thread of its own."""

import itertools
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from fractions import Fraction
from queue import Queue
from typing import Any

import av
import numpy as np

from runner.cores import usable_cores
from runner.errors import choose_from, counted
from runner.frames.colour import MATRIX_TAGS, RANGE_TAGS, TAGGED_MATRICES, UNSPECIFIED_TAG
from runner.frames.frames import Origin
from runner.frames.samples import planes_of
from runner.frames.sinks.options import WriteOptions
from runner.frames.sinks.videos.codecs import CODECS
from runner.frames.sinks.videos.segments import FrameFacts, PacketFacts, Segment, checksum_of
from runner.frames.sinks.writer import Unwritable
from runner.frames.sources.videos.pixels import lines_of
from runner.frames.spec import Array, ImageSpec
from runner.storage.state import NotSaved, State

_QUEUED_FRAMES = 4
_RGB = 0  # As a matrix in ITU-T H.273.
_NO_TAGS = UNSPECIFIED_TAG, UNSPECIFIED_TAG, _RGB, -1

os.environ.setdefault("SVT_LOG", "0")  # The AV1 encoder would print its settings for each segment.
# An encoder holds many frames back, so one finishes its segment while the next begins. This bounds their memory.
_finishing = threading.Semaphore(1 + usable_cores() // 8)


def configure(context: Any, spec: ImageSpec, options: WriteOptions) -> None:
    """Sets up an encoder. It is given frames at a constant rate, and the container has their real times."""
    assert options.codec is not None
    context.width, context.height, context.pix_fmt = spec.width, spec.height, spec.format.name
    context.framerate, context.time_base = Fraction(*spec.playback.rate), 1 / Fraction(*spec.playback.rate)
    if spec.playback.aspect[0]:
        context.sample_aspect_ratio = Fraction(*spec.playback.aspect)
    context.color_primaries, context.color_trc, context.colorspace, context.color_range = _colour_tags(spec)
    context.flags |= av.codec.context.Flags.global_header
    context.bit_rate, context.thread_type = 0, "AUTO"
    context.thread_count = 0 if usable_cores() == len(os.sched_getaffinity(0)) else usable_cores()
    chosen = dict(options.encoder_options or {})
    for name, value in CODECS[options.codec].options:
        if name.endswith("-params") and name in chosen:  # It is a list, in which the user's later entries win.
            chosen[name] = f"{value}:{chosen[name]}"
        else:
            chosen.setdefault(name, value)
    context.options = chosen | ({} if options.crf is None else {"crf": f"{options.crf:g}"})


def _colour_tags(spec: ImageSpec) -> tuple[int, int, int, int]:
    """Returns the source's tags, with the matrix and the range changed where the frames no longer have those."""
    primaries, transfer, matrix, colour_range = spec.playback.colour_tags or _NO_TAGS
    if spec.format.model != "yuv":
        return primaries, transfer, _RGB if spec.format.model == "rgb" else UNSPECIFIED_TAG, RANGE_TAGS[spec.range]
    if matrix == _RGB or TAGGED_MATRICES.get(matrix, "bt601") != spec.matrix:
        matrix = MATRIX_TAGS[spec.matrix]
    return primaries, transfer, matrix, RANGE_TAGS[spec.range] if colour_range or spec.range == "full" else 0


def open_codec(context: Any) -> None:
    """Opens an encoder, and restores the scheduling policy of this thread and of those that the encoder starts.

    When run as root, the AV1 encoder makes them real-time threads, which could stall a machine.
    """
    policy, priority, earlier = os.sched_getscheduler(0), os.sched_getparam(0), set(os.listdir("/proc/self/task"))
    try:
        context.open()
    finally:
        for thread in (0, *map(int, set(os.listdir("/proc/self/task")) - earlier)):
            with suppress(OSError):  # It may have ended.
                if os.sched_getscheduler(thread) != policy:
                    os.sched_setscheduler(thread, policy, priority)


def opened_encoder(spec: ImageSpec, options: WriteOptions) -> Any:
    """Raises Unwritable if the encoder refuses the frames or an option."""
    assert options.codec is not None
    name = CODECS[options.codec].encoder
    if name not in av.codecs_available:
        raise Unwritable(f"needs the encoder {name}, which this build of PyAV lacks; choose another 'codec'")
    for what, (top, bottom) in (("frame rate", spec.playback.rate), ("pixel aspect ratio", spec.playback.aspect)):
        if top and max(Fraction(top, bottom).as_integer_ratio()) >= 2**31:
            raise Unwritable(f"cannot be encoded: the input's {what}, {top}:{bottom}, does not fit in 32 bits")
    context: Any = av.CodecContext.create(name, "w")
    configure(context, spec, options)
    warnings.filterwarnings("ignore", ".* did not use these options")  # They are an error below.
    try:
        open_codec(context)
    except av.FFmpegError as error:
        settings = "".join(f", {name} {value}" for name, value in (options.encoder_options or {}).items())
        raise Unwritable(f"cannot be encoded: {name} refuses {spec}{settings} ({error.strerror})") from None
    if unknown := next(iter(context.options), None):
        known = [each.name for each in context.supported_options.private]
        raise Unwritable(f"cannot be encoded: {name} has no option '{unknown}'; {choose_from(unknown, known)}")
    return context


class SegmentEncoder:
    """Takes the frames of one segment, and has `store` called with the result once the previous segment is stored."""

    def __init__(
        self,
        spec: ImageSpec,
        options: WriteOptions,
        store: Callable[[Segment, list[bytes]], State],
        previous: Future[State] | None,
    ) -> None:
        self.stored = Future[State]()  # What `store` returned.
        self.spec, self._options, self._first, self._facts = spec, options, 0, list[FrameFacts]()
        self._frames = Queue[Any](_QUEUED_FRAMES)
        threading.Thread(target=self._run, args=(store, previous), name="encode", daemon=True).start()

    def add(self, origin: Origin, pixels: Array) -> None:
        if self.stored.done():
            self.stored.result()
        frame = av.VideoFrame(self.spec.width, self.spec.height, self.spec.format.name)
        for samples, plane in zip(planes_of(self.spec, pixels), frame.planes, strict=True):
            lines_of(plane, len(samples), samples[0].nbytes)[:] = samples.view(np.uint8)
        if not self._facts:
            self._first = origin.first
        frame.pts = len(self._facts)
        self._facts.append(FrameFacts.of(origin))
        self._frames.put(frame)

    def close(self) -> None:
        _finishing.acquire()
        self.stored.add_done_callback(lambda _: _finishing.release())
        self._frames.put(None)

    def cancel(self) -> None:
        """Gives the segment up, since one that ends early would make other bytes than an unbroken run."""
        with suppress(InvalidStateError):
            self.stored.set_exception(NotSaved())

    def _run(self, store: Callable[[Segment, list[bytes]], State], previous: Future[State] | None) -> None:
        frames = iter(self._frames.get, None)
        try:
            segment, packets = self._encode(frames)
            if previous:
                previous.result()
            self.stored.set_result(store(segment, packets))
        except BaseException as error:
            is_refusal = isinstance(error, av.FFmpegError) and not isinstance(error, MemoryError)
            with suppress(InvalidStateError):
                self.stored.set_exception(Unwritable(f"cannot be encoded: {error}") if is_refusal else error)
            for _ in frames:  # Whoever adds frames must not wait for ever.
                pass

    def _encode(self, frames: Iterator[Any]) -> tuple[Segment, list[bytes]]:
        context, packets, facts = opened_encoder(self.spec, self._options), [], []
        tags = _colour_tags(self.spec)
        for frame in itertools.chain(frames, [None]):
            if frame:
                frame.color_primaries, frame.color_trc, frame.colorspace, frame.color_range = tags
            for packet in context.encode_lazy(frame):
                packets.append(bytes(packet))
                facts.append(PacketFacts(packet.size, packet.pts, packet.is_keyframe))
                self._options.on_progress()
        if sorted(each.frame for each in facts) != list(range(len(self._facts))):
            found = f"{counted(len(self._facts), 'frame')} gave {counted(len(facts), 'packet')}"
            raise Unwritable(f"cannot be encoded: with these options, {found}")
        return Segment(self._first, self._facts, facts, (context.extradata or b"").hex(), checksum_of(packets)), packets
