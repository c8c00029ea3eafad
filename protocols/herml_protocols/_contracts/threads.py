"""Threads: work spread over a fixed number of cores, with BLAS held to one thread under it."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _blas_libraries() -> Any:
    import scipy.linalg  # noqa: F401  (threadpoolctl sees only the libraries already loaded)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _BlasLimit:
    """The limit is process-wide, so the first caller sets it and the last one restores it."""

    def __init__(self) -> None:
        self._holders = 0
        self._limit: Any = None
        self.renew_lock()

    def renew_lock(self) -> None:
        self._lock = threading.Lock()

    def acquire(self) -> None:
        with self._lock:
            if self._holders == 0:
                self._limit = _blas_libraries().limit(limits=1)
            self._holders += 1

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders == 0:
                self._limit.restore_original_limits()


_BLAS_LIMIT = _BlasLimit()
if hasattr(os, "register_at_fork"):
    # A fork may copy the lock while another thread holds it.
    os.register_at_fork(after_in_child=_BLAS_LIMIT.renew_lock)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold NumPy's and SciPy's BLAS to one thread; also a decorator.

    Two threaded BLAS pools under our own threads make small calls many times slower, and make
    rounding depend on the thread count.
    """
    _BLAS_LIMIT.acquire()
    try:
        yield
    finally:
        _BLAS_LIMIT.release()


# One list of failures for each map that the running code is nested in.
_ENCLOSING_FAILURES: ContextVar[tuple[list[BaseException], ...]] = ContextVar(
    "enclosing_failures", default=()
)


class Cores:
    """A budget of busy threads, shared by nested maps.

    The caller works through its own items and starts a helper whenever a core is free. So nesting
    cannot deadlock, an inner map takes up the cores that an outer one leaves, and no thread
    outlives its map to be lost in a fork.
    """

    def __init__(self, count: int) -> None:
        self._free = count - 1
        self._lock = threading.Lock()

    def _claim(self) -> bool:
        with self._lock:
            available = self._free > 0
            self._free -= available
            return available

    def _adjust(self, change: int) -> None:
        with self._lock:
            self._free += change

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        results: dict[int, Result] = {}
        failures: list[BaseException] = []
        watched = (*_ENCLOSING_FAILURES.get(), failures)
        helpers: list[threading.Thread] = []
        positions = iter(range(len(items)))

        def work() -> None:
            _ENCLOSING_FAILURES.set(watched)
            try:
                while not any(watched):
                    with self._lock:
                        position = next(positions, None)
                    if position is None:
                        return
                    if position + 1 < len(items) and self._claim():
                        helper = threading.Thread(target=copy_context().run, args=(help_out,))
                        helper.start()
                        helpers.append(helper)
                    results[position] = function(items[position])
            except BaseException as failure:
                failures.append(failure)

        def help_out() -> None:
            work()
            self._adjust(+1)

        copy_context().run(work)
        self._adjust(+1)  # lend this core while it only waits
        try:
            for helper in helpers:
                helper.join()
        except BaseException as interrupt:
            failures.append(interrupt)
            raise
        finally:
            self._adjust(-1)
        if failures:
            raise failures[0]
        if len(results) < len(items):
            raise CancelledError  # an enclosing map has failed, and will raise its own error
        return [results[position] for position in range(len(items))]
