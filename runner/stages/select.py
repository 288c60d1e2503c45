import math
from collections.abc import Collection
from typing import Annotated, Any

from runner.errors import RunnerError, choose_from
from runner.frames.frames import TIME_FIELDS, Record
from runner.keys.kinds import NUMBER, Kind, or_variable
from runner.keys.model import key
from runner.keys.tree import described
from runner.stages.core.boxes import frame_error
from runner.stages.core.host import HostContext, HostFrame, HostStage, HostStep
from runner.stages.core.wiring import Wiring

_NUMBERS_OF_EVERY_RECORD = ("frame", "width", "height", *TIME_FIELDS)


def _bounds(value: Any) -> dict[str, float]:
    if not isinstance(value, dict) or not value:
        raise ValueError(f"expected a mapping from fields to numbers, such as {{mean: 20}}, not {described(value)}")
    bounds = {}
    for name, bound in value.items():
        try:
            bounds[str(name)] = int(bound) if isinstance(bound, bool) else NUMBER.read(bound)
        except ValueError as error:
            raise ValueError(f"for '{name}', {error}") from None
    return bounds


_BOUND_SCHEMA = or_variable({"anyOf": [NUMBER.schema, {"type": "boolean"}]})
_Bounds = Annotated[
    dict[str, float] | None, Kind(_bounds, "mapping", {"type": "object", "additionalProperties": _BOUND_SCHEMA})
]


class Select(HostStage):
    """Drops the frame unless each field of a record is within its bounds. The next stage gets the same record."""

    label = "select"
    takes = makes = "record"
    drops_frames = True
    runs_user_code = False

    min: _Bounds = key("The least value that each field may have, such as `{sharpness: 50}`.", None)
    max: _Bounds = key("The greatest value that each field may have.", None)

    @property
    def keeps_state(self) -> bool:
        return False

    @property
    def passes_input_on(self) -> bool:
        return True

    def check(self) -> None:
        if not self.min and not self.max:
            raise self.error("needs the key 'min' or 'max'")
        for name, least in (self.min or {}).items():
            if least > (most := (self.max or {}).get(name, math.inf)):
                raise self.error(f"no '{name}' can be at least {least} and at most {most}", "max")

    def add_to(self, wiring: Wiring, last: int) -> int:
        number = super().add_to(wiring, last)
        maker = wiring.nodes[wiring.nodes[number].given].stage
        if maker.record_fields and (unknown := self._unknown_field([*maker.record_fields, *_NUMBERS_OF_EVERY_RECORD])):
            raise self.error(f"the record of {maker.label} {unknown[0]}", unknown[1])
        return number

    def start(self, context: HostContext) -> HostStep:
        return HostStep(lambda frame: frame.given if self._passes(frame) else None)

    def _passes(self, frame: HostFrame) -> bool:
        def wrong(problem: str, key: str | None) -> RunnerError:
            return frame_error(frame.origin, problem, self.place(key))

        if not isinstance(frame.given, Record):
            raise wrong("the value is not a record; name one with 'from'", None)
        fields, passes = frame.given.with_origin(), True
        if unknown := self._unknown_field(fields):
            raise wrong(f"the record {unknown[0]}", unknown[1])
        # Every field is looked at, so that a wrong one is reported at the first frame.
        for side, bounds in self._sides():
            for name, bound in bounds.items():
                value = len(fields[name]) if isinstance(fields[name], list) else fields[name]
                if isinstance(value, int | float):
                    passes &= value >= bound if side == "min" else value <= bound
                elif value is not None:
                    raise wrong(f"'{name}' is {described(value)}, and not a number or a list", side)
        return passes

    def _sides(self) -> list[tuple[str, dict[str, float]]]:
        return [("min", self.min or {}), ("max", self.max or {})]

    def _unknown_field(self, known: Collection[str]) -> tuple[str, str] | None:
        """Returns the end of a message about a field that is not among `known`, and the key that names it."""
        for side, bounds in self._sides():
            for name in bounds:
                if name not in known:
                    return f"has no field '{name}'; {choose_from(name, known)}", side
        return None
