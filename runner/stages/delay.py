from typing import Annotated

from runner import limits
from runner.keys.kinds import VALUE_NAME, whole
from runner.keys.model import key
from runner.stages.core.base import Stage
from runner.stages.core.wiring import Wiring

DELAYED = "delayed"  # The name, among the node's `others`, of the value that is remembered.


class Delay(Stage):
    """Makes its input as it was some frames before. With a later value as `from`, it makes a recursive filter."""

    label = "delay"
    takes_mosaic = True
    takes = "any"
    takes_named_tensors = is_delay = True
    runs_user_code = False

    frames: Annotated[int, whole(1, limits.DELAY_FRAMES)] = key("How many frames before.", 1)
    first: Annotated[str | None, VALUE_NAME] = key(
        "The value whose first frame stands in at the start of each file. By default the input, or `source` if that "
        "is a later value.",
        None,
    )

    def add_to(self, wiring: Wiring, last: int) -> int:
        """Adds a node whose input is the `first` value. The engine runs it, in engine/delay_step.py."""
        if wiring.is_inner:
            raise self.error("cannot be inside each_box or tiles, since a region has no frame before it")
        is_recursive = bool(self.from_ and wiring.is_later(self.from_))
        delayed = None if is_recursive else wiring.input_of(self, last)
        first = (
            delayed
            if delayed is not None and not self.first
            else wiring.value(self.first or "source", self.place("first"))
        )
        for value in (first, delayed):
            if value is not None and wiring.kind(value) == "crops":
                raise self.error("cannot keep an image for each box; delay the boxes or the frame instead")
        if delayed is not None:
            wiring.require(delayed, wiring.kind(first), self.place("first"), self.from_)
            return wiring.add(self, first, {DELAYED: delayed}, wiring.kind(first))
        assert self.from_ is not None
        number = wiring.add(self, first, kind=wiring.kind(first))
        wiring.resolve_later(number, DELAYED, self.from_, self.place("from"))
        return number
