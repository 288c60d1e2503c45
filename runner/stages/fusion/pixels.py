"""Frames that are not stored yet, represented by the code that computes their samples."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence

from runner.compute.source import C_TYPES
from runner.frames.spec import Array, FrameSpec, ImageSpec
from runner.stages.fusion import mipi
from runner.stages.fusion.code import CodeEmitter, LoadedLanes, kind_of, shuffle
from runner.stages.fusion.index import Index, OffsetIndex, load_vector


class Pixels(ABC):
    """A frame that exists only as code: `read` emits the OpenCL C that computes any of its samples.

    A PixelStage returns one that reads from the Pixels upstream, and `fused_launch` turns the chain into a kernel.
    Anything that depends on a frame's size goes in `parameters`, never into the code, so that all sizes share a kernel.
    """

    reads = 1  # How many upstream samples the code for one sample reads.
    resamples = False  # Whether it scales the upstream frame to a size of its own.
    transposes = False
    # If it reads a pixel's neighbours: how many pixels at each end of a row get no vector code. A multiple of 4.
    margin = 0
    has_large_table = False  # Whether its `parameters` may take megabytes.
    # OpenCL C that its code calls. It is included after numbers.cl, once for each number of lanes.
    functions = ""

    def __init__(self, upstream: "Pixels | None", spec: FrameSpec, raster: ImageSpec) -> None:
        self._upstream = upstream
        self.spec, self.raster = spec, raster
        self.depth: int = upstream.depth + 1 if upstream else 0
        self.parameters: dict[str, int | Array] = {}
        self.side_inputs: dict[str, StoredPixels] = {}  # By the names of the stage's Needs.

    @staticmethod
    def stored(spec: FrameSpec, raster: ImageSpec) -> "Pixels":
        """Returns the start of a chain, which loads its samples from the kernel's input buffer."""
        return StoredPixels(spec, raster)

    def side_input(self, name: str, raster: ImageSpec) -> "Pixels":
        """Returns Pixels that load one of the stage's Needs, from a further buffer of the kernel."""
        pointer = self.parameter(f"side{len(self.side_inputs)}")
        return self.side_inputs.setdefault(name, StoredPixels(raster, raster, pointer))

    @abstractmethod
    def read(self, code: CodeEmitter, components: Sequence[int], x: Index, y: Index) -> list[str]:
        """Emits code for components that share a grid, at `x`, `y` on that grid, and returns their variables' names.

        A uniform position is always inside the frame. Lanes of a vector may be outside it. Their values are not used,
        but reading them must be safe.
        """

    @property
    def upstream(self) -> "Pixels":
        assert self._upstream is not None
        return self._upstream

    def chain(self) -> "list[Pixels]":
        """Returns all the Pixels from the stored frame to this one."""
        return [*self._upstream.chain(), self] if self._upstream else [self]

    def parameter(self, name: str) -> str:
        """Returns the name that one of this frame's parameters has in the generated code."""
        return f"n{self.depth}_{name}"

    def length(self, component: int, axis: int) -> str:
        """Returns the C expression for the width (axis 0) or height (axis 1) of a component."""
        full = self.parameter(("width", "height")[axis])
        return f"(({full} + 1) >> 1)" if self.raster.format.components[component].grid[axis] else full

    def all_parameters(self) -> dict[str, int | Array]:
        own = {"width": self.raster.width, "height": self.raster.height, **self.parameters}
        parameters = {self.parameter(name): value for name, value in own.items()}
        for side in self.side_inputs.values():
            parameters |= side.all_parameters()
        return parameters


def layout_parameters(raster: ImageSpec) -> dict[str, int | Array]:
    """Returns a stored frame's sample count, and the offset and row length of each plane, in samples."""
    parameters: dict[str, int | Array] = {"count": raster.count}
    for plane, extent in enumerate(raster.extents):
        parameters |= {f"plane{plane}": extent.offset, f"row{plane}": extent.row_length}
    return parameters


