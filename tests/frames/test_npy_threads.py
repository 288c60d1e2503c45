"""An input and its golden are opened on different threads."""

import gc
import io
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from runner.frames.sources.tensors import npy_header


def test_headers_are_read_on_two_threads_while_garbage_is_collected():
    np.save(saved := io.BytesIO(), np.zeros((2, 3)))

    def shape(depth):
        return shape(depth - 1) if depth else npy_header(io.BytesIO(saved.getvalue())).shape

    def let_others_run(*_):
        time.sleep(1e-5)

    thresholds = gc.get_threshold()
    gc.callbacks.append(let_others_run)
    gc.set_threshold(5, 10**6)
    try:
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(shape, range(200))) == [(2, 3)] * 200
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(let_others_run)
