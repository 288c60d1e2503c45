"""Emits the code that interleaves the samples of output cells, and stores them."""

from collections.abc import Sequence

import numpy as np

from runner.compute.source import C_TYPES
from runner.frames.formats import PixelFormat
from runner.stages.fusion.code import CodeEmitter, shuffle

_SHUFFLE_BYTES = 16  # Processors shuffle fastest within parts of a register that are this long.


def store_row(code: CodeEmitter, fmt: PixelFormat, pointer: str, values: Sequence[str]) -> None:
    """Emits the store of one cell for each lane, side by side at `pointer`. `values` has each sample of a cell."""
    if code.lanes == 1:
        for at, value in enumerate(values):
            code.line(f"({pointer})[{at}] = {value};")
        return
    cells = _interleaved(code, fmt, values, len(values))
    if len(values) == 3 and fmt.itemsize < 4 and not all(value in code.loaded_lanes for value in values):
        code.line("#ifndef AVX512")
        _store_triples(code, fmt, pointer, cells)
        if fmt.itemsize == 1:
            code.line("#elif defined __AVX2__")
            code.line(f"STORE_48_BYTES({pointer}, {shuffle(cells, cells, [*range(48), *[-1] * 16])});")
        code.line("#else")
        _store(code, fmt, pointer, cells, len(values), len(values))
        code.line("#endif")
    else:
        _store(code, fmt, pointer, cells, len(values), len(values))


class TransposeBuffer:
    """A square of cells in generated code, which is filled column by column and stored row by row."""

    def __init__(self, code: CodeEmitter, fmt: PixelFormat, samples: int) -> None:
        self._code, self._fmt, self._samples = code, fmt, samples
        self._stride = 1 << (samples - 1).bit_length()  # The samples of a cell, padded to a power of two.
        self._type, self._columns = code.name(), code.name()
        code.line(f"typedef VECTOR({C_TYPES[fmt.dtype]}, {code.lanes * self._stride}) {self._type};")
        code.line(f"{self._type} {self._columns}[{code.lanes}];")

    def set_column(self, at: str, values: Sequence[str]) -> None:
        self._code.line(f"{self._columns}[{at}] = {_interleaved(self._code, self._fmt, values, self._stride)};")

    def store(self, pointer: str, row_length: str) -> None:
        lanes = self._code.lanes
        vectors = [f"{self._columns}[{at}]" for at in range(lanes)]
        group = _SHUFFLE_BYTES // (self._stride * np.dtype(self._fmt.dtype).itemsize)
        for distance in (1 << power for power in reversed(range(lanes.bit_length() - 1))):
            for first in (at for at in range(lanes) if not at & distance):
                pair = vectors[first], vectors[first + distance]
                for at, cells in zip((first, first + distance), _transpose_round(lanes, distance, group), strict=True):
                    picks = [cell * self._stride + sample for cell in cells for sample in range(self._stride)]
                    vectors[at] = self._code.uniform(self._type, shuffle(*pair, picks))
        for at, row in enumerate(vectors):
            self._code.line(f"{self._columns}[{at}] = {row};")
        # If this loop were unrolled, the compiler would merge the shuffle that drops the padding into the rounds
        # above, and then do those byte by byte.
        self._code.line('_Pragma("nounroll")' if self._stride > self._samples else "UNROLL")
        with self._code.loop(str(lanes)) as y:
            target = f"{pointer} + {y} * {row_length}"
            # A band has more rows than the processor can predict, so each one's next cache line is fetched here.
            self._code.line(f"__builtin_prefetch({target} + 64 / sizeof(OUT_T), 1, 2);")
            _store(self._code, self._fmt, target, f"{self._columns}[{y}]", self._samples, self._stride)


