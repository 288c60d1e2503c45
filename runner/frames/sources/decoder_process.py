"""A process that decodes small photos into memory that it shares with its parent."""

import io
import json
import marshal
import mmap
import os
import socket
import subprocess
import sys
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np

from runner.frames.quiet import silence_decoders
from runner.frames.sources.keys import PhotoFormat
from runner.frames.sources.reader import BadFile, MissingDecoder
from runner.frames.spec import Array, ImageSpec

SLOTS, SLOT_BYTES = 4, 4 << 20
Photo = str | bytearray  # A file's path, or its content.
DecodedSpec = tuple[str, int, int, tuple[Any, ...]]  # A format's name, width, height and the fields of a Playback.
_BOOT = f"import sys; sys.path[:] = sys.argv[4:]; from {__name__} import serve; serve(*sys.argv[1:4])"
_MESSAGE_BYTES = 1 << 16
# Without these, malloc returns each photo's pages to the system, and the next photo takes a page fault for each.
_SETTINGS = {"MALLOC_MMAP_THRESHOLD_": str(8 * SLOT_BYTES), "MALLOC_TRIM_THRESHOLD_": str(16 * SLOT_BYTES)}


class DecoderProcess:
    """The parent's handle on one decoder process.

    The process only saves time. The parent decodes any photo that it does not deliver, and so gets the error itself.
    """

    def __init__(self, wanted: PhotoFormat) -> None:
        self._channel, child_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._last_ticket = 0
        with child_end, open(os.memfd_create("photos"), "r+b") as memory:
            memory.truncate(SLOTS * SLOT_BYTES)
            self._slots, shared = _slots_in(memory.fileno()), (child_end.fileno(), memory.fileno())
            command = [
                sys.executable,
                "-c",
                _BOOT,
                *map(str, shared),
                json.dumps(wanted),
                *map(os.path.abspath, sys.path),
            ]
            settings = os.environ | _SETTINGS | {"OPENBLAS_NUM_THREADS": "1"}
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=shared, env=settings)

    def submit(self, photo: Photo) -> int:
        """Queues a photo and returns its ticket. This reuses the memory of the photo SLOTS tickets earlier."""
        self._last_ticket += 1
        if not isinstance(photo, str) and len(photo) <= SLOT_BYTES:
            self._slots[self._last_ticket % SLOTS, : len(photo)] = np.frombuffer(photo, np.uint8)
        with suppress(OSError):
            self._channel.send(marshal.dumps((self._last_ticket, photo if isinstance(photo, str) else len(photo))))
        return self._last_ticket

    def result(self, ticket: int) -> tuple[DecodedSpec, Array] | None:
        """Waits for a photo, and returns its spec and pixels, or None if it was not decoded.

        Tickets must be collected in order, though some may be skipped. Raises OSError if the process has died.
        """
        while message := self._channel.recv(_MESSAGE_BYTES):
            answered, decoded_spec = marshal.loads(message)
            if answered == ticket:
                return (decoded_spec, self._slots[ticket % SLOTS]) if decoded_spec else None
        raise ConnectionError

    def close(self) -> None:
        self._channel.close()
        self._process.kill()
        self._process.wait()


def serve(descriptor: str, memory: str, wanted: str) -> None:
    """Runs in the decoder process: decodes each requested photo into its slot, until the parent closes the socket."""
    from runner.frames.sources.photo import PhotoReader

    silence_decoders()
    os.nice(5)  # The parent consumes every photo, so it must not wait for a core.
    channel, slots = socket.socket(fileno=int(descriptor)), _slots_in(int(memory))
    with suppress(OSError, KeyboardInterrupt):
        while message := channel.recv(_MESSAGE_BYTES):
            ticket, request = marshal.loads(message)
            decoded_spec: DecodedSpec | None = None
            with (
                suppress(BadFile, MissingDecoder, OSError, MemoryError),
                _opened(request, slots[ticket % SLOTS]) as file,
            ):
                reader = PhotoReader(file, PhotoFormat(*json.loads(wanted)), most_pixels=SLOT_BYTES)
                is_one_frame = reader.count == 1 and not reader.defect
                if is_one_frame and isinstance(spec := reader.spec, ImageSpec) and spec.nbytes <= SLOT_BYTES:
                    reader.read(slots[None, ticket % SLOTS, : spec.nbytes])
                    decoded_spec = spec.format.name, spec.width, spec.height, tuple(spec.playback)
            channel.send(marshal.dumps((ticket, decoded_spec)))


def _opened(request: str | int, slot: Array) -> BinaryIO:
    """Opens a request: a path, or the length of a file whose content is in the slot. One too long for it is empty."""
    if isinstance(request, str):
        return open(request, "rb")
    return io.BytesIO(slot[: request if request <= SLOT_BYTES else 0].data)


def _slots_in(descriptor: int) -> Array:
    return np.frombuffer(mmap.mmap(descriptor, 0), np.uint8).reshape(SLOTS, -1)
