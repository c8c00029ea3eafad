"""Threads may open `.npy` files at once, even while the garbage collector runs finalisers."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from herml_protocols._runtime.store import mapped


def test_a_collection_within_one_header_does_not_disturb_another(tmp_path):
    def shape(depth):  # the fault shows between threads whose stacks differ in depth
        return shape(depth - 1) if depth else mapped(tmp_path / "a.npy").shape

    np.save(tmp_path / "a.npy", np.zeros((2, 3)))
    thresholds = gc.get_threshold()
    gc.callbacks.append(lambda *_: time.sleep(1e-5))
    gc.set_threshold(5, 10**6, 10**6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(shape, range(60))) == {(2, 3)}
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.pop()
