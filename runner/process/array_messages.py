"""The messages on the second socket of a `runner.Pipeline`, which carries its arrays and their results."""

import socket
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from runner.frames.spec import Array, FrameSpec
from runner.process.channel import Channel

_BUFFER_BYTES = 1 << 22


class RecordFields(NamedTuple):
    fields: dict[str, Any]


class Ready(NamedTuple):
    """The executor's first message. Until then a driver may be pinning the shared memory, which must not change."""


class NewMap(NamedTuple):
    """Comes before the first array of each `map`, which counts as a new input file."""


class Dropped(NamedTuple):
    """The result of an array that a stage has dropped."""


class ListOf(NamedTuple):
    """Announces a result that is a list, whose `length` frames follow."""

    length: int


class SharedFrame(NamedTuple):
    """An array in the shared memory. An input stays there until its result is sent, and a result until it is copied."""

    spec: FrameSpec
    offset: int


# The bytes of one frame follow each FrameSpec.
ArrayMessage: TypeAlias = FrameSpec | SharedFrame | RecordFields | Ready | NewMap | Dropped | ListOf
ArrayChannel: TypeAlias = Channel[ArrayMessage, ArrayMessage]


def array_channel(connection: socket.socket) -> ArrayChannel:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
    return Channel(connection)


def bytes_of(array: Array) -> memoryview:
    """Returns a view of the bytes of a contiguous array."""
    return array.reshape(-1).view(np.uint8).data
