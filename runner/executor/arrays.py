"""The entry point of the executor behind a `runner.Pipeline`, whose source and sink are a socket."""

import select
import socket

from runner.engine.stream import stream
from runner.executor.main import errors_explained, set_up_process
from runner.frames.crops import Crops
from runner.frames.frames import Origin, Record
from runner.frames.results import FrameResults, Item
from runner.frames.sinks.sink import Sink
from runner.frames.sources.source import Source
from runner.frames.spec import Array, FrameSpec, ImageSpec, TensorSpec
from runner.process.array_messages import ArrayChannel, Dropped, ListOf, RecordFields, array_channel, bytes_of
from runner.process.parent import Parent
from runner.process.progress import Progress
from runner.task.task import Task


def map_arrays(parent: Parent, task: Task) -> None:
    """Streams until it fails or its parent closes the socket, so it never returns."""
    progress, channel = set_up_process(parent, task), array_channel(socket.socket(fileno=parent.descriptors[0]))
    with errors_explained(task):
        stream(task, _ArraySource(channel), _ArraySink(channel, progress), progress)


class _ArraySource(Source):
    is_stream = may_vary = True

    def __init__(self, channel: ArrayChannel) -> None:
        self._channel = channel
        self._spec: FrameSpec | None = None
        self._number = self._maps = self._map_start = 0

    @property
    def name(self) -> str:
        return f"an array of {self._spec}"

    def peek(self) -> FrameSpec | None:
        while self._spec is None:
            if isinstance(header := self._channel.receive(), ImageSpec | TensorSpec):
                self._spec = header
            else:
                self._maps, self._map_start = self._maps + 1, self._number
        return self._spec

    def read(self, rows: Array) -> Origin:
        assert self._spec is not None
        self._channel.receive_into(bytes_of(rows[0]))
        name = f"array {self._maps}" if self._maps > 1 else "array"
        origin, self._spec = Origin(self._number, 1, name, self._spec, self._number - self._map_start), None
        self._number += 1
        return origin

    def is_ready(self) -> bool:
        return bool(self._spec or select.select([self._channel.socket], [], [], 0)[0])


class _ArraySink(Sink):
    def __init__(self, channel: ArrayChannel, progress: Progress) -> None:
        self._channel, self._progress = channel, progress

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
                self._channel.send(item.spec, bytes_of(row))
