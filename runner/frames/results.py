"""What a pipeline hands to its sink."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from runner.frames.crops import Crops
from runner.frames.frames import Frames, FramesOrRecord, Origin, Record

Item: TypeAlias = Frames | Record | Crops


class FrameResults(NamedTuple):
    """The values that were wanted of consecutive frames of one input file. `stream` makes it, and a Sink takes it."""

    origin: Origin
    # For each value's number: items that cover the frames in order. It is empty if the frames were dropped.
    values: Mapping[int, Sequence[Item]]

    @property
    def is_dropped(self) -> bool:
        return not self.values

    def from_frame(self, number: int) -> "FrameResults":
        """Returns the results of its frames from that number on, which must be one of them."""
        skipped = number - self.origin.first
        origin = self.origin.part(skipped, self.origin.count - skipped)
        values: dict[int, Sequence[Item]] = {}
        for value, items in self.values.items():
            if len(items) == 1 and isinstance(items[0], Frames):
                values[value] = [items[0].part(skipped, origin.count)]
            else:  # There is an item for each frame.
                values[value] = items[skipped:]
        return FrameResults(origin, values)

    def items(self, value: int | None, output_name: str | None = None) -> Iterator[FramesOrRecord]:
        """Yields one value's frames and records, with each crop as a frame. None stands for the only value."""
        for item in next(iter(self.values.values()), ()) if value is None else self.values.get(value, ()):
            for each in (crop for _, crop in item) if isinstance(item, Crops) else (item,):
                yield each.named(output_name)
