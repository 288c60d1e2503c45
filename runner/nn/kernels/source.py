"""Assembles the source of a network's kernels. Nothing that a model names goes into it, nor any of its numbers."""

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


def lanes_of(device: DeviceInfo, is_integral: bool = False) -> int:
    return 1 if is_integral or not device.uses_cpu_schedules else 16 if device.avx512f else 8


def program(
    device: DeviceInfo, files: Iterable[str], lanes: int, then: Map, is_integral: bool, **defines: int | str
) -> Program:
    """`files` can call `then` as the function `mapped`, on values of so many `lanes`."""
    defines |= {name: 1 for name, is_so in (("AVX512F", lanes == 16), ("INTEGRAL", is_integral)) if is_so}
    own = [source.text(name, __file__) for name in ("values.cl", *files)]
    numbers = source.numbers(lanes) if device.uses_cpu_schedules else f"#define LANES {lanes}"
    parts = numbers, own[0], _function(then), *own[1:]
    # Where the activations of a network die away, denormals would slow a CPU many times over.
    return source.program(device, *parts, options=("-cl-denorms-are-zero",) if device.is_cpu else (), **defines)


def listed(name: str, entries: Iterable[Iterable[object]]) -> dict[str, str]:
    """The define of a macro that applies another to each entry."""
    return {f"{name}(X)": " ".join(f"X({', '.join(map(str, entry))})" for entry in entries)}


def _function(then: Map) -> str:
    inputs = 1 + max(at for step in then.steps for at in step.args)
    lines = [f"INLINE value mapped({', '.join(f'value in{at}' for at in range(inputs))}) {{"]
    for number, (function, args) in enumerate(then.steps):
        operands = (f"step{~at}" if at < 0 else f"in{at}" for at in args)
        lines.append(f"    value step{number} = {FUNCTIONS[function].code.format(*operands)};")
    return "\n".join([*lines, f"    return step{len(then.steps) - 1};", "}"])
