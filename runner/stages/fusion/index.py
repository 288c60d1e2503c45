"""Positions in generated code: an Index is a column or a row for each lane.

The more that is known about an Index while generating, the cheaper the load. Its `least` and `most` are C expressions
for the bounds of its lanes. Its arithmetic methods emit code, and return a new Index.
"""

from dataclasses import dataclass
from typing import TypeAlias

from runner.stages.fusion.code import CodeEmitter, shuffle


@dataclass(frozen=True)
class OffsetIndex:
    """An Index whose lane i is at `base + offsets[i]`, so that one wide load and a shuffle fetch all lanes.

    With a single offset it is uniform: all lanes are at the same position.
    """

    base: str
    offsets: tuple[int, ...] = (0,)
    even: bool = False  # Whether `base` is known to be even.

    @property
    def is_uniform(self) -> bool:
        return len(self.offsets) == 1

    @property
    def first(self) -> str:
        return f"({self.base} + {self.offsets[0]})" if self.offsets[0] else self.base

    @property
    def least(self) -> str:
        return f"({self.base} + {min(self.offsets)})"

    @property
    def most(self) -> str:
        return f"({self.base} + {max(self.offsets)})"

    def value(self, code: CodeEmitter) -> str:
        if self.is_uniform:
            return self.first
        return f"({self.base} + {code.splat('int', ', '.join(map(str, self.offsets)))})"

    def scaled(self, code: CodeEmitter, factor: int, offset: int) -> "Index":
        base = self.base if factor == 1 else code.uniform("int", f"{self.base} * {factor}")
        return OffsetIndex(base, tuple(at * factor + offset for at in self.offsets), self.even or factor % 2 == 0)

    def plus(self, code: CodeEmitter, expression: str) -> "Index":
        return OffsetIndex(code.uniform("int", f"{self.base} + {expression}"), self.offsets)

    def halved(self, code: CodeEmitter) -> "Index":
        if self.is_uniform:
            return uniform(code, f"{self.first} >> 1")
        if self.even:
            return OffsetIndex(code.uniform("int", f"{self.base} >> 1"), tuple(at >> 1 for at in self.offsets))
        return GatherIndex(code.let("int", self.value(code)), self.least, self.most).halved(code)

    def clamped(self, code: CodeEmitter, length: str) -> "Index":
        if self.is_uniform:
            return uniform(code, f"MAX(MIN({self.first}, {length} - 1), 0)")
        code.require(f"{self.least} >= 0 && {self.most} < {length}")
        return self

    def mirrored(self, code: CodeEmitter, length: str) -> "Index":
        """Reflects positions that are up to two outside the frame about its first or its last pixel."""
        if self.is_uniform:
            return uniform(code, _mirrored(code, self.first, length, "int"))
        return self.clamped(code, length)


@dataclass(frozen=True)
class GatherIndex:
    """An Index whose lanes are anywhere from `least` to `most`, so that a load must gather them.

    `name` is the vector of positions. The bounds are kept as scalars, so that loads need not wait for that vector.
    """

    name: str
    least: str
    most: str
    is_uniform = False

    def value(self, code: CodeEmitter) -> str:
        return self.name

    def scaled(self, code: CodeEmitter, factor: int, offset: int) -> "Index":
        moved = self._mapped(code, f"{{}} * {factor} + {offset}")
        return moved if factor > 0 else GatherIndex(moved.name, moved.most, moved.least)

    def plus(self, code: CodeEmitter, expression: str) -> "Index":
        return self._mapped(code, f"{{}} + {expression}")

    def halved(self, code: CodeEmitter) -> "Index":
        return self._mapped(code, "{} >> 1")

    def clamped(self, code: CodeEmitter, length: str) -> "Index":
        ends = (code.uniform("int", f"MAX(MIN({end}, {length} - 1), 0)") for end in (self.least, self.most))
        return GatherIndex(code.let("int", f"clamp_16({self.name}, 0, {length} - 1)"), *ends)

    def mirrored(self, code: CodeEmitter, length: str) -> "Index":
        inside = self.clamped(code, length)
        lanes = code.let("int", _mirrored(code, self.name, length, code.wide("int")))
        # A reflected lane lies at most two inside the bound at which a clamped one would.
        least, most = f"MAX({inside.least} - 2, 0)", f"MIN({inside.most} + 2, {length} - 1)"
        return GatherIndex(lanes, code.uniform("int", least), code.uniform("int", most))

    def _mapped(self, code: CodeEmitter, template: str) -> "GatherIndex":
        ends = (code.uniform("int", template.format(end)) for end in (self.least, self.most))
        return GatherIndex(code.let("int", template.format(self.name)), *ends)


Index: TypeAlias = OffsetIndex | GatherIndex


def _mirrored(code: CodeEmitter, position: str, length: str, c_type: str) -> str:
    size = code.uniform(c_type, f"MAX({position}, -{position})")
    folded = code.uniform(c_type, f"MIN({size}, 2 * {length} - 2 - {size})")
    return f"MIN(MAX({folded}, -{folded}), ({c_type})({length} - 1))"


def uniform(code: CodeEmitter, expression: str) -> OffsetIndex:
    """Returns the Index that has every lane at `expression`."""
    return OffsetIndex(code.uniform("int", expression))


def consecutive(code: CodeEmitter, even_base: str) -> OffsetIndex:
    """Returns the Index whose lanes count up from `even_base`, which must be even."""
    return OffsetIndex(even_base, tuple(range(code.lanes)), even=True)


def load_vector(code: CodeEmitter, c_type: str, pointer: str, span: int) -> str:
    vector = code.vector_type(c_type, span)
    return code.uniform(vector, f"*(__global const {vector} *)({pointer})")


def look_up(code: CodeEmitter, kind: str, table: str, index: Index) -> str:
    """Emits a lookup in a table of 32-bit words. `index` must be in range, and a uniform one gives a scalar."""
    pointer = f"((__global const {kind} *){table})"
    if isinstance(index, GatherIndex):
        return code.let(kind, f"GATHER({kind}, {pointer}, {index.name})")
    if index.is_uniform:
        return code.uniform(kind, f"{pointer}[{index.first}]")
    low = min(index.offsets)
    picks = [at - low for at in index.offsets]
    loaded = load_vector(code, kind, f"{pointer} + {index.least}", max(picks) + 1)
    return code.let(kind, shuffle(loaded, loaded, picks))


def look_up_each(code: CodeEmitter, kind: str, table: str, entries: str) -> str:
    """Emits a lookup of each lane of the int variable `entries`, which must be in range."""
    return look_up(code, kind, table, OffsetIndex(entries) if code.lanes == 1 else GatherIndex(entries, "0", "INT_MAX"))


def look_up_index(code: CodeEmitter, table: str, index: Index) -> Index:
    """Emits a lookup in a table of positions, and returns those as an Index. The table must never decrease."""
    found = look_up(code, "int", table, index)
    if index.is_uniform:
        return OffsetIndex(found)
    return GatherIndex(found, *(code.uniform("int", f"{table}[{end}]") for end in (index.least, index.most)))
