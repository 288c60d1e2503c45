"""Gives the arguments of a user's kernel the types that its parameters are declared with."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from runner.compute.opencl import cl
from runner.compute.plan import Argument, Constant, Untyped, UserLaunch
from runner.compute.programs import BuildError, ProgramCache
from runner.errors import RunnerError, counted
from runner.frames.spec import Array

_SCALARS = {
    **{"char": "int8", "short": "int16", "int": "int32", "long": "int64"},
    **{"uchar": "uint8", "ushort": "uint16", "uint": "uint32", "ulong": "uint64"},
    **{"half": "float16", "float": "float32", "double": "float64"},
}
_TYPE = re.compile(rf"({'|'.join(_SCALARS)})(2|3|4|8|16)?")

_DESCRIBE_TYPE = """
__kernel void runner_describe_type(__global int *out) {{
    out[0] = sizeof({0}); out[1] = ({0})0.5f != 0; out[2] = ({0})-1 < 0;
}}
"""


def typed_arguments(launch: UserLaunch, kernel: Any, programs: ProgramCache, queue: Any) -> list[Argument | Array]:
    """Returns the launch's arguments with each number converted. Raises RunnerError if one does not fit."""
    if kernel.num_args != len(launch.args):
        raise RunnerError(
            f"'{launch.kernel}' has {counted(kernel.num_args, 'parameter')}, but gets {len(launch.args)}: "
            f"the input, the output and {len(launch.args) - 2} from 'args'",
            launch.place,
        )
    typed: list[Argument | Array] = []
    for index, arg in enumerate(launch.args):
        parameter = _Parameter(kernel, index)
        try:
            if isinstance(arg, Untyped):
                typed.append(parameter.value(arg, launch, programs, queue))
            else:
                parameter.check_buffer(arg)
                typed.append(arg)
        except ValueError as problem:
            raise RunnerError(f"parameter '{parameter}' of '{launch.kernel}' {problem}", launch.place) from None
    return typed


class _Parameter:
    """One declared parameter of a user's kernel. Its methods raise ValueError for an argument that does not fit."""

    def __init__(self, kernel: Any, index: int) -> None:
        self.name = kernel.get_arg_info(index, cl.kernel_arg_info.NAME)
        self.type = kernel.get_arg_info(index, cl.kernel_arg_info.TYPE_NAME).replace("unsigned ", "u").strip()
        self.space = kernel.get_arg_info(index, cl.kernel_arg_info.ADDRESS_QUALIFIER)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def check_buffer(self, arg: Argument) -> None:
        spaces = cl.kernel_arg_address_qualifier
        if self.space not in (spaces.GLOBAL, spaces.CONSTANT) or not self.type.endswith("*"):
            raise ValueError("gets a buffer, so it must be a __global pointer")
        element = _TYPE.fullmatch(self.type.rstrip("* "))
        if isinstance(arg, Constant) and element and _SCALARS[element[1]] != (given := arg.data().dtype.name):
            raise ValueError(f"gets an array of {given}; save it as {_SCALARS[element[1]]}")

    def value(self, arg: Untyped, launch: UserLaunch, programs: ProgramCache, queue: Any) -> Array:
        if self.space == cl.kernel_arg_address_qualifier.LOCAL:
            raise ValueError("cannot be given; declare the __local array inside the kernel")
        if self.type.endswith("*"):
            raise ValueError(f"needs a .npy file or {{buffer: NAME}}, not {arg.value}")
        known = _TYPE.fullmatch(self.type)
        dtype = np.dtype(_SCALARS[known[1]]) if known else self._resolve_typedef(launch, programs, queue)
        lanes = int(known[2] or 1) if known else 1
        numbers = list(arg.value) if isinstance(arg.value, tuple) else [arg.value]
        if len(numbers) != lanes:
            raise ValueError(f"needs {counted(lanes, 'number')}, not {len(numbers)}")
        for number in numbers:
            if not _fits_without_loss(dtype, number):
                raise ValueError(f"cannot hold {number} without loss")
        return np.array(numbers + [0] * (lanes == 3), dtype)

    def _resolve_typedef(self, launch: UserLaunch, programs: ProgramCache, queue: Any) -> np.dtype[Any]:
        """Returns the dtype of a typedef. Drivers report only its name, so a small kernel is run to find out."""
        source = launch.program.source + _DESCRIBE_TYPE.format(self.type)
        try:
            kernel = cl.Kernel(programs.get(replace(launch.program, source=source)), "runner_describe_type")
        except BuildError:
            raise ValueError("is not a number or one of OpenCL's vector types") from None
        description = np.empty(3, np.int32)
        buffer = cl.Buffer(queue.context, cl.mem_flags.WRITE_ONLY, description.nbytes)
        kernel(queue, (1,), None, buffer)
        cl.enqueue_copy(queue, description, buffer)
        size, is_float, is_signed = description
        return np.dtype(f"{'f' if is_float else 'i' if is_signed else 'u'}{size}")


def _fits_without_loss(dtype: np.dtype[Any], number: int | float) -> bool:
    if dtype.kind != "f":
        return number == int(number) and np.iinfo(dtype).min <= int(number) <= np.iinfo(dtype).max
    if abs(number) > float(np.finfo(dtype).max):
        return False
    # A decimal fraction is rounded by any float type. An integer must be exact, and no number may become 0.
    nearest = float(dtype.type(number))
    return nearest == number if isinstance(number, int) else bool(nearest) == bool(number)
