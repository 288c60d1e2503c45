"""The rules for lost nodes, without a real cluster."""

from types import SimpleNamespace

import pytest

from runner.cluster.connection import RemoteCall
from runner.cluster.work_queue import REPLACEMENT_SECONDS, WorkQueue


@pytest.fixture
def cluster():
    return SimpleNamespace(failure=None)


@pytest.fixture
def queue(cluster):
    queue = WorkQueue(cluster, noun="run", requirement="its devices")
    queue.ready += ["a", "b"]
    return queue


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr("runner.cluster.work_queue.time", clock)
    return clock


def lose(queue, work):
    queue.record_start(work, call := RemoteCall("node", "key", is_over=True))
    assert list(queue.take_ended()) == [(work, call)] and call.is_lost
    return queue.retry(work, call.node)


def test_lost_work_goes_first_until_it_has_lost_three_nodes(queue):
    for _ in range(2):
        assert lose(queue, "b") == (True, "node was lost, so its run goes to another node")
        assert queue.ready == ["b", "a"]
    assert lose(queue, "a").is_retried
    assert lose(queue, "b") == (False, "3 nodes in a row were lost while they ran it")
    assert (queue.ready, queue.running) == (["a"], {})


def test_progress_resets_the_count_of_losses(queue):
    assert lose(queue, "a").is_retried and lose(queue, "a").is_retried
    queue.record_progress("a")
    assert [lose(queue, "a").is_retried for _ in range(3)] == [True, True, False]


def test_the_wait_for_a_node_is_timed_for_each_item(queue, clock):
    assert queue.reason_to_stop_waiting(False, "a") is None
    clock.now += REPLACEMENT_SECONDS + 1
    assert queue.reason_to_stop_waiting(False, "b") is None
    assert queue.reason_to_stop_waiting(False, "a") == "no node with its devices is left"


@pytest.mark.parametrize(
    "reset", [lambda queue: queue.reason_to_stop_waiting(True, "a"), lambda queue: lose(queue, "a")]
)
def test_the_wait_begins_again_after_there_was_a_node(queue, clock, reset):
    queue.reason_to_stop_waiting(False, "a")
    clock.now += REPLACEMENT_SECONDS + 1
    reset(queue)
    assert queue.reason_to_stop_waiting(False, "a") is None


def test_nothing_waits_for_a_lost_scheduler(queue, cluster):
    cluster.failure = "the scheduler no longer answers"
    assert queue.reason_to_stop_waiting(has_node=False) == cluster.failure
