"""Lists and tests the OpenCL devices. This loads drivers, so it runs in a process of its own."""

import ctypes
import os
import re
import shutil
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from runner.compute.advice import cpu_driver_advice
from runner.compute.device import DeviceInfo, DeviceKind, Inventory
from runner.compute.opencl import cl, open_device
from runner.cores import cpu_quota, usable_cores
from runner.errors import RunnerError

_POCL, _NVIDIA, _INTEL_CPU = "Portable Computing Language", "NVIDIA CUDA", "Intel(R) OpenCL"
_MESA = ("rusticl", "Clover")
_UUID, _PCI_BUS_INFO, _TOPOLOGY_AMD = 0x106A, 0x410F, 0x4037
_TOPOLOGY_IS_PCIE = 1
_AVX512F = {"avx512f", "avx512bw", "avx512vl", "avx512dq"}


class _DeviceListing(NamedTuple):
    """A chip as one driver lists it. `problem` says why it cannot run the built-in kernels, if it cannot."""

    info: DeviceInfo
    problem: str | None
    preference: int


def take_inventory() -> Inventory:
    """Returns the machine's devices. Of several drivers that offer one chip, the best usable one is chosen."""
    chips, problems = list[list[_DeviceListing]](), []
    for platform_index, platform in enumerate(_list_or_empty(cl.get_platforms)):
        devices = _list_or_empty(platform.get_devices)
        if not devices:
            problems.append(f"The OpenCL platform '{platform.name}' has no device: is its kernel driver loaded?")
        for index, device in enumerate(devices):
            info = _describe(device, (platform_index, index), [d.name for d in devices[:index]])
            chip = next((each for each in chips if all(same_chip(info, other.info) for other in each)), None)
            if chip is None:
                chips.append(chip := [])
            chip.append(_DeviceListing(info, _missing_requirement(device), _preference(platform, info)))
    chosen = [max(chip, key=lambda each: (not each.problem, each.preference)) for chip in chips]
    cpu = next((each.info for each in chosen if each.info.is_cpu), None)
    cards = tuple(each.info for each in chosen if not each.info.is_cpu)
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
    inventory = Inventory(tuple(sorted(os.sched_getaffinity(0))), cpu, cards, tuple(problems), quota=cpu_quota())
    for each in chosen:
        if each.problem:
            inventory = inventory.with_unusable(each.info, each.problem)
    return inventory


def same_chip(a: DeviceInfo, b: DeviceInfo) -> bool:
    """Returns whether two devices are one chip. All CPU devices are, since they share the machine's cores."""
    if a.is_cpu or b.is_cpu:
        return a.is_cpu and b.is_cpu
    if a.address[0] == b.address[0]:
        return False
    for label in ("pci:", "bus:"):  # Where both give an address, two cards of the same name are told apart by it.
        ours, theirs = ({entry for entry in each.identity if entry.startswith(label)} for each in (a, b))
        if ours and theirs:
            return ours == theirs
    return bool(a.identity & b.identity)


def try_compiler(info: DeviceInfo) -> None:
    """Builds and runs a trivial kernel, or raises RunnerError. A driver can list a device and still fail at that."""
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


def _list_or_empty(query: Any) -> list[Any]:
    try:
        return list(query())
    except cl.Error:  # OpenCL reports an empty list as an error.
        return []


def _missing_requirement(device: Any) -> str | None:
    """Returns what the built-in kernels need and the device reports that it lacks, if anything. Builds nothing."""
    # OpenCL 1.0 has no query for the version of the language.
    language = "1.0" if device.version.startswith("OpenCL 1.0") else device.opencl_c_version
    if (version := re.search(r"(\d+)\.(\d+)", language)) and tuple(map(int, version.groups())) < (1, 2):
        return f"they need OpenCL C 1.2, and it has {version[0]}"
    if not device.available:
        return "its driver reports it as unavailable"
    if not device.compiler_available:
        return "its driver has no compiler"
    if device.profile == "EMBEDDED_PROFILE" and "cles_khr_int64" not in device.extensions:
        return "it has no 64-bit integers"
    return None if device.endian_little else "it is big-endian"


