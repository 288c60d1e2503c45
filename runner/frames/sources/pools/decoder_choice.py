"""Chooses between a device and the host's cores for decoding JPEGs, by timing both on the input's own files."""

import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from runner.cores import usable_cores
from runner.frames.sources.pools.device_decoder import DecodedGroup, DeviceDecoder, DevicePixels
from runner.frames.sources.reader import BadFile, Reader

_TRIALS = 3
_HOST_REPEATS, _LONG_HOST_SECONDS = 3, 0.03
_GROUPS_PASSED_OVER, _GROUPS_BETWEEN_RETRIES = 16, 64


class DecoderMismatch(Exception):
    """A device has decoded a file differently from the host. The message is a phrase about the host's result."""


@dataclass
class _Trials:
    """The timings for groups of about one size."""

    host_file_seconds: float = 0.0  # Of all the host's cores together.
    # The device's time over the host's, for its latest groups. Waiting for the pipeline's kernels lengthens some.
    device_shares: deque[float] = field(default_factory=lambda: deque(maxlen=_TRIALS))
    refused: int = 0


class DecoderChoice:
    """Says which groups of files a device should decode. `stream` makes it, and a source's JpegPool asks it."""

    def __init__(
        self,
        decoder: DeviceDecoder,
        is_forced: bool,
        kernel_seconds: Callable[[], float],
        on_note: Callable[[str], None],
    ) -> None:
        """`kernel_seconds` returns the device's time for a frame in the pipeline, or 0 while that is unknown."""
        self.decoder, self._is_forced, self._kernel_seconds, self._on_note = decoder, is_forced, kernel_seconds, on_note
        self._trials = defaultdict[int, _Trials](_Trials)
        # By the size of the pictures: the time that all the host's cores together take for a pixel, in each trial.
        self._host_pixel_seconds = defaultdict[int, list[float]](list)
        self._to_pass_over: float = 0
        self._trials_at_once = threading.Semaphore(_TRIALS)

    def takes(self, nbytes: int) -> bool:
        """Returns whether the device should get the next group, whose files have that many bytes."""
        if self._to_pass_over > 0:
            self._to_pass_over -= 1
            return False
        trials = self._trials[_size_class(nbytes)]
        if self._is_forced or len(trials.device_shares) < _TRIALS:
            return True
        # Where the cores keep up with the pipeline easily, decoding would only take the device's time from it.
        if self._kernel_seconds() > 2 * trials.host_file_seconds:
            return False
        if min(trials.device_shares) < 1:
            return True
        trials.refused += 1
        return trials.refused % _GROUPS_BETWEEN_RETRIES == 0  # Later files may suit the device better.

    def learn(self, nbytes: int, group: DecodedGroup, open_on_host: Callable[[int], Reader]) -> None:
        """Takes note of a group. In a trial, the host decodes one of its files too, which may raise DecoderMismatch."""
        taken = [(at, picture) for at, picture in enumerate(group.pictures) if picture]
        had_room = group.wanted_bytes <= self.decoder.most_pixel_bytes
        if not self._is_forced and had_room and 4 * len(taken) < len(group.pictures):
            # Each file that the device leaves, such as a progressive one, has been read in vain.
            self._to_pass_over = max(self._to_pass_over, min(len(group.pictures), _GROUPS_PASSED_OVER))
        if not taken:
            return
        pixels = sum(_area(each) for _, each in taken)
        trials, on_host = self._trials[_size_class(nbytes)], self._host_pixel_seconds[_size_class(pixels // len(taken))]
        with self._trials_at_once:
            if len(on_host) < _TRIALS:
                at, picture = sorted(taken, key=lambda each: _area(each[1]))[len(taken) // 2]
                seconds = compare_with_host(self.decoder, picture, lambda: open_on_host(at))
                on_host.append(seconds / _area(picture) / usable_cores())
        seconds = median(on_host) * pixels
        trials.host_file_seconds = seconds / len(taken)
        trials.device_shares.append(group.seconds / seconds)

    def give_up(self, reason: str) -> None:
        """Leaves all further files to the host."""
        self._to_pass_over = math.inf
        self._on_note(host_note(self.decoder.name, reason))


def host_note(device_name: str, reason: str) -> str:
    return f"the host decoded JPEGs in place of {device_name}: {reason.strip().splitlines()[0]}"


def compare_with_host(decoder: DeviceDecoder, picture: DevicePixels, open_on_host: Callable[[], Reader]) -> float:
    """Returns the seconds in which one core decodes the picture's file. Raises DecoderMismatch."""
    seconds, rows = list[float](), None
    try:
        # A short run may be mostly the cost of new memory, or a wait for the GIL.
        while len(seconds) < _HOST_REPEATS and min(seconds, default=0) < _LONG_HOST_SECONDS:
            reader = open_on_host()
            rows = np.empty((1, reader.spec.nbytes), np.uint8) if rows is None else rows
            began = time.perf_counter()
            reader.read(rows)
            seconds.append(time.perf_counter() - began)
    except BadFile as problem:
        raise DecoderMismatch(f"for the host's decoder it {problem}") from None
    if reader.spec.shape[:2] != (picture.height, picture.width):
        raise DecoderMismatch(f"the host's decoder gives {reader.spec}, and not {picture.width}x{picture.height}")
    decoder.download(picture, made := np.empty(reader.spec.nbytes, np.uint8))
    if differing := np.count_nonzero(made != rows):
        raise DecoderMismatch(f"the host's decoder differs in {differing} of {made.size} samples")
    return min(seconds)


def _size_class(size: int) -> int:
    """Returns a number that is the same for sizes within a factor of four. A device is less efficient on less work."""
    return size.bit_length() // 2


def _area(picture: DevicePixels) -> int:
    return picture.width * picture.height
