"""A batch on its way through a pipeline, and the state of each of its frames."""

from collections import deque
from dataclasses import dataclass, field

from runner.compute.memory import DeviceMemory
from runner.compute.plan import Plan
from runner.compute.slot import Slot
from runner.engine.device_queue import DeviceQueue
from runner.frames.frames import Frames, Origin
from runner.frames.results import Item
from runner.frames.sources.reader import Wait
from runner.frames.spec import Array
from runner.report.spans import Span
from runner.storage.state import StaleCheckpoint


@dataclass(eq=False, slots=True)
class FrameState:
    """One frame of a batch that has steps on the host."""

    origin: Origin
    row: int  # Its place in the batch's buffers, which moves up when earlier frames are dropped.
    is_dropped: bool = False
    restarted_delays: tuple[int, ...] = ()  # The delays for which it is the first frame of a file, or of a new size.
    items: dict[int, Item] = field(default_factory=dict)  # The values that are not stored in those buffers.


@dataclass(eq=False)
class Batch:
    """Frames that go through a device together, in one of its slots. The Batcher makes it, and `stream` empties it."""

    queue: DeviceQueue
    slot: Slot
    plan: Plan
    origins: list[Origin] = field(default_factory=list)
    nbytes: int = 0
    pending_reads: deque[Wait] = field(default_factory=deque)  # Reads into the slot that are still running.
    pending_copies: list[Wait] | None = None  # The sinks' copies out of the slot. None forbids them.
    outer: DeviceMemory | None = None  # For a batch of regions: the memory of the frames that they are cut from.
    frames: list[FrameState] | None = None  # Set by the first step on the host.
    states: dict[str, bytes | StaleCheckpoint] | None = None  # Each stage's state after it, if the sink has asked.
    spans: list[Span] = field(default_factory=list)
    host_seconds: dict[str, float] = field(default_factory=dict)  # By stage, in the last section.
    slowest_seconds: float = 0.0  # The longest of its transfers, kernels and earlier sections' steps on the host.
    kernel_seconds: float = 0.0  # In all its sections so far.
    _rows: dict[int, Array] = field(default_factory=dict)

    @property
    def count(self) -> int:
        """The number of frames that were read, dropped or not."""
        return sum(origin.count for origin in self.origins)

    def frame_states(self) -> list[FrameState]:
        if self.frames is None:
            singles = (each.part(at) if each.count > 1 else each for each in self.origins for at in range(each.count))
            self.frames = [FrameState(origin, row) for row, origin in enumerate(singles)]
        return self.frames

    def rows(self, value: int) -> Array:
        """Returns the host's view of a stored value, with a row of bytes for each frame."""
        if value not in self._rows:
            self._rows[value] = self.slot.rows(self.plan.values[value][0], self.count)
        return self._rows[value]

    def stored(self, value: int, origin: Origin, row: int) -> Frames:
        """Returns the frames of `origin` in a stored value, where the first is at `row`."""
        rows = self.rows(value)[row : row + origin.count]
        return Frames(origin, self.plan.values[value][1], rows, pending_copies=self.pending_copies)

    def item(self, value: int, frame: FrameState) -> Item:
        return frame.items[value] if value in frame.items else self.stored(value, frame.origin, frame.row)
