"""Decodes photos ahead of time: on threads, or in processes where threads would contend for the GIL."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from runner.cores import usable_cores
from runner.frames.sources.decoder_process import SLOT_BYTES, SLOTS, DecodedSpec, DecoderProcess, Photo
from runner.frames.sources.keys import InputKeys
from runner.frames.sources.opening import open_reader
from runner.frames.sources.reader import ArrayReader, Reader
from runner.frames.spec import FrameSpec, Playback, image_spec

# With fewer photos or cores, processes cost more to start than they save.
_LEAST_PHOTOS, _LEAST_CORES = 512, 4
_MOST_PROCESSES = 32


class Decoders:
    """A pool that decodes photos ahead of the source that reads them. It uses processes for many small photos."""

    def __init__(
        self, keys: InputKeys, photos_as: str | None, photos: float, opener: Callable[[Any], Reader] | None = None
    ) -> None:
        self._keys, self._photos_as = keys, photos_as
        self._open: Callable[[Any], Reader] = opener or partial(open_reader, keys=keys, photos_as=photos_as)
        self._cores = usable_cores()
        self._threads = ThreadPoolExecutor(self._cores, "decode")
        self._may_use_processes = photos >= _LEAST_PHOTOS and self._cores >= _LEAST_CORES
        self._processes: list[DecoderProcess] = []
        self._round_robin = itertools.count()
        self._are_small = False
        self._spec_of = lru_cache(1024)(self._tagged_spec)

    @property
    def ahead(self) -> int:
        """The number of photos that may be queued, besides the one that is being read."""
        return len(self._processes) * SLOTS - 2 if self._are_small else self._cores + 2

    def start_processes(self) -> None:
        """Starts the decoder processes, if they are worth it. Without this call they start at the first small photo."""
        try:
            while self._may_use_processes and len(self._processes) < min(self._cores, _MOST_PROCESSES):
                self._processes.append(DecoderProcess(self._keys.photo_format(self._photos_as)))
        except OSError:
            self._may_use_processes = False

    def begin(self, photo: Photo) -> Callable[[], Reader]:
        """Starts to decode a photo, and returns a function that waits for its Reader.

        Those functions must be called in the order in which they were returned. They raise what `open_reader` does.
        """
        if not self._are_small:
            decoding = self._threads.submit(self._open, photo)
            return lambda: self._adapt_to(decoding.result())
        process = self._processes[next(self._round_robin) % len(self._processes)]
        return partial(self._collect, photo, process, process.submit(photo))

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes:
            process.close()

    def _collect(self, photo: Photo, process: DecoderProcess, ticket: int) -> Reader:
        try:
            if (result := process.result(ticket)) and (spec := self._spec_of(result[0])):
                return self._adapt_to(ArrayReader(spec, result[1][None, : spec.nbytes].view(spec.dtype)))
        except OSError:
            self._may_use_processes = False
        return self._adapt_to(self._open(photo))

    def _tagged_spec(self, decoded_spec: DecodedSpec) -> FrameSpec | None:
        with suppress(ValueError):
            return self._keys.tagged(replace(image_spec(*decoded_spec[:3]), playback=Playback(*decoded_spec[3])))
        return None

    def _adapt_to(self, reader: Reader) -> Reader:
        """Chooses threads or processes for the next photos, assuming they resemble this one, and returns `reader`."""
        if is_small := reader.spec.nbytes <= SLOT_BYTES:
            self.start_processes()
        self._are_small = is_small and self._may_use_processes
        return reader
