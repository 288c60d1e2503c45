"""Assembles the source of a network's kernels. No name or weight from a model ever goes into the source."""

from collections.abc import Iterable

from runner.compute import source
from runner.compute.device import DeviceInfo
from runner.compute.plan import Program
from runner.nn.functions import FUNCTIONS
from runner.nn.ops import Map, MapStep

COPY = Map((MapStep("copy", (0,)),))
C_TYPES = {
    **{"float16": "half16bits", "float32": "float", "float64": "double", "bool": "uchar"},
    **{"int8": "char", "int16": "short", "int32": "int", "int64": "long"},
    **{"uint8": "uchar", "uint16": "ushort", "uint32": "uint", "uint64": "ulong"},
}


def vector_lanes(device: DeviceInfo, is_integral: bool = False) -> int:
    """Returns the vector width for the device's kernels, which is 1 for integers and for the GPU schedules."""
    return 1 if is_integral or not device.uses_cpu_schedules else 16 if device.avx512f else 8


def program(
    device: DeviceInfo,
    files: Iterable[str],
    lanes: int,
    epilogue: Map,
    is_integral: bool,
    prologue: Map | None = None,
    /,
    **defines: int | str,
) -> Program:
    """Returns the program built from values.cl and `files`.

    They can call `epilogue` as `mapped`, and `prologue` as `mapped_input`, on `lanes` lanes.
    """
    defines |= source.flags(AVX512F=lanes == 16 and device.uses_cpu_schedules, INTEGRAL=is_integral, PTX=device.has_ptx)
    defines |= source.flags(HALF_OUT=defines.get("OUT") == C_TYPES["float16"] and not device.uses_cpu_schedules)
    texts = [source.text(name, __file__) for name in ("values.cl", *files)]
    numbers = source.numbers(lanes) if device.uses_cpu_schedules else f"#define LANES {lanes}"
    before = ["#define PROLOGUE", _map_source("mapped_input", prologue)] if prologue else []
    parts = numbers, texts[0], _map_source("mapped", epilogue), *before, *texts[1:]
    # Where a network's activations decay towards zero, denormals would slow a CPU many times over.
    options = ["-cl-denorms-are-zero"] * device.is_cpu
    # A GPU's usual quotient may be off in its last bits, which quantising rounds to another integer.
    divides = any(step.function == "div" for step in epilogue.steps) and "HALF_OUT" not in defines
    options += ["-cl-fp32-correctly-rounded-divide-sqrt"] * (
        divides and device.can_divide_exactly and not device.is_cpu
    )
    return source.program(device, *parts, options=tuple(options), **defines)


def x_macro(name: str, entries: Iterable[Iterable[object]]) -> dict[str, str]:
    """Returns the define of an X macro: `name(X)` expands to `X(...)` for each entry."""
    return {f"{name}(X)": " ".join(f"X({', '.join(map(str, entry))})" for entry in entries)}


def _map_source(name: str, op: Map) -> str:
    """Returns an OpenCL C function that computes `op`."""
    inputs = 1 + max(at for step in op.steps for at in step.args)
    lines = [f"INLINE value {name}({', '.join(f'value in{at}' for at in range(inputs))}) {{"]
    for number, (function, args) in enumerate(op.steps):
        operands = (f"step{~at}" if at < 0 else f"in{at}" for at in args)
        lines.append(f"    value step{number} = {FUNCTIONS[function].code.format(*operands)};")
    return "\n".join([*lines, f"    return step{len(op.steps) - 1};", "}"])
