"""Assembles the OpenCL source of built-in stages and of networks."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from runner.compute.device import DeviceInfo
from runner.compute.plan import Argument, Launch, Program, regroupable
from runner.frames.formats import PixelFormat
from runner.rounding import rounded_up

# The C type of a sample in a kernel. uint32 and float16 are held as their bits, in another type of the same size.
C_TYPES = {
    **{"uint8": "uchar", "int8": "char", "uint16": "ushort", "int16": "short"},
    **{"uint32": "int", "int32": "int", "float16": "ushort", "float32": "float"},
}


@cache
def text(name: str, beside: str = __file__) -> str:
    """Returns the text of the .cl file `name`, which is in the same folder as the module `beside`."""
    return f'#line 1 "{name}"\n{Path(beside).with_name(name).read_text("utf-8")}'


def numbers(lanes: int) -> str:
    """Returns the source of numbers.cl for vectors of `lanes` elements."""
    return f"#undef LANES\n#define LANES {lanes}\n{text('numbers.cl')}"


def program(device: DeviceInfo, *parts: str, options: tuple[str, ...] = (), **defines: int | str) -> Program:
    """Returns the program that consists of the defines, prelude.cl and `parts`.

    Sizes belong in kernel arguments, not in `defines`, so that frames of a new size need no new build. Binaries are
    looked up by the whole source, comments included: after any edit to a .cl file, caches and compiled models no longer
    supply the programs that contain it.
    """
    if device.uses_cpu_schedules:
        # Only a WORKER can be built for AVX-512. A kernel that calls INLINE functions itself would fail to build.
        defines |= flags(CPU=True, AVX512=device.avx512 and any("WORKER" in part for part in parts))
        if device.driver.startswith("Intel"):
            # This turns off Intel's vectorizer, which takes minutes on kernels that are already vectorized.
            defines["__kernel"] = "__kernel __attribute__((vec_type_hint(float16)))"
    lines = [f"#define {name} {value}" for name, value in defines.items()]
    return Program("\n".join([*lines, text("prelude.cl"), *parts]), ("-w", *options))


def in_order(device: DeviceInfo) -> str:
    """Returns what must precede a loop that sums floats. Intel's compiler would add the terms in another order."""
    return '_Pragma("clang loop vectorize(disable) interleave(disable)")' if device.driver.startswith("Intel") else ""


def flags(**conditions: bool) -> dict[str, int]:
    """Returns a define for each condition that holds, for a kernel to test with #ifdef."""
    return {name: 1 for name, holds in conditions.items() if holds}


def launch_of_items(
    device: DeviceInfo, label: str, built: Program, kernel: str, args: tuple[Argument, ...], items: int, max_group: int
) -> Launch:
    """Returns a launch of at least `items` work items for each frame, which may be in work groups of any size."""

    def launch_within(most: int) -> Launch:
        group = device.group_size(most)
        return Launch(label, built, kernel, args, (rounded_up(items, group),), (group,))

    return regroupable(launch_within, max_group)


def output_limits(fmt: PixelFormat) -> dict[str, Any]:
    """Returns the defines with which a kernel saturates its output. A float format has none."""
    return {} if fmt.is_float else {"OUT_FLOOR": fmt.floor, "OUT_PEAK": fmt.peak}


def float_literal(value: float) -> str:
    """Returns a C literal for exactly the float32 that is nearest to `value`."""
    return f"({float(np.float32(value)).hex()}f)"


def ints(*values: int) -> tuple[np.int32, ...]:
    """Returns the values as `int` arguments for a kernel."""
    return tuple(map(np.int32, values))