def _transpose_round(lanes: int, distance: int, group: int) -> list[list[int]]:
    """Returns the cells that each of two vectors, `distance` apart, picks in one round of a transposition.

    The first rounds swap whole groups of `group` cells, and the later ones interleave cells within each group.
    """
    if distance >= group:
        return [
            [(at & ~distance) + half + (lanes if at & distance else 0) for at in range(lanes)] for half in (0, distance)
        ]
    return [
        [at - at % group + half + at % group // 2 + at % 2 * lanes for at in range(lanes)] for half in (0, group // 2)
    ]


def _interleaved(code: CodeEmitter, fmt: PixelFormat, values: Sequence[str], stride: int) -> str:
    """Returns the expression for one vector that has `stride` samples for each cell.

    The padding has a pick of -1, which lets the compiler choose its value.
    """
    c_type, spare = C_TYPES[fmt.dtype], [-1] * (stride - len(values))
    loads = [code.loaded_lanes[value] for value in values if value in code.loaded_lanes]
    if len(loads) == len(values) and {(each.vector, each.c_type) for each in loads} == {(loads[0].vector, c_type)}:
        whole = loads[0].vector
        cells = [[each.picks[lane] for each in loads] for lane in range(code.lanes)]
    elif len(values) == 3 and (paired := _paired(code, c_type, values)):
        whole, cells = paired, [[2 * lane, 2 * lane + 1, 2 * (code.lanes + lane)] for lane in range(code.lanes)]
    elif c_type == "uchar" and len(values) > 2 and any(value in code.unsaturated for value in values):
        four = ", ".join(code.unsaturated.get(value, value) for value in [*values, values[-1]][:4])
        as_bytes = code.vector_type(c_type, 4 * code.lanes)
        whole = code.uniform(as_bytes, f"__builtin_astype(saturated_bytes({four}), {as_bytes})")
        cells = [[lane // 4 * 16 + 4 * at + lane % 4 for at in range(len(values))] for lane in range(code.lanes)]
    elif c_type == "uchar" and len(values) > 2:
        words = code.let("int", " | ".join(f"{value} << {8 * at}" for at, value in enumerate(values)))
        as_bytes = code.vector_type(c_type, 4 * code.lanes)
        whole = code.uniform(as_bytes, f"__builtin_astype({words}, {as_bytes})")
        cells = [[4 * lane + at for at in range(len(values))] for lane in range(code.lanes)]
    else:
        narrow, joined = code.vector_type(c_type, code.lanes), range(2 * code.lanes)
        a, b, c, d = (f"CAST({values[min(at, len(values) - 1)]}, {narrow})" for at in range(4))
        samples = shuffle(shuffle(a, b, joined), shuffle(c, d, joined), range(4 * code.lanes))
        whole = code.uniform(code.vector_type(c_type, 4 * code.lanes), samples)
        cells = [[at * code.lanes + lane for at in range(len(values))] for lane in range(code.lanes)]
    return shuffle(whole, whole, [pick for cell in cells for pick in (*cell, *spare)])


def _paired(code: CodeEmitter, c_type: str, values: Sequence[str]) -> str | None:
    """Returns a vector of the first two samples of each cell, followed by each third one and a spare.

    That takes only a shift where lanes are twice as wide as samples. Otherwise it returns None.
    """
    if c_type == "uchar" and all(value in code.narrow_lanes for value in values):
        values = [code.narrow_lanes[value] for value in values]
    elif c_type != "ushort":
        return None
    (a, b, c), half = values, code.vector_type(c_type, 2 * code.lanes)
    pairs, rest = (f"__builtin_astype({v}, {half})" for v in (f"{a} | {b} << {8 if c_type == 'uchar' else 16}", c))
    return code.uniform(code.vector_type(c_type, 4 * code.lanes), shuffle(pairs, rest, range(4 * code.lanes)))


def _store_triples(code: CodeEmitter, fmt: PixelFormat, pointer: str, cells: str) -> None:
    """Emits stores of 12 bytes at a time, which need no shuffle across the halves of a register.

    Each but the last is 16 bytes long, and the next one overwrites the excess.
    """
    c_type, length = C_TYPES[fmt.dtype], _SHUFFLE_BYTES // fmt.itemsize
    step, total = length * 3 // 4, 3 * code.lanes
    for first in range(0, total, step):
        picks = [*range(first, first + step), *[-1] * (length - step) * (first + step < total)]
        target = f"*(__global {code.vector_type(c_type, len(picks))} *)({pointer} + {first})"
        code.line(f"{target} = {shuffle(cells, cells, picks)};")


def _store(code: CodeEmitter, fmt: PixelFormat, pointer: str, cells: str, samples: int, stride: int) -> None:
    if stride > samples:
        cells = shuffle(cells, cells, [lane * stride + at for lane in range(code.lanes) for at in range(samples)])
    code.line(f"*(__global {code.vector_type(C_TYPES[fmt.dtype], code.lanes * samples)} *)({pointer}) = {cells};")
