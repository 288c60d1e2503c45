"""Emits the OpenCL C of a fused kernel, for one pixel at a time or for a vector of pixels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from runner.frames.formats import PixelFormat


class LoadedLanes(NamedTuple):
    """The loaded vector that a value came from, and the element of it that each lane holds.

    A store can then shuffle that vector directly, without widening its samples and narrowing them again.
    """

    vector: str
    c_type: str
    picks: list[int]


class CodeEmitter:
    """The body of one generated function, as lines of OpenCL C.

    Values are 32-bit ints or floats. A variable holds `lanes` of them, unless it is declared with `uniform`.
    """

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.lines: list[str] = []
        self.loaded_lanes: dict[str, LoadedLanes] = {}  # For each variable that holds unchanged input samples.
        self.narrow_lanes: dict[str, str] = {}  # For a variable that was widened from 16-bit lanes: those.
        # For a variable from `quantize_bounded`: the int that it is the saturation of.
        self.unsaturated: dict[str, str] = {}
        self._unrounded: dict[str, str] = {}  # For a variable from `quantize`: the float that it is the rounding of.
        self.is_prefetching = self._is_checked = False
        self._indent = 1
        self._names = 0

    def line(self, text: str) -> None:
        self.lines.append("    " * self._indent + text)

    def name(self) -> str:
        """Returns a new identifier."""
        self._names += 1
        return f"v{self._names}"

    def let(self, kind: str, expression: str) -> str:
        """Declares a variable with an "int" or a "float" for each lane, and returns its name."""
        return self.uniform(self.wide(kind), expression)

    def uniform(self, c_type: str, expression: str) -> str:
        """Declares a variable of exactly `c_type`, whatever the number of lanes, and returns its name."""
        name = self.name()
        self.line(f"{c_type} {name} = {expression};")
        return name

    def wide(self, name: str) -> str:
        """Returns the name that a type or function of numbers.cl has at this number of lanes."""
        return f"{name}_{self.lanes}"

    def splat(self, kind: str, expression: str) -> str:
        return f"({self.wide(kind)})({expression})"

    def vector_type(self, c_type: str, lanes: int) -> str:
        """Declares an unaligned vector type, and returns its name."""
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
    def prefetching(self) -> Iterator[None]:
        """Makes the code that is emitted inside handle one pixel, and only prefetch what it would load."""
        lanes, self.lanes, self.is_prefetching = self.lanes, 1, True
        yield
        self.lanes, self.is_prefetching = lanes, False

    def require(self, condition: str) -> None:
        """Emits a check that leaves the vector code if `condition` fails. Those pixels are then done one at a time."""
        if not self._is_checked:
            self.line(f"if (__builtin_expect(!({condition}), 0)) return false;")

    @contextmanager
    def requiring_only(self, condition: str) -> Iterator[None]:
        """Emits one check, which must imply all those that the code inside would `require`."""
        self.require(condition)
        was_checked, self._is_checked = self._is_checked, True
        yield
        self._is_checked = was_checked

    def widened(self, narrow: str) -> str:
        """Declares an int variable with the values of a vector of 16-bit lanes, and returns its name."""
        wide = self.let("int", f"CAST({narrow}, {self.wide('int')})")
        self.narrow_lanes[wide] = narrow
        return wide

    def to_float(self, value: str, fmt: PixelFormat) -> str:
        if fmt.dtype == "float32":
            return value
        if value in self._unrounded:  # This rounds as `rounded` does, without going through an int.
            return self.let("float", f"{self._unrounded[value]} + 0x1.8p23f - 0x1.8p23f")
        return self.let("float", f"{self.wide('from_half' if fmt.is_float else 'to_float')}({value})")

    def quantize(self, expression: str, fmt: PixelFormat) -> str:
        if fmt.dtype == "float32":
            return self.let("float", expression)
        if fmt.is_float:
            return self.let("int", f"{self.wide('to_half')}({expression})")
        saturated = self.let("float", expression)
        for bound, limit in (("MAX", fmt.floor), ("MIN", fmt.peak)):
            saturated = self.let("float", f"{bound}({saturated}, {self.splat('float', f'{limit}.0f')})")
        sample = self.let("int", f"{self.wide('rounded')}({saturated})")
        if fmt.itemsize < 4:
            self._unrounded[sample] = saturated
        return sample

    def quantize_bounded(self, expression: str, fmt: PixelFormat) -> str:
        """Like `quantize`, for a number between -2^22 and 2^22. A store of bytes can then saturate as it packs them."""
        value = self.let("float", expression)
        sample = self.quantize(value, fmt)
        if fmt.dtype == "uint8":
            self.unsaturated[sample] = self.let("int", f"{self.wide('rounded')}({value})")
        return sample


def kind_of(fmt: PixelFormat) -> str:
    return "float" if fmt.dtype == "float32" else "int"


def shuffle(a: str, b: str, picks: Sequence[int]) -> str:
    """Returns the expression for a vector of the elements at `picks` in `a` and `b`, counted as one vector."""
    return f"__builtin_shufflevector({a}, {b}, {', '.join(map(str, picks))})"
