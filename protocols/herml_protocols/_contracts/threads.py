"""Work spread over a fixed number of threads."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextvars import ContextVar, copy_context
from typing import TypeVar

from .blas_limit import single_threaded_blas

Item = TypeVar("Item")
Result = TypeVar("Result")


_Failures = dict[int, BaseException]  # by the item's position
# Those of every map that the running code is nested in.
_ENCLOSING_FAILURES: ContextVar[tuple[_Failures, ...]] = ContextVar(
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
        failures: _Failures = {}
        watched = (*_ENCLOSING_FAILURES.get(), failures)
        helpers: list[threading.Thread] = []
        positions = iter(range(len(items)))

        @single_threaded_blas()
        def work() -> None:
            _ENCLOSING_FAILURES.set(watched)
            position = 0
            try:
                while not any(watched):
                    with self._lock:
                        position = next(positions, len(items))
                    if position == len(items):
                        return
                    if position + 1 < len(items) and self._claim():
                        helper = threading.Thread(target=copy_context().run, args=(help_out,))
                        helper.start()
                        helpers.append(helper)
                    results[position] = function(items[position])
            except CancelledError:
                return
            except BaseException as failure:
                failures[position] = failure

        def help_out() -> None:
            work()
            self._adjust(+1)

        copy_context().run(work)
        self._adjust(+1)  # lend this core while it only waits
        try:
            for helper in helpers:
                helper.join()
        except BaseException as interrupt:
            failures[-1] = interrupt
            raise
        finally:
            self._adjust(-1)
        if failures:
            raise failures[min(failures)]  # the one that a single thread would have met
        if len(results) < len(items):
            raise CancelledError  # an enclosing map has failed, and will raise its own error
        return [results[position] for position in range(len(items))]
