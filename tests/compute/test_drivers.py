"""Which devices are offered, under drivers that this machine lacks."""

import json
import os
import struct
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from runner.compute import probe
from runner.compute.device import Inventory
from runner.compute.opencl import cl
from runner.errors import JobError, Place, RunnerError
from runner.executor.device_trial import try_device
from runner.frames.spec import TensorSpec
from runner.job.device_names import read_devices
from runner.stages.lut.stage import Lut
from runner.supervisor import inventory
from runner.task.devices import assign_devices, lock_names
from tests import files, harness
from tests.nn.models import Onnx, normal
from tests.streaming import streamed

POCL, ROCM, RUSTICL = "Portable Computing Language", "AMD Accelerated Parallel Processing", "rusticl"
CLOVER = {"opencl_c_version": "OpenCL C 1.1 ", "version": "OpenCL 1.1 Mesa 22.3.6"}


def device(name, kind=cl.device_type.GPU, **facts):
    usual = {"version": "OpenCL 3.0", "opencl_c_version": "OpenCL C 1.2", "driver_version": "1", "vendor_id": 0x1002}
    usual |= {"available": 1, "compiler_available": 1, "endian_little": 1, "profile": "FULL_PROFILE", "extensions": ""}
    usual |= {"max_compute_units": 8, "global_mem_size": 1 << 32, "max_mem_alloc_size": 1 << 30, "answers": {}}
    usual |= {"mem_base_addr_align": 1024, "max_work_group_size": 256, "max_work_item_sizes": [256] * 3}
    return SimpleNamespace(name=name, type=kind, local_mem_size=1 << 16, single_fp_config=0, **usual | facts)


def cpu(**facts):
    return device("a CPU", cl.device_type.CPU, **facts)


def under_rocm(bus):
    """The layout is that of cl_device_topology_amd: a type, 17 unused bytes, the bus, the device and the function."""
    return device("gfx1100", answers={0x4037: bytes([1, 0, 0, 0, *[0] * 17, bus, 0, 0])})


def under_mesa(bus, domain=0, **facts):
    return device("AMD Radeon RX 7900 XTX", answers={0x410F: struct.pack("4I", domain, bus, 0, 0)}, **facts)


@pytest.fixture
def machine(monkeypatch):
    def with_drivers(*drivers):
        platforms = [SimpleNamespace(name=name, version="", get_devices=devices.copy) for name, devices in drivers]
        for platform in platforms:
            for each in platform.get_devices():
                each.platform = platform
        monkeypatch.setattr(cl, "get_platforms", lambda: platforms)
        monkeypatch.setattr(probe, "_query", lambda device, extension, key, nbytes: device.answers.get(key))
        return probe.take_inventory()

    return with_drivers


def taken(wish, found):
    return [each.driver for each in assign_devices([("e", read_devices(wish), Place("job"))], found, ())[0].devices]


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        (CLOVER, "they need OpenCL C 1.2, and it has 1.1"),
        ({"version": "OpenCL 1.0 old"}, "it has 1.0"),
        ({"compiler_available": 0}, "no compiler"),
        ({"available": 0}, "unavailable"),
        ({"profile": "EMBEDDED_PROFILE"}, "no 64-bit integers"),
    ],
)
def test_auto_leaves_a_gpu_that_cannot_run_the_kernels(machine, facts, reason):
    found = machine(("Clover", [device("old", **facts)]), (POCL, [cpu()]))
    assert taken("auto", found) == ["PoCL 1"]
    with pytest.raises(JobError, match=f"there is no gpu:0: no such working .*old .Clover 1. cannot run .*{reason}"):
        taken("gpu:0", found)


def test_a_chip_goes_by_the_driver_that_works(machine):
    found = machine(("Clover", [device("a card", **CLOVER), cpu(**CLOVER)]), (RUSTICL, [device("a card"), cpu()]))
    assert (taken(["gpu", "cpu"], found), found.unusable) == (["rusticl 1"] * 2, ())


@pytest.mark.parametrize("order", [1, -1])
def test_an_amd_card_under_two_drivers_counts_once(machine, order):
    drivers = [(RUSTICL, [under_mesa(0xC3), under_mesa(3), under_mesa(9)]), (ROCM, [under_rocm(3), under_rocm(0xC3)])]
    found = machine(*drivers[::order])
    assert sorted(taken("gpu", found)) == [f"{ROCM} 1", f"{ROCM} 1", "rusticl 1"]


