"""OpenCL C under construction, for one pixel at a time or for a vector of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from runner.frames.formats import PixelFormat


class Origin(NamedTuple):
    """Where the lanes of a value lie in a vector as it was loaded."""

    vector: str
    c_type: str
    picks: list[int]


class Code:
    """Values are 32-bit ints or floats, `lanes` of them in each variable that is not `uniform`."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.lines: list[str] = []
        self.origins: dict[str, Origin] = {}  # Of values that are stored samples, unchanged.
        self.is_scouting = False
        self._indent = 1
        self._names = 0

    def line(self, text: str) -> None:
        self.lines.append("    " * self._indent + text)

    def name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def let(self, kind: str, expression: str) -> str:
        return self.uniform(self.wide(kind), expression)

    def uniform(self, c_type: str, expression: str) -> str:
        name = self.name()
        self.line(f"{c_type} {name} = {expression};")
        return name

    def wide(self, name: str) -> str:
        """The name that a type or function of numbers.cl has at this width."""
        return f"{name}_{self.lanes}"

    def splat(self, kind: str, expression: str) -> str:
        return f"({self.wide(kind)})({expression})"

    def vector_type(self, c_type: str, lanes: int) -> str:
        name = self.name()
        self.line(f"typedef VECTOR({c_type}, {lanes}) {name} UNALIGNED;")
        return name

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header} {{")
        self._indent += 1
        yield
        self._indent -= 1
        self.line("}")

    @contextmanager
    def loop(self, count: str, step: int = 1) -> Iterator[str]:
        counter = self.name()
        with self.block(f"for (int {counter} = 0; {counter} < {count}; {counter} += {step})"):
            yield counter

    @contextmanager
    def scouting(self) -> Iterator[None]:
        """Code emitted inside is for one pixel, and only prefetches what it would load."""
        lanes, self.lanes, self.is_scouting = self.lanes, 1, True
        yield
        self.lanes, self.is_scouting = lanes, False

    def require(self, condition: str) -> None:
        """Vector code gives up where `condition` fails, and those pixels are done one at a time."""
        self.line(f"if (__builtin_expect(!({condition}), 0)) return false;")

    def to_float(self, value: str, fmt: PixelFormat) -> str:
        if fmt.dtype == "float32":
            return value
        return self.let("float", f"{self.wide('from_half' if fmt.is_float else 'to_float')}({value})")

    def quantize(self, expression: str, fmt: PixelFormat) -> str:
        if fmt.dtype == "float32":
            return self.let("float", expression)
        if fmt.is_float:
            return self.let("int", f"{self.wide('to_half')}({expression})")
        return self.let("int", f"{self.wide('to_sample')}({expression}, {fmt.floor}.0f, {fmt.peak}.0f)")


def kind_of(fmt: PixelFormat) -> str:
    return "float" if fmt.dtype == "float32" else "int"


def shuffle(a: str, b: str, picks: Sequence[int]) -> str:
    return f"__builtin_shufflevector({a}, {b}, {', '.join(map(str, picks))})"
