"""A frame that is not stored yet: code that computes any sample of it on demand."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence

from runner.compute.source import C_TYPES
from runner.frames.spec import Array, FrameSpec, ImageSpec
from runner.stages.fusion.code import Code, Origin, kind_of, shuffle
from runner.stages.fusion.index import Index, Run, load_vector


class Pixels(ABC):
    """What depends on a frame's size goes in `parameters`, never into the code, so all sizes share a kernel."""

    reads = 1  # How often the code for one sample reads upstream.
    resamples = False  # Its size is its own, whatever upstream's is.
    transposes = False

    def __init__(self, upstream: "Pixels | None", spec: FrameSpec, raster: ImageSpec) -> None:
        self._upstream = upstream
        self.spec, self.raster = spec, raster
        self.depth: int = upstream.depth + 1 if upstream else 0
        self.parameters: dict[str, int | Array] = {}

    @staticmethod
    def stored(spec: FrameSpec, raster: ImageSpec) -> "Pixels":
        return _Stored(spec, raster)

    @abstractmethod
    def read(self, code: Code, components: Sequence[int], x: Index, y: Index) -> list[str]:
        """Emits code for components that share a grid, at `x`, `y` on that grid, and names their values.

        A uniform position is always inside the frame. Lanes of a vector may stray outside; their values
        are not used, and must only do no harm.
        """

    @property
    def upstream(self) -> "Pixels":
        assert self._upstream is not None
        return self._upstream

    def chain(self) -> "list[Pixels]":
        """From the stored frame to this one."""
        return [*self._upstream.chain(), self] if self._upstream else [self]

    def parameter(self, name: str) -> str:
        return f"n{self.depth}_{name}"

    def length(self, component: int, axis: int) -> str:
        """The expression for the width (axis 0) or height (axis 1) of a component."""
        full = self.parameter(("width", "height")[axis])
        return f"(({full} + 1) >> 1)" if self.raster.format.components[component].grid[axis] else full

    def all_parameters(self) -> dict[str, int | Array]:
        own = {"width": self.raster.width, "height": self.raster.height, **self.parameters}
        return {self.parameter(name): value for name, value in own.items()}


def layout_parameters(raster: ImageSpec) -> dict[str, int | Array]:
    parameters: dict[str, int | Array] = {"count": raster.count}
    for plane, extent in enumerate(raster.extents):
        parameters |= {f"plane{plane}": extent.offset, f"row{plane}": extent.row_length}
    return parameters


class _Stored(Pixels):
    def __init__(self, spec: FrameSpec, raster: ImageSpec) -> None:
        super().__init__(None, spec, raster)
        self.parameters = layout_parameters(raster)

    def read(self, code: Code, components: Sequence[int], x: Index, y: Index) -> list[str]:
        fmt = self.raster.format
        neighbours = defaultdict(list)
        for index in components:
            component = fmt.components[index]
            neighbours[component.plane, component.step].append(index)
        values: dict[int, str] = {}
        for (plane, step), indices in neighbours.items():
            row = f"{self.parameter(f'plane{plane}')} + {y.value(code)} * {self.parameter(f'row{plane}')}"
            offsets = [fmt.components[index].offset for index in indices]
            if code.is_scouting:
                code.line(f"__builtin_prefetch(in + ({row} + {x.value(code)} * {step}));")
                loaded = ["0"] * len(offsets)
            elif code.lanes == 1:
                loaded = [f"in[{row} + {x.value(code)} * {step} + {offset}]" for offset in offsets]
            elif y.is_uniform and isinstance(x, Run) and not x.is_uniform:
                loaded = self._load(code, row, x, step, offsets)
            else:
                loaded = self._gather(code, row, x, y, step, offsets)
            for index, value in zip(indices, loaded, strict=True):
                if bits := fmt.components[index].bits:
                    field = code.let("int", f"(({value}) >> {fmt.components[index].low_bit}) & {(1 << bits) - 1}")
                    value = f"{field} << {8 - bits} | {field} >> {2 * bits - 8}"
                values[index] = code.let(kind_of(fmt), f"({value}) >> {fmt.shift}" if fmt.shift else value)
                if value in code.origins and not fmt.shift:
                    code.origins[values[index]] = code.origins[value]
        return [values[index] for index in components]

    def _load(self, code: Code, row: str, x: Run, step: int, offsets: list[int]) -> list[str]:
        fmt, low = self.raster.format, min(x.offsets)
        # Whole registers: a load of any other length is put together from pieces.
        span = 1 << ((max(x.offsets) - low + 1) * step - 1).bit_length()
        start = code.uniform("int", f"{row} + {x.least} * {step}")
        code.require(f"{start} >= 0 && {start} <= {self.parameter('count')} - {span}")
        c_type, wide = C_TYPES[fmt.dtype], code.wide(kind_of(fmt))
        loaded = load_vector(code, c_type, f"in + {start}", span)
        values = []
        for offset in offsets:
            picks = [(at - low) * step + offset for at in x.offsets]
            if c_type == "uchar" and span > 4 * code.lanes:  # A shuffle takes two registers, so zeros come after.
                spread = [byte for pick in picks for byte in (pick,) * 4]
                words = code.let("int", f"__builtin_astype({shuffle(loaded, loaded, spread)}, {wide})")
                value = f"({words} >> 8) & 255"
            elif c_type == "uchar" and span > code.lanes:
                spread = [byte for pick in picks for byte in (pick, span, span, span)]
                value = f"__builtin_astype({shuffle(loaded, f'({loaded} ^ {loaded})', spread)}, {wide})"
            else:
                value = f"CAST({shuffle(loaded, loaded, picks)}, {wide})"
            values.append(code.let(kind_of(fmt), value))
            code.origins[values[-1]] = Origin(loaded, c_type, picks)
        return values

    def _gather(self, code: Code, row: str, x: Index, y: Index, step: int, offsets: list[int]) -> list[str]:
        """Samples that lie within four bytes of each other come in one word."""
        fmt, size = self.raster.format, self.raster.format.itemsize
        nbytes = f"{self.parameter('count')} * {size}"
        code.require(f"{nbytes} >= 4")
        words: dict[int, str] = {}
        values = []
        for offset in offsets:
            word, byte = divmod(offset * size, 4)
            if word not in words:
                frame, start = "(__global const uchar *)in", f"({row}) * {size} + {4 * word}"
                if y.is_uniform:
                    along = ", ".join(f"{at} * {step * size}" for at in (x.value(code), x.least, x.most))
                    words[word] = code.let("int", f"gather_in_row({frame}, {nbytes}, {start}, {along})")
                else:
                    words[word] = code.let(
                        "int", f"gather({frame}, {nbytes}, {start} + {x.value(code)} * {step * size})"
                    )
            if size == 4:
                values.append(f"from_bits_16({words[word]})" if fmt.is_float else words[word])
            elif fmt.floor < 0:
                values.append(f"({words[word]} << {32 - 8 * (byte + size)}) >> {32 - 8 * size}")
            else:
                values.append(f"({words[word]} >> {8 * byte}) & {(1 << 8 * size) - 1}")
        return values