def test_cards_that_share_a_bus_number_or_a_name_stay_apart(machine):
    in_domains = machine((RUSTICL, [under_mesa(0, 1), under_mesa(0, 2)]), (ROCM, [under_rocm(0), under_rocm(0)]))
    assert len({name for unit, name in lock_names(in_domains).items() if unit.kind == "gpu"}) == 2
    assert len(in_domains.cards) == 2
    assert len(machine((RUSTICL, [under_mesa(3, vendor_id=0x8086)]), (ROCM, [under_rocm(3)])).cards) == 2
    assert len(machine((RUSTICL, [under_mesa(3)]), (RUSTICL, [under_mesa(4)])).cards) == 2


@pytest.mark.parametrize(("driver", "is_portable"), [(POCL, False), ("Intel(R) OpenCL", False), (RUSTICL, True)])
def test_only_known_cpu_drivers_get_clangs_extensions(machine, tmp_path, driver, is_portable):
    g = Onnx(x=(1, 3, 32, 32))
    made = g.Conv(g.Conv("x", normal(0, 32, 3, 1, 1)), normal(1, 32, 1, 3, 3), group=32)
    model = g.save(tmp_path / "a.onnx", g.Conv(g.Conv(made, normal(2, 64, 32, 3, 3)), normal(3, 8, 64, 1, 1)))
    stages = [{"lut": {"gamma": 2}}, {"recursive_gaussian": {"sigma": 2}}, "to_tensor", {"network": {"model": model}}]
    plan = harness.parse(stages).plan(TensorSpec("uint8", (32, 32, 3)), machine((driver, [cpu()])).cpu, 1)
    assert {"#define CPU 1" not in step.program.source for step in plan.steps} == {is_portable}


def test_a_cpu_under_an_unknown_driver_runs_the_portable_schedules(project, monkeypatch):
    monkeypatch.setitem(harness.schedules(), "unknown", replace(harness.schedules()["cpu"], is_known_driver=False))
    # The second batch begins at an odd address in the file, which these kernels must not read in place.
    np.save("a.npy", clip := np.random.default_rng(0).integers(0, 256, (6, 1001, 1001), np.uint8))
    invert = [{"lut": {"table": list(range(255, -1, -1))}}]
    np.testing.assert_array_equal(streamed(invert, files.source(path="a.npy"), ["unknown"], batch=3)[0], 255 - clip)


def test_a_driver_that_builds_only_trivial_kernels_does_not_work(project):
    # With this option PoCL's compiler stands in for one that has only OpenCL C 1.1, though it claims more.
    environment = os.environ | {"POCL_EXTRA_BUILD_FLAGS": "-cl-std=CL1.1", "XDG_CACHE_HOME": str(project / "cache")}
    if not harness.schedules()["cpu"].driver.startswith("PoCL"):
        pytest.skip("needs PoCL")
    listing = json.loads(project.cli("devices", "--json", env=environment).out)
    assert {each["works"] for each in listing["devices"] if each["kind"] == "cpu"} == {False}
    assert "cannot run the built-in kernels: " in listing["problems"][-1]


def test_a_device_that_makes_wrong_pixels_does_not_work(monkeypatch):
    try_device(harness.schedules()["cpu"])
    monkeypatch.setattr(Lut, "reference", lambda self, spec, frame: frame)
    with pytest.raises(RunnerError, match="wrong pixels"):
        try_device(harness.schedules()["cpu"])


def test_a_card_under_an_unknown_driver_is_tried_until_it_has_passed(project, monkeypatch):
    known = harness.schedules()["gpu-on-cpu"]
    unknown, tried, answers = replace(known, name="new", is_known_driver=False), [], ["no build", ""]

    def ask(launcher, function, *args):
        tried.extend(each.name for each in args)
        if args and (problem := answers.pop(0)):
            raise RunnerError(problem)
        return None if args else Inventory((0,), None, (known, unknown))

    monkeypatch.setenv("XDG_CACHE_HOME", str(project / "cache"))
    monkeypatch.setattr(inventory, "ask", ask)
    assert [len(inventory.take_inventory(None).cards) for _ in range(3)] == [1, 2, 2]
    assert tried == ["new", "new"]
    answers[:] = ["", "crashed", "crashed"]
    assert [inventory.take_inventory(None, try_all).unusable for try_all in (True, False)] == [(unknown,)] * 2
