"""Turns a list of stages into a graph, by resolving the names in their `as`, `from` and other keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from runner.errors import JobError, Place, choose_from
from runner.stages.core.base import Stage
from runner.stages.core.copies import PickOutput
from runner.stages.core.values import KIND_NAMES, SOURCE, ValueKind

_RESERVED = {"source": "the input frame", "info": "a python stage's facts about the frame"}


@dataclass(frozen=True)
class StageNode:
    """One step of the graph, which makes the value with its own number. A listed stage may become several."""

    stage: Stage
    given: int  # The number of its input.
    others: Mapping[str, int] = field(default_factory=dict)  # The numbers of the further values that it reads.
    kind: ValueKind = "frames"
    listed: int = -1  # The position in the pipeline of the stage that it is part of, or -1 for none.

    @cached_property
    def others_read(self) -> Mapping[str, int]:
        """Those of `others` whose data it reads. The rest need not be kept or moved for it."""
        return {name: value for name, value in self.others.items() if self.stage.reads(name)}

    @property
    def inputs(self) -> list[int]:
        return [self.given, *self.others_read.values()]


class Wiring:
    """A graph under construction. Each stage adds its nodes in `Stage.add_to`."""

    def __init__(self, stages: Sequence[Stage], is_inner: bool) -> None:
        self.is_inner = is_inner  # Whether this is the pipeline inside `each_box` or `tiles`.
        self.nodes: dict[int, StageNode] = {}
        self.names = {"source": SOURCE}
        self.saved: dict[str, int] = {}  # The outputs of kernels with `save`, which only `{buffer: NAME}` finds.
        self.stored = {SOURCE}  # The values that lie in a batch's memory, as frames of a spec that is known beforehand.
        self.results: list[int] = []  # The value of each listed stage.
        self._later: dict[str, Stage] = {}  # The named stages that have not been added yet.
        self._picked: dict[tuple[int, str], int] = {}  # The value of each network's output that has a node.
        self._unresolved: list[tuple[int, str, str, Place]] = []  # The arguments of each `resolve_later`.
        for stage in stages:
            if (name := stage.as_) in _RESERVED:
                raise stage.error(f"'{name}' is {_RESERVED[name]}; choose another name", "as")
            if name and (first := self._later.setdefault(name, stage)) is not stage:
                raise stage.error(f"'{name}' is given twice; the first is {_where(first)}", "as")
        self._stages, last = stages, SOURCE
        self._listed = -1  # The position of the listed stage that is being added, or -1 for none.
        for position, stage in enumerate(stages):
            self._listed = position
            made = stage.add_to(self, last)
            last = self.nodes[made].given if stage.passes_input_on else made
            made = last if stage.passes_input_on and not stage.saves else made
            self.results.append(made)
            if stage.saves:
                self.saved[stage.saves] = made
            if stage.as_:
                self.names[stage.as_] = made
                del self._later[stage.as_]
        self._listed, self.last = -1, last
        for number, role, name, place in self._unresolved:
            node, later = self.nodes[number], self.value(name, place)
            self.require(later, node.kind, place, name)
            self.nodes[number] = replace(node, others={**node.others, role: later})

    def is_later(self, name: str) -> bool:
        """Whether the stage that is being added, or a later one, makes the value of that name."""
        return name.partition(".")[0] in self._later

    def kind(self, value: int) -> ValueKind:
        return self.nodes[value].kind if value in self.nodes else "frames"

    def value(self, name: str, place: Place) -> int:
        """Returns the number of a named value. For `NAME.OUTPUT`, it adds a node that picks the network's output."""
        base, dot, output = name.partition(".")
        if base in self._later and self._later[base] is self._stages[self._listed]:
            raise JobError(f"'{base}' is this stage's own value; take that of the frame before with 'delay'", place)
        if base in self._later:
            raise JobError(
                f"'{base}' is not made until later, by the stage {_where(self._later[base])}; "
                "move that stage up, or take the value of the frame before with 'delay'",
                place,
            )
        if base not in self.names:
            raise JobError(f"no stage makes '{base}'; {choose_from(base, self.names)}", place)
        if dot and not ((maker := self.maker(self.names[base])) and maker.has_named_outputs):
            raise JobError(f"'{base}' is not made by a network, so it has no output '{output}'", place)
        return self.output_of(self.names[base], output, place) if dot else self.names[base]

    def output_of(self, network: int, output: str, place: Place) -> int:
        """Returns the number of the value that is one output of a network's, and adds its node if there is none."""
        if (network, output) not in self._picked:
            self._picked[network, output] = self.add(PickOutput.of(self.nodes[network].stage, output, place), network)
        return self._picked[network, output]

    def maker(self, value: int) -> Stage | None:
        return self.nodes[value].stage if value in self.nodes else None

    def network_before(self, value: int) -> int | None:
        """Returns the value of the last network on the way to a value, unless the user's code lies in between."""
        while (maker := self.maker(value)) and not maker.runs_user_code:
            if maker.has_named_outputs:
                return value
            value = self.nodes[value].given
        return None

    def input_of(self, stage: Stage, last: int) -> int:
        """Returns the value that a listed stage takes: the one in its `from`, or else the last stage's."""
        return self.value(stage.from_, stage.place("from")) if stage.from_ else last

    def require(self, value: int, kind: ValueKind, place: Place, name: str | None = None) -> None:
        """Raises JobError unless the value can be of that kind. An "any" that must be frames becomes stored."""
        found = self.kind(value)
        if kind == "frames" and found == "any":
            self.stored.add(value)
        elif "any" not in (kind, found) and kind != found:
            which = f"'{name}'" if name else f"the value of {self.nodes[value].stage.label}" if value else "the source"
            advice = "" if name else "; name another with 'from'"
            raise JobError(f"takes {KIND_NAMES[kind]}, and {which} is {KIND_NAMES[found]}{advice}", place)

    def require_input(self, stage: Stage, value: int) -> None:
        """Raises JobError unless the value can be of the kind that the stage takes."""
        self.require(value, stage.takes, stage.place("from" if stage.from_ else None), stage.from_)

    def add(
        self, stage: Stage, given: int, others: Mapping[str, int] | None = None, kind: ValueKind | None = None
    ) -> int:
        """Adds a node, and returns the number of its value. `others` has any Needs that are resolved already."""
        self.require_input(stage, given)
        found = dict(others or {})
        for name, key, wanted in stage.needs():
            if name not in found:
                found[name] = self.value(name, stage.place(key))
            self.require(found[name], wanted, stage.place(key), name)
        number = len(self.nodes) + 1
        self.nodes[number] = node = StageNode(stage, given, found, kind or stage.makes, self._listed)
        if node.kind == "frames":
            self.stored.add(number)
        return number

    def store_delayed_values(self) -> None:
        """Adds the inputs of each stored delay to `stored`. Call it once every reader has been added."""
        for number, node in reversed(self.nodes.items()):
            if number in self.stored and node.stage.is_delay:
                self.stored.update(node.inputs)

    def resolve_later(self, number: int, role: str, name: str, place: Place) -> None:
        """Gives a node one more of its `others` once all stages have been added. Only a delay may use it."""
        self._unresolved.append((number, role, name, place))


def _where(stage: Stage) -> str:
    place = stage.place()
    return f"on line {place.line}" if place.line else f"'{stage.label}'"
