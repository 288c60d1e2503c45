"""Arrays to and from an executor, over a socket of their own."""

import pickle
import select
import socket
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.engine.host_stage import through_host_stage
from runner.errors import RunnerError
from runner.frames.frames import Frames, FramesOrRecord, Origin
from runner.frames.sources.source import Source
from runner.frames.spec import Array, FrameSpec
from runner.process.parent import Parent
from runner.process.progress import Progress
from runner.task.task import Task

_LENGTH = struct.Struct("I")
_BUFFER_BYTES = 1 << 22


@dataclass(frozen=True)
class Channel:
    """Each message is a pickled header. Where that is a FrameSpec, one frame's bytes follow."""

    socket: socket.socket

    def __post_init__(self) -> None:
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)

    def send(self, header: object, frame: Array | None = None) -> None:
        pickled = pickle.dumps(header)
        self.socket.sendall(_LENGTH.pack(len(pickled)) + pickled)
        if frame is not None:
            self.socket.sendall(frame.reshape(-1).view(np.uint8).data)

    def receive_header(self) -> Any:
        """Raises EOFError once the other end has gone."""
        (length,) = _LENGTH.unpack(self.receive_into(np.empty(_LENGTH.size, np.uint8)).data)
        return pickle.loads(self.receive_into(np.empty(length, np.uint8)).data)

    def receive_into(self, array: Array) -> Array:
        left = array.reshape(-1).view(np.uint8)
        while left.size:
            if not (received := self.socket.recv_into(left.data, 0, socket.MSG_WAITALL)):
                raise EOFError
            left = left[received:]
        return array


class ChannelSource(Source):
    is_stream = may_vary = True

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._spec: FrameSpec | None = None
        self._number = 0

    @property
    def name(self) -> str:
        return f"an array of {self._spec}"

    def peek(self) -> FrameSpec | None:
        self._spec = self._spec or self._channel.receive_header()
        return self._spec

    def read(self, rows: Array) -> Origin:
        assert self._spec is not None
        self._channel.receive_into(rows[0])
        origin, self._spec = Origin(self._number, 1, "array", self._spec), None
        self._number += 1
        return origin

    def is_ready(self) -> bool:
        return bool(self._spec or select.select([self._channel.socket], [], [], 0)[0])


def serve_arrays(parent: Parent, task: Task) -> None:
    """The life of the executor behind a `runner.Pipeline`."""
    from runner.compute.opencl import confine
    from runner.engine.stream import Pump
    from runner.executor.main import explained

    confine(task.assignment.cores, task.assignment.kernel_threads)
    channel, progress = Channel(socket.socket(fileno=parent.descriptors[0])), Progress()

    def send_back(item: FramesOrRecord) -> None:
        if isinstance(item, Frames):
            for row in item.data:
                channel.send(item.spec, row)
        else:
            channel.send(item.fields)

    try:
        with explained(task):
            receive = through_host_stage(task.executor.stages, progress, send_back)
            Pump.for_task(task, ChannelSource(channel), progress).run(receive)
    except RunnerError as error:
        channel.send(error)
