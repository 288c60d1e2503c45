from dataclasses import replace

import pytest

from runner.compute.device import DeviceInfo, Inventory
from runner.compute.probe import same_chip
from runner.errors import JobError, Place
from runner.job.device_names import read_devices
from runner.report.text import device_list
from runner.task.devices import assign_devices

CPU = DeviceInfo("cpu", "a CPU", "PoCL", (0, 0), 4, 1 << 33, 1 << 31, 128, 4096)
GPU = replace(CPU, kind="gpu", name="a card", identity=frozenset({"uuid:1"}))


def shares(requests, gpus, limit="auto", quota=None):
    machine = Inventory((2, 3, 6, 7), CPU, (GPU,) * gpus, quota=quota)
    named = [(f"e{at}", read_devices(wish), Place("job")) for at, wish in enumerate(requests)]
    return assign_devices(named, machine, read_devices(limit))


@pytest.mark.parametrize(
    ("requests", "gpus", "limit", "expected"),
    [
        (["auto"], 0, "auto", ["cpu:0-3"]),
        (["auto"] * 2, 4, "auto", ["gpu:0-1", "gpu:2-3"]),
        (["auto"] * 3, 1, "auto", ["gpu:0", "cpu:0-1", "cpu:2-3"]),
        (["auto", "gpu:0", "cpu:1"], 1, "auto", ["cpu:0, cpu:2-3", "gpu:0", "cpu:1"]),
        (["auto"] * 5, 0, "auto", ["cpu:0", "cpu:1", "cpu:2", "cpu:3", "cpu:0"]),
        (["auto"] * 2, 1, "gpu", ["gpu:0", "gpu:0"]),
        (["auto", "gpu"], 2, "cpu:2-3", ["cpu:2-3", "gpu:0-1"]),
    ],
)
def test_shares(requests, gpus, limit, expected):
    assert [device_list(share.labels) for share in shares(requests, gpus, limit)] == expected


@pytest.mark.parametrize(
    ("requests", "quota", "threads"),
    [
        (["auto"], None, [4]),
        (["auto"], 2, [2]),
        (["auto"], 9, [4]),
        (["auto"] * 2, 2, [1, 1]),
        (["cpu:0-1"], 2, [2]),
        (["cpu:0-2", "cpu:3"], 1, [1, 1]),
    ],
)
def test_a_jobs_executors_share_a_cpu_quota(requests, quota, threads):
    found = shares(requests, 0, quota=quota)
    assert [share.kernel_threads for share in found] == [share.devices[0].units for share in found] == threads


def test_cores_are_those_the_process_may_use_and_a_card_reads_on_the_spare_ones():
    assert [share.cores for share in shares(["cpu:1-2", "gpu:0"], 1)] == [(3, 6), (2, 7)]


@pytest.mark.parametrize(
    ("requests", "message"),
    [
        (["cpu:0-1", "cpu:1"], "cpu:1 is taken by both 'e0' and 'e1'"),
        (["gpu", "gpu:0"], "gpu:0 is taken by both"),
        (["gpu:1"], "there is no gpu:1"),
        (["cpu:2-4"], "this process has 4 cores"),
        (["accel"], "there is no accel"),
    ],
)
def test_an_overlap_or_a_missing_device_is_an_error(requests, message):
    with pytest.raises(JobError, match=message):
        shares(requests, 1)


def test_one_chip_under_two_drivers_is_one_device():
    assert same_chip(GPU, replace(GPU, address=(1, 0)))
    assert not same_chip(GPU, replace(GPU, address=(1, 0), identity=frozenset({"uuid:2"})))
