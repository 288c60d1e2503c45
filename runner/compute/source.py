"""Assembles the OpenCL source of built-in stages and of networks."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from runner.compute.device import DeviceInfo
from runner.compute.plan import Program
from runner.frames.formats import PixelFormat

# How kernels hold a sample. Those that they only move may go by another type of the same size.
C_TYPES = {
    **{"uint8": "uchar", "int8": "char", "uint16": "ushort", "int16": "short"},
    **{"uint32": "int", "int32": "int", "float16": "ushort", "float32": "float"},
}


@cache
def text(name: str, beside: str = __file__) -> str:
    """Of a file that lies `beside` a module."""
    return f'#line 1 "{name}"\n{Path(beside).with_name(name).read_text("utf-8")}'


def numbers(lanes: int) -> str:
    return f"#undef LANES\n#define LANES {lanes}\n{text('numbers.cl')}"


def program(device: DeviceInfo, *parts: str, options: tuple[str, ...] = (), **defines: int | str) -> Program:
    """Sizes belong in arguments, not in `defines`: then frames of a new size need no new build."""
    if device.uses_cpu_schedules:
        defines |= {"CPU": 1, "AVX512": 1} if device.avx512 else {"CPU": 1}
        if device.driver.startswith("Intel"):
            # This turns its vectorizer off, which takes minutes over kernels that are in vectors already.
            defines["__kernel"] = "__kernel __attribute__((vec_type_hint(float16)))"
    lines = [f"#define {name} {value}" for name, value in defines.items()]
    return Program("\n".join([*lines, text("prelude.cl"), *parts]), ("-w", *options))


def output_limits(fmt: PixelFormat) -> dict[str, Any]:
    """The defines by which a kernel saturates its output. Floats have none."""
    return {} if fmt.is_float else {"OUT_FLOOR": fmt.floor, "OUT_PEAK": fmt.peak}


def float_literal(value: float) -> str:
    """Exactly the nearest float32."""
    return f"({float(np.float32(value)).hex()}f)"


def ints(*values: int) -> tuple[np.int32, ...]:
    """As kernel arguments."""
    return tuple(map(np.int32, values))


def parts_of(total: int, part: int) -> int:
    return -(-total // part)


def rounded_up(total: int, part: int) -> int:
    return parts_of(total, part) * part
