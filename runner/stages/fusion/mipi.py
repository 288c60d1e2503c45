"""Emits the loads and stores of MIPI's packed formats.

A group of pixels is a byte with the top eight bits of each, and then one byte with their other bits. The first pixel's
are its lowest.
"""

from collections.abc import Callable
from dataclasses import dataclass

from runner.frames.formats import PixelFormat
from runner.stages.fusion.code import CodeEmitter, shuffle
from runner.stages.fusion.index import Index, OffsetIndex, consecutive, load_vector, uniform


@dataclass(frozen=True)
class PackedFrame:
    """A stored frame in generated code. In its methods, `row` is the offset of a row in bytes."""

    format: PixelFormat
    pointer: str
    nbytes: str

    def pick(self, code: CodeEmitter, row: str, x: Index) -> str:
        """Emits the load of each lane's sample on its own."""
        group, low_bits = self.format.group, self.format.depth - 8
        column = code.let("int", x.value(code))
        place = code.let("int", f"{column} & {group - 1}")
        start = code.let("int", f"{row} + {_group_offset(self.format, column)}")
        high, low = (
            f"{self.pointer}[{at}]" if code.lanes == 1 else f"(gather({self.pointer}, {self.nbytes}, {at}) & 255)"
            for at in (f"{start} + {place}", f"{start} + {group}")
        )
        if code.lanes > 1:
            code.require(f"{self.nbytes} >= 4")
        return code.let("int", f"{high} << {low_bits} | ({low} >> {place} * {low_bits} & {(1 << low_bits) - 1})")

    def load(self, code: CodeEmitter, row: str, x: OffsetIndex) -> str:
        """Emits vector loads and shuffles.

        The shuffles depend on the place of `x.base` in its group. There is code for each place, and the compiler drops
        the others where it knows which one applies.
        """
        group, words = self.format.group, code.vector_type("ushort", code.lanes)
        # The terms stay apart, so that they are added to the pointer in turn. Their int sums get vectorised, at a loss.
        start, samples = f"{row} + {_group_offset(self.format, x.base)}", code.uniform(words, "0")
        for place in range(0, group, 2 if x.even else 1):
            with code.block(f"if (({x.base} & {group - 1}) == {place})"):
                columns = [place + at for at in x.offsets]
                for directive, has_vbmi in (("#ifdef AVX512", True), ("#else", False)):
                    code.line(directive)
                    code.line(f"{samples} = {self._unpacked(code, words, start, columns, has_vbmi)};")
                code.line("#endif")
        return code.let("int", f"CAST({samples}, {code.wide('int')})")

    def _unpacked(self, code: CodeEmitter, words: str, start: str, columns: list[int], has_vbmi: bool) -> str:
        """Returns the expression for the samples at `columns`, which count from the group at `start`."""
        group, low_bits = self.format.group, self.format.depth - 8
        picks = [at // group * (group + 1) + byte for at in columns for byte in (group, at % group)]
        # Without VBMI each half of the lanes gets its own load, since bytes then shuffle only within half a register.
        parts = [picks] if has_vbmi else [picks[: code.lanes], picks[code.lanes :]]
        span, loads, picks = 1 << max(max(part) - min(part) for part in parts).bit_length(), [], []
        for half, part in enumerate(parts):
            first = f"{start} + {min(part)}"
            code.require(f"{first} >= 0 && {first} <= {self.nbytes} - {span}")
            loads.append(load_vector(code, "uchar", f"{self.pointer} + {first}", span))
            picks += [pick - min(part) + half * span for pick in part]
        both = code.uniform(code.vector_type("uchar", 2 * span), shuffle(loads[0], loads[-1], range(2 * span)))
        pairs = code.uniform(words, f"__builtin_astype({shuffle(both, both, picks)}, {words})")
        if has_vbmi:
            high, mask = f"({pairs} >> {8 - low_bits})", f"(ushort){(1 << low_bits) - 1}"
            low = f"({pairs} >> ({words})({', '.join(str(at % group * low_bits) for at in columns)}))"
            return f"({high} & (ushort)~{mask}) | ({low} & {mask})"
        # A product moves each pixel's low bits to the top of their byte. AVX2 has no shift for each 16-bit lane.
        factors = ", ".join(str(1 << 8 - low_bits * (at % group + 1)) for at in columns)
        return f"(({pairs} & (ushort)0xFF00) | ({pairs} * ({words})({factors}) & (ushort)0xFF)) >> {8 - low_bits}"


def store(code: CodeEmitter, fmt: PixelFormat, width: str, read: Callable[[Index], str]) -> None:
    """Emits the store of the groups that begin at the lanes from `x`, `y` on. `read` emits a column's sample."""
    group, low_bits = fmt.group, fmt.depth - 8
    mask, target = (1 << low_bits) - 1, f"(out + y * out_row0 + {_group_offset(fmt, 'x')})"
    if code.lanes == 1:
        code.line(f"if (x & {group - 1}) return;")
        low = code.let("int", "0")
        with code.loop(str(group)) as at:
            found = read(uniform(code, f"MIN(x + {at}, {width} - 1)"))
            sample = code.let("int", f"x + {at} < {width} ? {found} : 0")
            code.line(f"{target}[{at}] = {sample} >> {low_bits};")
            code.line(f"{low} |= ({sample} & {mask}) << {at} * {low_bits};")
        code.line(f"{target}[{group}] = {low};")
        return
    samples, starts = read(consecutive(code, "x")), range(0, code.lanes, group)
    narrow = code.vector_type("uchar", code.lanes)
    high, low = (code.uniform(narrow, f"CAST({samples} {part}, {narrow})") for part in (f">> {low_bits}", f"& {mask}"))
    parts = (shuffle(low, low, [start + at for start in starts for _ in range(group)]) for at in range(group))
    low = code.uniform(narrow, " | ".join(f"{part} << {at * low_bits}" for at, part in enumerate(parts)))
    picks = [at for start in starts for at in (*range(start, start + group), code.lanes + start)]
    # Two stores, since one of a length that is no power of two may be padded.
    for offset, part in ((0, picks[: code.lanes]), (code.lanes, picks[code.lanes :])):
        code.line(
            f"*(__global {code.vector_type('uchar', len(part))} *)({target} + {offset}) = {shuffle(high, low, part)};"
        )


def _group_offset(fmt: PixelFormat, column: str) -> str:
    """Returns the expression for the offset, in its row, of the group that has `column`."""
    return f"({column} >> {fmt.group.bit_length() - 1}) * {fmt.group + 1}"
