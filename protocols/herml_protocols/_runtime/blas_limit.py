"""BLAS held to one thread while our own threads run."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any


@cache
def _libraries(process_wide: bool) -> Any:
    """The loaded BLAS libraries whose limit is one for the process, or else one for each thread."""
    import scipy.linalg  # noqa: F401  (threadpoolctl sees only the libraries already loaded)
    from threadpoolctl import ThreadpoolController

    blas = ThreadpoolController().select(user_api="blas")
    paths = [
        pool["filepath"]
        for pool in blas.info()
        if (pool["internal_api"] != "mkl" and pool.get("threading_layer") != "openmp")
        == process_wide
    ]
    return blas.select(filepath=paths)


class _ProcessWideLimit:
    """The first holder sets the limit and the last restores it, whichever threads they are."""

    def __init__(self) -> None:
        self._holders = 0
        self._limit: Any = None
        self.renew_lock()

    def renew_lock(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if self._holders == 0:
                self._limit = _libraries(True).limit(limits=1)
                # threadpoolctl ignores other threads until this one has left a `with` block.
                with _libraries(True).limit(limits=1):
                    pass
            self._holders += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders == 0:
                with self._limit:  # leaving it restores the old limit
                    pass


_PROCESS_WIDE_LIMIT = _ProcessWideLimit()
if hasattr(os, "register_at_fork"):
    # A fork may copy the lock while another thread holds it.
    os.register_at_fork(after_in_child=_PROCESS_WIDE_LIMIT.renew_lock)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold NumPy's and SciPy's BLAS to one thread; also a decorator.

    Two threaded BLAS pools under our own threads make small calls many times slower, and make
    rounding depend on the thread count.
    """
    with _PROCESS_WIDE_LIMIT:
        per_thread = _libraries(False)
        with per_thread.limit(limits=1) if per_thread.lib_controllers else nullcontext():
            yield
