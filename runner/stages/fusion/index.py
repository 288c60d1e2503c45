"""A column or row for each lane. The more that is known of it while generating, the cheaper the load."""

from dataclasses import dataclass
from typing import TypeAlias

from runner.stages.fusion.code import Code, shuffle


@dataclass(frozen=True)
class Run:
    """Lane i is at `base + offsets[i]`, so one wide load and a shuffle fetch all lanes."""

    base: str
    offsets: tuple[int, ...] = (0,)
    even: bool = False  # Whether `base` is known to be.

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

    def value(self, code: Code) -> str:
        if self.is_uniform:
            return self.first
        return f"({self.base} + {code.splat('int', ', '.join(map(str, self.offsets)))})"

    def scaled(self, code: Code, factor: int, offset: int) -> "Index":
        base = self.base if factor == 1 else code.uniform("int", f"{self.base} * {factor}")
        return Run(base, tuple(at * factor + offset for at in self.offsets), self.even or factor % 2 == 0)

    def plus(self, code: Code, expression: str) -> "Index":
        return Run(code.uniform("int", f"{self.base} + {expression}"), self.offsets)

    def halved(self, code: Code) -> "Index":
        if self.is_uniform:
            return uniform(code, f"{self.first} >> 1")
        if self.even:
            return Run(code.uniform("int", f"{self.base} >> 1"), tuple(at >> 1 for at in self.offsets))
        return Scatter(code.let("int", self.value(code)), self.least, self.most).halved(code)

    def clamped(self, code: Code, length: str) -> "Index":
        if self.is_uniform:
            return uniform(code, f"MAX(MIN({self.first}, {length} - 1), 0)")
        code.require(f"{self.least} >= 0 && {self.most} < {length}")
        return self


@dataclass(frozen=True)
class Scatter:
    """Lanes anywhere from `least` to `most`. Those are kept as scalars, so that loads need not wait for the vector."""

    name: str
    least: str
    most: str
    is_uniform = False

    def value(self, code: Code) -> str:
        return self.name

    def scaled(self, code: Code, factor: int, offset: int) -> "Index":
        moved = self._mapped(code, f"{{}} * {factor} + {offset}")
        return moved if factor > 0 else Scatter(moved.name, moved.most, moved.least)

    def plus(self, code: Code, expression: str) -> "Index":
        return self._mapped(code, f"{{}} + {expression}")

    def halved(self, code: Code) -> "Index":
        return self._mapped(code, "{} >> 1")

    def clamped(self, code: Code, length: str) -> "Index":
        ends = (code.uniform("int", f"MAX(MIN({end}, {length} - 1), 0)") for end in (self.least, self.most))
        return Scatter(code.let("int", f"clamp_16({self.name}, 0, {length} - 1)"), *ends)

    def _mapped(self, code: Code, template: str) -> "Scatter":
        ends = (code.uniform("int", template.format(end)) for end in (self.least, self.most))
        return Scatter(code.let("int", template.format(self.name)), *ends)


Index: TypeAlias = Run | Scatter


def uniform(code: Code, expression: str) -> Run:
    return Run(code.uniform("int", expression))


def consecutive(code: Code, even_base: str) -> Run:
    return Run(even_base, tuple(range(code.lanes)), even=True)


def load_vector(code: Code, c_type: str, pointer: str, span: int) -> str:
    vector = code.vector_type(c_type, span)
    return code.uniform(vector, f"*(__global const {vector} *)({pointer})")


def look_up(code: Code, kind: str, table: str, index: Index) -> str:
    """Entries of a table of 32-bit words, which `index` must lie inside. A uniform index gives a scalar."""
    pointer = f"((__global const {kind} *){table})"
    if isinstance(index, Scatter):
        return code.let(kind, f"GATHER({kind}, {pointer}, {index.name})")
    if index.is_uniform:
        return code.uniform(kind, f"{pointer}[{index.first}]")
    low = min(index.offsets)
    picks = [at - low for at in index.offsets]
    loaded = load_vector(code, kind, f"{pointer} + {index.least}", max(picks) + 1)
    return code.let(kind, shuffle(loaded, loaded, picks))


def look_up_index(code: Code, table: str, index: Index) -> Index:
    """Through a table of positions that never fall."""
    found = look_up(code, "int", table, index)
    if index.is_uniform:
        return Run(found)
    return Scatter(found, *(code.uniform("int", f"{table}[{end}]") for end in (index.least, index.most)))
