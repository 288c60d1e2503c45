import threading

import pytest

from runner.threads import ThreadPool
from tests.conftest import wait_until


def named(name):
    return [each for each in threading.enumerate() if each.name == name]


def test_results_and_errors_reach_every_caller():
    pool = ThreadPool("results", 3)
    squares, failed = [pool.begin(lambda at=at: at * at) for at in range(500)], pool.begin(lambda: 1 / 0)
    assert [each() for each in squares * 2] == [at * at for at in range(500)] * 2
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            failed()
    assert len(named("results")) <= 3
    pool.close()


def test_all_threads_work_at_once_also_after_they_were_idle():
    pool, together = ThreadPool("together", 4), threading.Barrier(4, timeout=30)
    for _ in range(20):
        assert sorted(each() for each in [pool.begin(together.wait) for _ in range(4)]) == [0, 1, 2, 3]
    pool.close()


def test_a_closed_pool_does_its_work_in_order_and_its_threads_end():
    pool, done = ThreadPool("closed", 1), []
    for at in range(100):
        pool.run(lambda at=at: done.append(at))
    pool.close()
    wait_until(lambda: not named("closed"))
    assert done == list(range(100))
    assert pool.begin(lambda: 7)() == 7
