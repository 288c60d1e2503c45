"""Workers of one machine that see the same GPU."""

import numpy as np
import pytest

import runner
from runner.cluster.nodes import Node
from runner.cluster.placement import BusyDevices
from runner.compute.device import DeviceInfo, Inventory
from runner.sweep.records import Machine
from runner.task.devices import DeviceId
from tests.racks import started_rack


def node(address, host, *uuids):
    cards = [DeviceInfo("gpu", "card", "1", (0, 0), 1, 1, 1, 1, 1, frozenset([uuid])) for uuid in uuids]
    return Node(address, Machine(host, Inventory((0,), None, tuple(cards)), {}))


def test_a_card_is_busy_for_every_worker_that_sees_it():
    nodes = [node("1", "a", "x"), node("2", "a", "y", "x"), node("3", "a", "y"), node("4", "b", "x")]
    (busy := BusyDevices()).add(nodes[0], [DeviceId("gpu", 0), DeviceId("cpu", 0)])
    assert [sorted(map(str, busy.on(each))) for each in nodes] == [["cpu:0", "gpu:0"], ["gpu:1"], [], []]


def test_shards_take_turns_on_a_gpu(project, tmp_path_factory):
    if not any(line.startswith("gpu:") for line in project.cli("devices").out.splitlines()):
        pytest.skip("needs a GPU")
    np.save("in.npy", frames := np.random.default_rng(0).integers(0, 256, (120, 250, 401), np.uint8))
    np.save("golden.npy", frames[:, :, ::-1])
    keys = {"input": "in.npy", "pipeline": ["flip"], "output": "out.npy", "golden": "golden.npy", "shards": 3}
    with started_rack(tmp_path_factory.mktemp("rack"), with_gpus=True) as rack:
        result = runner.run(project.job(keys | {"devices": "gpu:0"}), cluster=rack.address).jobs[0].executors[0]
    assert (result.status, result.devices, result.golden.checked) == ("pass", ["gpu:0"], 120)
    assert np.array_equal(np.load("out.npy"), frames[:, :, ::-1])
