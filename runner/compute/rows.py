"""Copies single frames within and out of a batch's buffers, for the host's steps between two sections."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

from runner.compute.memory import SharedMemory
from runner.compute.opencl import cl
from runner.compute.plan import Buffer
from runner.compute.slot import Slot
from runner.frames.spec import Array


class BufferRow(NamedTuple):
    """One frame's bytes in a buffer of a batch."""

    buffer: Buffer
    row: int
    is_on_device: bool  # If not, the row is that of the buffer's copy on the host.


Rows: TypeAlias = BufferRow | Array


def copy_rows(queue: Any, slot: Slot, copies: Iterable[tuple[Rows, Rows]]) -> None:
    """Copies each (source, target) pair in order, and returns when all are done."""

    def resolved(side: Rows) -> Rows:
        if isinstance(side, BufferRow) and (not side.is_on_device or isinstance(slot.input, SharedMemory)):
            return slot.rows(side.buffer, side.row + 1)[side.row]
        return side

    def at(side: BufferRow) -> tuple[Any, int]:
        return slot.memory_of(side.buffer).buffer, side.row * side.buffer.pitch

    last = None
    for source, target in (map(resolved, pair) for pair in copies):
        if isinstance(source, BufferRow) and isinstance(target, BufferRow):
            (given, start), (made, offset) = at(source), at(target)
            last = cl.enqueue_copy(
                queue, made, given, byte_count=source.buffer.pitch, src_offset=start, dst_offset=offset
            )
        elif isinstance(source, BufferRow):
            cl.enqueue_copy(queue, target, at(source)[0], src_offset=at(source)[1])
        elif isinstance(target, BufferRow):
            cl.enqueue_copy(queue, at(target)[0], source, dst_offset=at(target)[1])
        else:
            target[:] = source
    if last:
        last.wait()
