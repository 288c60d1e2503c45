"""The entry point of the executor behind a `runner.Pipeline`, whose source and sink are its parent."""

import os
import select
import socket

import numpy as np

from runner.engine.stream import stream
from runner.executor.main import errors_explained, set_up_process
from runner.frames.crops import Crops
from runner.frames.frames import Origin, Record
from runner.frames.results import FrameResults, Item
from runner.frames.sinks.sink import Sink
from runner.frames.sources.parallel_read import begin_filling
from runner.frames.sources.reader import Wait
from runner.frames.sources.source import Source
from runner.frames.spec import Array, FrameSpec, ImageSpec, TensorSpec
from runner.process.array_messages import (
    ArrayChannel,
    Dropped,
    ListOf,
    Ready,
    RecordFields,
    SharedFrame,
    array_channel,
    bytes_of,
)
from runner.process.array_ring import ArrayRing, shared_memory
from runner.process.parent import Parent
from runner.process.progress import Progress
from runner.task.task import Task

_LEAST_SHARED_RESULT = 1 << 20  # In bytes. A smaller one is quicker through the socket.
_BATCHES_IN_RING = 4


def map_arrays(parent: Parent, task: Task) -> None:
    """Streams until it fails or its parent closes the socket, so it never returns."""
    connection, memory, copied = parent.descriptors
    progress, channel = set_up_process(parent, task), array_channel(socket.socket(fileno=connection))
    inputs, results = shared_memory(memory)
    # A stage that remembers a frame could still refer to its memory after the parent has used that again.
    source = _ArraySource(channel, inputs, may_map=not task.executor.stages.keeps_state)
    with errors_explained(task):
        stream(task, source, _ArraySink(channel, ArrayRing(results), copied, progress), progress)


class _ArraySource(Source):
    is_stream = may_vary = is_likely_uniform = True

    def __init__(self, channel: ArrayChannel, shared: Array, may_map: bool) -> None:
        self._channel, self._shared, self._may_map = channel, shared, may_map
        self.lasting_memory = shared if may_map else None
        self.most_batch_bytes = shared.size // _BATCHES_IN_RING
        self._spec: FrameSpec | None = None
        self._offset: int | None = None  # Of the next frame, if that is in the shared memory.
        self._number = self._maps = self._map_start = 0

    @property
    def name(self) -> str:
        return f"an array of {self._spec}"

    def peek(self) -> FrameSpec | None:
        while self._spec is None:
            if isinstance(header := self._channel.receive(), ImageSpec | TensorSpec):
                self._spec, self._offset = header, None
            elif isinstance(header, SharedFrame):
                self._spec, self._offset = header
            else:
                self._maps, self._map_start = self._maps + 1, self._number
        return self._spec

    def read(self, rows: Array) -> Origin:
        origin, wait = self.read_later(rows)
        if wait:
            wait()
        return origin

    def read_later(self, rows: Array) -> tuple[Origin, Wait | None]:
        if self._offset is None:
            self._channel.receive_into(bytes_of(rows[0]))
            return self._advance(), None
        frame = self._shared[self._offset :][: rows[0].size]
        return self._advance(), begin_filling(lambda row: np.copyto(row, frame), rows[0])

    def map(self, frames: int) -> tuple[Origin, Array] | None:
        if self._offset is None or not self._may_map:
            return None
        start, maps, origin = self._offset, self._maps, self._advance()
        while origin.count < frames and self.is_ready() and self.peek() == origin.spec and self._maps == maps:
            if self._offset != start + origin.count * origin.spec.nbytes:
                break
            origin = origin.part(0, origin.count + self._advance().count)
        return origin, self._shared[start:][: origin.count * origin.spec.nbytes].reshape(origin.count, -1)

    def _advance(self) -> Origin:
        assert self._spec is not None
        name = f"array {self._maps}" if self._maps > 1 else "array"
        origin, self._spec = Origin(self._number, 1, name, self._spec, self._number - self._map_start), None
        self._number += 1
        return origin

    def is_ready(self) -> bool:
        return self._spec is not None or _is_readable(self._channel.socket.fileno())


class _ArraySink(Sink):
    def __init__(self, channel: ArrayChannel, ring: ArrayRing, copied: int, progress: Progress) -> None:
        """`copied` is an eventfd, on which the parent counts the results that it has copied out of the ring."""
        self._channel, self._ring, self._copied, self._progress = channel, ring, copied, progress

    def start(self) -> None:
        self._channel.send(Ready())

    def write(self, results: FrameResults) -> None:
        with self._progress.spending("write", on_pipe=True):
            for _ in range(results.origin.count if results.is_dropped else 0):
                self._channel.send(Dropped())
            for items in results.values.values():
                for item in items:
                    self._send(item)
        self._progress.frames += results.origin.count

    def _send(self, item: Item) -> None:
        if isinstance(item, Record):
            self._channel.send(RecordFields(item.fields))
        elif isinstance(item, Crops):
            self._channel.send(ListOf(len(item)))
            for _, crop in item:
                self._send(crop)
        else:
            for row in item.data:
                if row.nbytes >= _LEAST_SHARED_RESULT and self._ring.takes(row.nbytes):
                    self._wait_for_room(row.nbytes)
                    self._channel.send(SharedFrame(item.spec, self._ring.put(np.asarray(bytes_of(row)))))
                else:
                    self._channel.send(item.spec, bytes_of(row))

    def _wait_for_room(self, nbytes: int) -> None:
        """Frees places as early as it can, so that the ring reuses memory that is still in the caches."""
        while _is_readable(self._copied) or self._ring.place_for(nbytes) is None:
            for _ in range(os.eventfd_read(self._copied)):
                self._ring.release_oldest()


def _is_readable(descriptor: int) -> bool:
    return bool(select.select([descriptor], [], [], 0)[0])
