"""Imports pyopencl with the settings that this project needs. The import loads no driver."""

import ctypes
import os
import warnings
from functools import cache
from typing import Any

# pyopencl's caches share a database that processes starting together find locked. Drivers cache builds anyway.
os.environ["PYOPENCL_NO_CACHE"] = "1"

import numpy as np
import pyopencl

cl: Any = pyopencl
_SIZES = ctypes.c_size_t * 3

# NVIDIA's compiler leaves a log after every build.
warnings.filterwarnings("ignore", category=cl.CompilerWarning)


def pin_to_cores(cores: tuple[int, ...], kernel_threads: int) -> None:
    """Pins this process to `cores`, and sets the CPU driver's thread count. Call it before the driver loads."""
    os.sched_setaffinity(0, cores)
    # For older and newer PoCL, Intel's runtime, and Mesa's llvmpipe.
    for name in ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT", "DPCPP_CPU_NUM_CUS", "LP_NUM_THREADS"):
        os.environ[name] = str(kernel_threads)
    # With this set, PoCL would pin its threads to the machine's first cores, whichever are ours.
    os.environ.pop("POCL_AFFINITY", None)


def set_number(kernel: Any, index: int, number: np.generic) -> None:
    """Sets a kernel's argument. The public `set_arg` first tries it as a buffer, and that failure costs 16 µs."""
    kernel._set_arg_buf(index, number.tobytes())


def kernel_names(program: Any) -> list[str]:
    return [name for name in program.get_info(cl.program_info.KERNEL_NAMES).split(";") if name]


def group_limit(kernel: Any, device: Any) -> int:
    """Returns the most work items that a group of this kernel may have, which depends on the registers it uses."""
    return kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)


def open_device(address: tuple[int, int]) -> Any:
    return cl.get_platforms()[address[0]].get_devices()[address[1]]


def launch_without_event(queue: Any, kernel: Any, items: tuple[int, ...], group: tuple[int, ...]) -> bool:
    """Enqueues a kernel, and returns whether the driver took it. pyopencl's own launch always asks for an event."""
    sizes = _SIZES(*items), _SIZES(*group)
    return not _enqueue_kernel()(queue.int_ptr, kernel.int_ptr, len(items), None, *sizes, 0, None, None)


@cache
def _enqueue_kernel() -> Any:
    """Returns the function from the OpenCL library that pyopencl uses. A call keeps the GIL, as it is short."""
    function, pointer, count = ctypes.PyDLL(cl._cl.__file__).clEnqueueNDRangeKernel, ctypes.c_void_p, ctypes.c_uint
    function.argtypes = pointer, pointer, count, pointer, pointer, pointer, count, pointer, pointer
    return function