def _preference(platform: Any, info: DeviceInfo) -> int:
    """Ranks the drivers of one chip, higher being better.

    The CPU schedules are tuned on PoCL. An installed PoCL ranks above the bundled 3.0, which is older.
    """
    if platform.name == _POCL and info.is_cpu:
        return 3 if "PoCL 3.0-rc" in platform.version else 4
    return 2 if info.is_known_driver else 0 if platform.name in _MESA else 1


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
        units=min(device.max_compute_units, usable_cores()) if kind == "cpu" else device.max_compute_units,
        memory=device.global_mem_size,
        max_buffer=device.max_mem_alloc_size,
        alignment=device.mem_base_addr_align // 8,
        max_group=device.max_work_group_size,
        identity=_identity(device, earlier_names.count(device.name)),
        avx512=flags >= {*_AVX512F, "avx512vbmi"},
        avx512f=flags >= _AVX512F,
        vnni="avx512_vnni" in flags,
        capability=_capability(device),
        uses_wgmma=_capability(device) == (9, 0) and os.environ.get("RUNNER_WGMMA") != "0",
        can_divide_exactly=bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        max_items=tuple(device.max_work_item_sizes),
        local_memory=device.local_mem_size,
        # Testing for Clang would not do: rusticl uses Clang too, and crashes on code with its vector extensions.
        is_known_driver=device.platform.name in ((_POCL, _INTEL_CPU) if kind == "cpu" else (_NVIDIA,)),
    )


def _capability(device: Any) -> tuple[int, int]:
    if device.platform.name != _NVIDIA:
        return 0, 0
    return device.compute_capability_major_nv, device.compute_capability_minor_nv


def _identity(device: Any, same_name_count: int) -> frozenset[str]:
    """Returns the labels by which a chip is recognised across drivers.

    Drivers agree on a chip's UUID or bus address where they report one, and otherwise on its name. `same_name_count` is
    the number of earlier devices of the platform that have the same name.
    """
    found, slot = {f"name:{device.name}#{same_name_count}"}, None
    if uuid := _query(device, "cl_khr_device_uuid", _UUID, 16):
        found.add(f"uuid:{uuid.hex()}")
    if pci := _query(device, "cl_khr_pci_bus_info", _PCI_BUS_INFO, 16):
        found.add(f"pci:{pci.hex()}")
        _domain, *slot = struct.unpack("4I", pci)
    elif topology := _query(device, "cl_amd_device_attribute_query", _TOPOLOGY_AMD, 24):
        kind, *numbers = struct.unpack("I17x3B", topology)
        slot = numbers if kind == _TOPOLOGY_IS_PCIE else None
    if slot:  # The bus, the device and the function. AMD's own drivers leave out the PCI domain.
        found.add("bus:{:04x}:{:02x}:{:02x}.{:x}".format(device.vendor_id, *slot))
    return frozenset(found)


def _query(device: Any, extension: str, key: int, nbytes: int) -> bytes | None:
    """Returns the answer to an extension's query, unless the driver has none or leaves it blank."""
    if extension not in device.extensions:
        return None
    # pyopencl does not wrap all of these queries, so they go to clGetDeviceInfo in the OpenCL library that its private
    # extension module `_cl` links. Any release may move that module, so pyproject.toml bounds pyopencl's version.
    query, answer = ctypes.CDLL(cl._cl.__file__).clGetDeviceInfo, ctypes.create_string_buffer(nbytes)
    status = query(ctypes.c_void_p(device.int_ptr), key, ctypes.c_size_t(nbytes), answer, None)
    return answer.raw if status == 0 and any(answer.raw) else None