class StoredPixels(Pixels):
    """The frame in the kernel's input buffer, or in that of a side input. `pointer` is its name in the code."""

    def __init__(self, spec: FrameSpec, raster: ImageSpec, pointer: str = "in") -> None:
        super().__init__(None, spec, raster)
        self.pointer, self.parameters = pointer, layout_parameters(raster)

    def parameter(self, name: str) -> str:
        return f"{self.pointer}_{name}"

    def read(self, code: CodeEmitter, components: Sequence[int], x: Index, y: Index) -> list[str]:
        fmt = self.raster.format
        if fmt.group:
            return [self._read_packed(code, x, y)]
        neighbours = defaultdict(list)
        for index in components:
            component = fmt.components[index]
            neighbours[component.plane, component.step].append(index)
        values: dict[int, str] = {}
        for (plane, step), indices in neighbours.items():
            row = f"{self.parameter(f'plane{plane}')} + {y.value(code)} * {self.parameter(f'row{plane}')}"
            offsets = [fmt.components[index].offset for index in indices]
            if code.is_prefetching:
                code.line(f"__builtin_prefetch({self.pointer} + ({row} + {x.value(code)} * {step}));")
                loaded = ["0"] * len(offsets)
            elif code.lanes == 1:
                loaded = [f"{self.pointer}[{row} + {x.value(code)} * {step} + {offset}]" for offset in offsets]
            elif y.is_uniform and isinstance(x, OffsetIndex) and not x.is_uniform:
                loaded = self._load(code, row, x, step, offsets)
            else:
                loaded = self._gather(code, row, x, y, step, offsets)
            for index, value in zip(indices, loaded, strict=True):
                if bits := fmt.components[index].bits:
                    field = code.let("int", f"(({value}) >> {fmt.components[index].low_bit}) & {(1 << bits) - 1}")
                    value = f"{field} << {8 - bits} | {field} >> {2 * bits - 8}"
                values[index] = code.let(kind_of(fmt), f"({value}) >> {fmt.shift}" if fmt.shift else value)
                if value in code.loaded_lanes and not fmt.shift:
                    code.loaded_lanes[values[index]] = code.loaded_lanes[value]
        return [values[index] for index in components]

    def _read_packed(self, code: CodeEmitter, x: Index, y: Index) -> str:
        row = code.uniform("int" if y.is_uniform else code.wide("int"), f"{y.value(code)} * {self.parameter('row0')}")
        frame = mipi.PackedFrame(self.raster.format, self.pointer, self.parameter("count"))
        if code.lanes > 1 and y.is_uniform and isinstance(x, OffsetIndex) and not x.is_uniform:
            return frame.load(code, row, x)
        return frame.pick(code, row, x)

    def _load(self, code: CodeEmitter, row: str, x: OffsetIndex, step: int, offsets: list[int]) -> list[str]:
        """Emits one vector load from a row, and a shuffle for each component."""
        fmt, low = self.raster.format, min(x.offsets)
        # The span is a power of two, since the compiler assembles a load of any other length from pieces.
        span = 1 << ((max(x.offsets) - low + 1) * step - 1).bit_length()
        start = code.uniform("int", f"{row} + {x.least} * {step}")
        code.require(f"{start} >= 0 && {start} <= {self.parameter('count')} - {span}")
        c_type, wide = C_TYPES[fmt.dtype], code.wide(kind_of(fmt))
        loaded = load_vector(code, c_type, f"{self.pointer} + {start}", span)
        values, cells = [], None
        if c_type == "uchar" and len(offsets) > 1 and span != 2 * code.lanes:
            # One shuffle across the register gives each lane its pixel, and the components then need only shifts.
            spread = [(at - low) * step + offset for at in x.offsets for offset in (offsets * 2)[:4]]
            cells = code.let("int", f"__builtin_astype({shuffle(loaded, loaded, spread)}, {wide})")
        for number, offset in enumerate(offsets):
            picks = [(at - low) * step + offset for at in x.offsets]
            if cells:
                value = f"({cells} >> {8 * number}) & 255"
            elif c_type == "uchar" and span > 4 * code.lanes:
                # A shuffle reads two registers, and the samples fill both, so the other bytes are zeroed afterwards.
                spread = [byte for pick in picks for byte in (pick,) * 4]
                words = code.let("int", f"__builtin_astype({shuffle(loaded, loaded, spread)}, {wide})")
                value = f"({words} >> 8) & 255"
            elif c_type == "uchar" and span > code.lanes:
                spread = [byte for pick in picks for byte in (pick, span, span, span)]
                value = f"__builtin_astype({shuffle(loaded, f'({loaded} ^ {loaded})', spread)}, {wide})"
            else:
                value = f"CAST({shuffle(loaded, loaded, picks)}, {wide})"
            values.append(code.let(kind_of(fmt), value))
            code.loaded_lanes[values[-1]] = LoadedLanes(loaded, c_type, picks)
        return values

    def _gather(self, code: CodeEmitter, row: str, x: Index, y: Index, step: int, offsets: list[int]) -> list[str]:
        """Emits gathers for lanes at any positions. Samples within the same four bytes are fetched as one word."""
        fmt, size = self.raster.format, self.raster.format.itemsize
        nbytes = f"{self.parameter('count')} * {size}"
        code.require(f"{nbytes} >= 4")
        words: dict[int, str] = {}
        values = []
        for offset in offsets:
            word, byte = divmod(offset * size, 4)
            if word not in words:
                frame, start = f"(__global const uchar *){self.pointer}", f"({row}) * {size} + {4 * word}"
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
