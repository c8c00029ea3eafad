"""Work spread over a fixed number of threads."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextvars import ContextVar, copy_context
from typing import Generic, TypeVar

from .blas_limit import single_threaded_blas

Item = TypeVar("Item")
Result = TypeVar("Result")


_Failures = dict[int, BaseException]  # by the item's position
# Those of every map that the running code is nested in.
_ENCLOSING_FAILURES: ContextVar[tuple[_Failures, ...]] = ContextVar(
    "enclosing_failures", default=()
)


def raise_if_cancelled() -> None:
    """Call this within long work, so that it stops once another thread is interrupted or fails."""
    if any(_ENCLOSING_FAILURES.get()):
        raise CancelledError


class Cores:
    """A budget of busy threads, shared by nested maps.

    The caller works through its own items and starts a helper whenever a core is free. So nesting
    cannot deadlock, an inner map takes up the cores that an outer one leaves, and no thread
    outlives its map to be lost in a fork.
    """

    def __init__(self, count: int) -> None:
        self._free = count - 1
        self._lock = threading.Lock()

    def claim(self) -> bool:
        with self._lock:
            available = self._free > 0
            self._free -= available
            return available

    def adjust(self, change: int) -> None:
        with self._lock:
            self._free += change

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return _Map(self, function, items).run()


class _Map(Generic[Item, Result]):
    """One call of `Cores.map`.

    Closures that start each other would form a cycle, which keeps the caller's large arrays alive
    until the next full garbage collection.
    """

    def __init__(
        self, cores: Cores, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> None:
        self._cores, self._function, self._items = cores, function, items
        self._results: dict[int, Result] = {}
        self._failures: _Failures = {}
        self._watched = (*_ENCLOSING_FAILURES.get(), self._failures)
        self._helpers: list[threading.Thread] = []
        self._positions = iter(range(len(items)))
        self._lock = threading.Lock()

    def run(self) -> list[Result]:
        copy_context().run(self._work)
        self._cores.adjust(+1)  # lend this core while it only waits
        try:
            for helper in self._helpers:
                helper.join()
        except BaseException as interrupt:
            self._failures[-1] = interrupt
            raise
        finally:
            self._cores.adjust(-1)
        if self._failures:
            raise self._failures[min(self._failures)]  # the one that a single thread would meet
        if len(self._results) < len(self._items):
            raise CancelledError  # an enclosing map has failed, and will raise its own error
        return [self._results[position] for position in range(len(self._items))]

    @single_threaded_blas()
    def _work(self) -> None:
        _ENCLOSING_FAILURES.set(self._watched)
        position, count = 0, len(self._items)
        try:
            while not any(self._watched):
                with self._lock:
                    position = next(self._positions, count)
                if position == count:
                    return
                if position + 1 < count and self._cores.claim():
                    helper = threading.Thread(target=copy_context().run, args=(self._help,))
                    helper.start()
                    self._helpers.append(helper)
                self._results[position] = self._function(self._items[position])
        except CancelledError:
            return
        except BaseException as failure:
            self._failures[position] = failure

    def _help(self) -> None:
        self._work()
        self._cores.adjust(+1)
