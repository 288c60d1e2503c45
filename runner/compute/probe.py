"""Lists and tries the OpenCL devices. This loads drivers, so it runs in a process of its own."""

import ctypes
import os
import re
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from runner.compute.advice import cpu_driver_advice
from runner.compute.device import DeviceInfo, DeviceKind, Inventory
from runner.compute.opencl import cl, open_device
from runner.errors import RunnerError

_POCL = "Portable Computing Language"
_UUID, _PCI_BUS_INFO = 0x106A, 0x410F
_AVX512F = {"avx512f", "avx512bw", "avx512vl", "avx512dq"}


def take_inventory() -> Inventory:
    cpus, cards, problems = [], list[DeviceInfo](), []
    for platform_index, platform in enumerate(_listed(cl.get_platforms)):
        devices = _listed(platform.get_devices)
        if not devices:
            problems.append(f"The OpenCL platform '{platform.name}' has no device: is its kernel driver loaded?")
        for index, device in enumerate(devices):
            info = _describe(device, (platform_index, index), [d.name for d in devices[:index]])
            if info.is_cpu:
                cpus.append((_preference(platform), info))
            elif not any(same_chip(info, card) for card in cards):
                cards.append(info)
    cpu = max(cpus, key=lambda ranked: ranked[0])[1] if cpus else None
    if cpu is None:
        problems.append(f"No OpenCL driver offers a CPU device. {cpu_driver_advice()}")
    elif cpu.driver.startswith("PoCL 3.0") and not shutil.which("ld"):
        problems.append(f"The CPU driver needs the linker 'ld', which is not on the PATH. {cpu_driver_advice()}")
        cpu = None
    if os.path.exists("/dev/nvidia0") and not any("NVIDIA" in card.name for card in cards):
        problems.append(
            "An NVIDIA card is present, but no OpenCL driver lists it. "
            "To register one, put the line libnvidia-opencl.so.1 in /etc/OpenCL/vendors/nvidia.icd"
        )
    return Inventory(tuple(sorted(os.sched_getaffinity(0))), cpu, tuple(cards), tuple(problems))


def same_chip(a: DeviceInfo, b: DeviceInfo) -> bool:
    return a.address[0] != b.address[0] and bool(a.identity & b.identity)


def try_device(info: DeviceInfo) -> None:
    """Builds and runs a kernel, which a driver can fail at even though it lists the device."""
    try:
        context = cl.Context([open_device(info.address)])
        # A new name each time, or the driver's cache would hide a compiler that no longer works.
        name = f"count_{os.urandom(4).hex()}"
        source = f"__kernel void {name}(__global int *out) {{ out[get_global_id(0)] = get_global_id(0); }}"
        queue, found = cl.CommandQueue(context), np.empty(4, np.int32)
        buffer = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, found.nbytes)
        cl.Kernel(cl.Program(context, source).build(), name)(queue, found.shape, None, buffer)
        cl.enqueue_copy(queue, found, buffer)
    except cl.Error as error:
        reasons = [line for line in str(error).splitlines() if "error" in line] or str(error).splitlines()
        raise RunnerError(reasons[0]) from None
    if found.tolist() != [0, 1, 2, 3]:
        raise RunnerError("a trivial kernel gave a wrong result")


def _listed(ask: Any) -> list[Any]:
    try:
        return list(ask())
    except cl.Error:  # OpenCL reports an empty list as an error.
        return []


def _preference(platform: Any) -> tuple[int, ...]:
    """Ranks CPU drivers. The schedules are tuned on PoCL, and the bundled 3.0 is the last resort among those."""
    if platform.name != _POCL:
        return (0,)
    return (1 if "PoCL 3.0-rc" in platform.version else 2,)


def _describe(device: Any, address: tuple[int, int], earlier_names: list[str]) -> DeviceInfo:
    kind: DeviceKind = "accel"
    if device.type & cl.device_type.CPU:
        kind = "cpu"
    elif device.type & cl.device_type.GPU:
        kind = "gpu"
    is_pocl = device.platform.name == _POCL
    flags = set(Path("/proc/cpuinfo").read_text().split()) if kind == "cpu" and is_pocl else set()
    return DeviceInfo(
        kind=kind,
        name=re.sub(r"^(pthread|cpu)-([a-z0-9-]+-)?", "", device.name.strip()),
        driver=f"{'PoCL' if is_pocl else device.platform.name} {device.driver_version}",
        address=address,
        units=device.max_compute_units,
        memory=device.global_mem_size,
        max_buffer=device.max_mem_alloc_size,
        alignment=device.mem_base_addr_align // 8,
        max_group=device.max_work_group_size,
        identity=_identity(device, earlier_names.count(device.name)),
        avx512=flags >= {*_AVX512F, "avx512vbmi"},
        avx512f=flags >= _AVX512F,
        capability=_capability(device),
    )


def _capability(device: Any) -> tuple[int, int]:
    if device.platform.name != "NVIDIA CUDA":
        return 0, 0
    return device.compute_capability_major_nv, device.compute_capability_minor_nv


def _identity(device: Any, namesakes: int) -> frozenset[str]:
    """Drivers agree on a chip's UUID or bus address where they report one, and otherwise on its name."""
    # pyopencl does not wrap these two queries, but its extension module links the library that answers them.
    query = ctypes.CDLL(cl._cl.__file__).clGetDeviceInfo
    found = {f"name:{device.name}#{namesakes}"}
    for label, extension, key in (("uuid", "cl_khr_device_uuid", _UUID), ("pci", "cl_khr_pci_bus_info", _PCI_BUS_INFO)):
        answer = ctypes.create_string_buffer(16)
        if extension in device.extensions:
            status = query(ctypes.c_void_p(device.int_ptr), key, ctypes.c_size_t(16), answer, None)
            if status == 0 and any(answer.raw):
                found.add(f"{label}:{answer.raw.hex()}")
    return frozenset(found)
