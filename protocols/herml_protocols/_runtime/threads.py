"""Work spread over a fixed number of threads, with BLAS held to one, and how it is stopped."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_Failures = dict[int, BaseException]  # by the item's position
# Those of every map that the running code is nested in.
_ENCLOSING_FAILURES: ContextVar[tuple[_Failures, ...]] = ContextVar(
    "enclosing_failures", default=()
)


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


class ProcessWideLimit:
    """The first holder sets the limit and the last restores it, whichever threads they are.

    `impose` sets it, and gives the function that restores it.
    """

    def __init__(self, impose: Callable[[], Callable[[], object]]) -> None:
        self._impose, self._holders = impose, 0
        self._renew_lock()
        if hasattr(os, "register_at_fork"):
            # A fork may copy the lock while another thread holds it.
            os.register_at_fork(after_in_child=self._renew_lock)

    def _renew_lock(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if self._holders == 0:
                self._restore = self._impose()
            self._holders += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders == 0:
                self._restore()


@ProcessWideLimit
def _one_blas_thread() -> Callable[[], object]:
    (limited := ExitStack()).enter_context(_libraries(True).limit(limits=1))
    # threadpoolctl ignores other threads until this one has left a `with` block.
    with _libraries(True).limit(limits=1):
        return limited.close


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold NumPy's and SciPy's BLAS to one thread; also a decorator.

    Two threaded BLAS pools under our own threads make small calls many times slower, and make
    rounding depend on the thread count.
    """
    with _one_blas_thread:
        per_thread = _libraries(False)
        with per_thread.limit(limits=1) if per_thread.lib_controllers else nullcontext():
            yield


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


class _Step(threading.local):
    held: list[BaseException] | None = None


_STEP = _Step()


def interrupt(reason: BaseException) -> None:
    """For a signal's handler: raise it now or, within `uninterrupted`, when that ends."""
    if _STEP.held is None:
        raise reason
    _STEP.held.append(reason)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """In a generator, this also covers what the caller does with the items."""
    _STEP.held = held = list[BaseException]()
    watching = _ENCLOSING_FAILURES.set(())
    try:
        yield
    finally:
        _STEP.held = None
        with suppress(ValueError):  # a generator that was dropped is closed in any context
            _ENCLOSING_FAILURES.reset(watching)
    if held:
        raise held[0]
