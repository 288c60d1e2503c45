"""Turns a chain of Pixels into one launch that computes the frame and stores it."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from runner.compute import ragged, source
from runner.compute.device import DeviceInfo
from runner.compute.plan import Argument, Buffer, Constant, Launch, regroupable
from runner.compute.source import C_TYPES
from runner.frames.formats import PADDING, PADDING_VALUE, Grid
from runner.frames.spec import Array
from runner.rounding import ceil_div, rounded_up
from runner.stages.fusion import mipi
from runner.stages.fusion.code import CodeEmitter
from runner.stages.fusion.index import Index, OffsetIndex, consecutive, uniform
from runner.stages.fusion.pixels import Pixels, StoredPixels, layout_parameters
from runner.stages.fusion.stores import TransposeBuffer, store_row

_LANES = 16
_CPU_BAND, _CPU_TRANSPOSED_BAND, _GPU_BAND = 16, 256, 2  # The rows that one work item makes.
_GPU_GROUP, _GPU_GROUP_WIDTH = 256, 32


def fused_launch(
    label: str,
    pixels: Pixels,
    device: DeviceInfo,
    stored: Buffer,
    target: Buffer,
    sides: Sequence[Buffer] = (),
    any_size: bool = False,
) -> Launch:
    """Returns the launch that reads `stored` and writes `pixels` to `target`. With `any_size` the input is ragged.

    `sides` has the buffer of each of `side_inputs(pixels)`.
    """
    first, raster = pixels.chain()[0].raster, pixels.raster
    # The squares of a transposition are made of whole cells, which a packed format does not have.
    transposed = 0 if raster.format.group else sum(node.transposes for node in pixels.chain()) % 2
    has_groups = any(node.raster.format.group for node in pixels.chain())
    functions = dict.fromkeys(node.functions for node in pixels.chain() if node.functions)
    parts = [source.numbers(1), *functions, source.text("frame.cl", __file__)]
    is_cpu, band = device.uses_cpu_schedules, _GPU_BAND
    if is_cpu:
        parts += [source.numbers(_LANES), *functions, source.text("vectors.cl", __file__)]
        band = _CPU_TRANSPOSED_BAND if transposed else _CPU_BAND
    program = source.program(
        device,
        *parts,
        _generated(pixels, is_cpu, bool(transposed)),
        source.text("cpu.cl" if is_cpu else "gpu.cl", __file__),
        IN_T=C_TYPES[first.dtype],
        OUT_T=C_TYPES[raster.dtype],
        BAND=band,
        STEP=2 if raster.format.is_subsampled and not transposed else band,
        TRANSPOSED=transposed,
        MARGIN=max(node.margin for node in pixels.chain()),
        ALIGNMENT=4 if has_groups else 2,
        IN_ORDER=source.in_order(device),
        RAGGED_UNIT=ragged.UNIT,
    )
    args: tuple[Argument, ...] = (
        stored,
        target,
        Constant.of(geometry(pixels)),
        *source.ints(first.count, raster.count, any_size),
    )
    for side, buffer in zip(side_inputs(pixels), sides, strict=True):
        args += (buffer, *source.ints(side.raster.count))
    bands = ceil_div(raster.height, band)

    def launch_within(most: int) -> Launch:
        across = device.group_size(min(most, _GPU_GROUP_WIDTH))
        down = device.group_size(min(most, device.max_group) // across, axis=1)
        items = rounded_up(raster.width, across), rounded_up(bands, down)
        return Launch(label, program, "fused", args, items, (across, down))

    return Launch(label, program, "fused", args, (bands,), (1,)) if is_cpu else regroupable(launch_within, _GPU_GROUP)


def side_inputs(pixels: Pixels) -> list[StoredPixels]:
    """Returns the stored frames that a chain reads besides its first."""
    return [side for node in pixels.chain() for side in node.side_inputs.values()]


def geometry(pixels: Pixels) -> Array:
    """Returns the kernel's `geometry` argument, which has all that depends on the frame's size.

    It starts with a 32-bit word for each parameter: its value, or for a table its offset in words. The tables follow.
    """
    values = _parameters(pixels).values()
    words, tables, end = [], [], len(values)
    for value in values:
        if isinstance(value, np.ndarray):
            tables.append(value.reshape(-1).view(np.int32))
            words.append(end)
            end += len(tables[-1])
        else:
            words.append(value)
    return np.concatenate([np.array(words, np.int32), *tables])


def _parameters(pixels: Pixels) -> dict[str, int | Array]:
    parameters = {f"out_{name}": value for name, value in layout_parameters(pixels.raster).items()}
    for node in pixels.chain():
        parameters |= node.all_parameters()
    return parameters


def _generated(pixels: Pixels, with_vectors: bool, transposed: bool) -> str:
    """Returns the macros and functions that cpu.cl and gpu.cl expect."""
    declarations = [
        f"__global const int *{name} = geometry + words[{at}];"
        if isinstance(value, np.ndarray)
        else f"const int {name} = words[{at}];"
        for at, (name, value) in enumerate(_parameters(pixels).items())
    ]
    lines = ['#line 1 "generated"', " \\\n    ".join(["#define PARAMETERS(words)", *declarations])]
    lines.append(f"#define WORDS {len(declarations)}")
    sides = (f"visit({C_TYPES[side.raster.dtype]}, {side.pointer})" for side in side_inputs(pixels))
    lines.append(f"#define EACH_SIDE(visit) {' '.join(sides)}")
    grids: dict[Grid, list[int]] = defaultdict(list)
    for index, plane in enumerate(pixels.raster.format.planes):
        grids[plane.grid].append(index)
    visits = []
    for number, (grid, planes) in enumerate(grids.items()):
        coarsest = max(pixels.raster.format.planes[planes[0]].cell)
        visits.append(f"visit({number}, {pixels.length(coarsest, 0)}, {pixels.length(coarsest, 1)}, {grid.y})")
        lines += [f"WORKER void cell_{number}(FRAME, int x, int y) {{", "    PARAMETERS(geometry)"]
        lines += [*_row(CodeEmitter(1), pixels, planes), "}"]
        if with_vectors:
            lines += [f"INLINE bool run_{number}(FRAME, const int *words, int x, int y) {{", "    PARAMETERS(words)"]
            emit = _transposed_block if transposed else _row
            lines += [*emit(CodeEmitter(_LANES), pixels, planes), "    return true;", "}"]
    return "\n".join([*lines, f"#define EACH_GRID(visit) {' '.join(visits)}"])


def _row(code: CodeEmitter, pixels: Pixels, planes: list[int]) -> list[str]:
    """Emits code that computes and stores one cell for each lane, from `x`, `y` rightwards. `planes` share a grid."""
    x = OffsetIndex("x") if code.lanes == 1 else consecutive(code, "x")
    if code.lanes > 1:
        _prefetch(code, pixels, planes, OffsetIndex("x"), OffsetIndex("y", (1 << pixels.raster.format.chroma.y,)))
        for plane in planes:
            samples = len(pixels.raster.format.planes[plane].cell)
            code.line(f"PREFETCH_OUTPUT({_pointer(plane, samples)}, {samples});")
    if (fmt := pixels.raster.format).group:
        width = pixels.length(0, 0)
        mipi.store(code, fmt, width, lambda column: pixels.read(code, [0], column, OffsetIndex("y"))[0])
        return code.lines
    for plane, values in _cells(code, pixels, planes, x, OffsetIndex("y")).items():
        store_row(code, pixels.raster.format, _pointer(plane, len(values)), values)
    return code.lines


def _transposed_block(code: CodeEmitter, pixels: Pixels, planes: list[int]) -> list[str]:
    """Emits code that computes and stores a square of cells, for a chain that transposes.

    The square's columns are rows of the input, so they are read with plain loads.
    """
    fmt = pixels.raster.format
    buffers = {plane: TransposeBuffer(code, fmt, len(fmt.planes[plane].cell)) for plane in planes}
    with code.loop(str(code.lanes)) as at:
        x = uniform(code, f"x + {at}")
        _prefetch(code, pixels, planes, x.scaled(code, 1, _LANES), OffsetIndex("y"))
        for plane, values in _cells(code, pixels, planes, x, consecutive(code, "y")).items():
            buffers[plane].set_column(at, values)
    for plane, buffer in buffers.items():
        buffer.store(_pointer(plane, len(fmt.planes[plane].cell)), f"out_row{plane}")
    return code.lines


def _prefetch(code: CodeEmitter, pixels: Pixels, planes: list[int], x: Index, y: OffsetIndex) -> None:
    """Emits prefetches for the input of the cell at `x`, `y`.

    A chain with a resize gets none: the cell may be outside the frame, and so past the end of the resize's tables.
    Nor does one that reads a mosaic's neighbours or packed groups, which takes longer to compute than to load.
    """
    if not any(node.resamples or node.margin or node.raster.format.group for node in pixels.chain()):
        with code.prefetching():
            _cells(code, pixels, planes, x, y)


def _pointer(plane: int, samples: int) -> str:
    return f"out + (out_plane{plane} + y * out_row{plane} + x * {samples})"


def _cells(code: CodeEmitter, pixels: Pixels, planes: list[int], x: Index, y: OffsetIndex) -> dict[int, list[str]]:
    """Emits code for the cell at `x`, `y`, and returns for each plane the value of each sample of that cell."""
    fmt = pixels.raster.format
    if fmt.bits:
        fields = zip(fmt.components, pixels.read(code, range(len(fmt.components)), x, y), strict=True)
        return {0: [code.let("int", " | ".join(f"{v} >> {8 - each.bits} << {each.low_bit}" for each, v in fields))]}
    # A sample is (its component, which occurrence of that in the cell, how many there are). Packed 4:2:2 has two lumas.
    cells = {
        plane: [(index, cell[:at].count(index), cell.count(index)) for at, index in enumerate(cell)]
        for plane, (cell, _) in enumerate(fmt.planes)
        if plane in planes
    }
    together = defaultdict[tuple[int, int], list[int]](list)
    for cell in cells.values():
        for index, which, many in cell:
            together[which, many] += [index] if index != PADDING else []
    values = {(PADDING, 0, 1): code.splat("int", str(PADDING_VALUE))}
    for (which, many), indices in together.items():
        column = x if many == 1 else x.scaled(code, many, which).clamped(code, pixels.length(indices[0], 0))
        for index, value in zip(indices, pixels.read(code, indices, column, y), strict=True):
            values[index, which, many] = f"({value} << {fmt.shift})" if fmt.shift else value
    return {plane: [values[sample] for sample in cell] for plane, cell in cells.items()}
