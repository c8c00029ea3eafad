"""What a host lends to methods, and the default that runs on this machine."""

import operator
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from .._runtime.limits import usable_cores, usable_memory
from .._runtime.threads import Cores, Item, Result
from .arrays import State
from .errors import HermlError

_CACHE_SHARE = 0.75
_MOST_SPOOLED = 8  # times the limit; working buffers grow with what is spooled


class Context(Protocol):
    """What the host lends. Methods start no pool and draw no bar themselves."""

    @property
    def seed(self) -> int:
        """The source of all of a method's randomness."""

    @property
    def memory_limit(self) -> int:
        """The bytes that the work may hold at once."""

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Apply `function` to every item, perhaps in parallel, and give the results in order.

        `function` may run in another process, so it must return its work, not write it to shared
        arrays. It may call `map` itself.
        """

    def map_here(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """As `map`, but always in this process: for short tasks, and for work done in place."""

    def cached(self, key: str, compute: Callable[[], State]) -> State:
        """The state kept under `key`, or else `compute()`, which the host may then keep.

        `key` must cover the data and every setting. The host adds the code's version.
        """

    def progress(self, label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        """Announce `total` steps of work, and give a function that reports steps done."""


class LocalContext:
    """Threads on this machine, with no cache and no display. Subclass it to add either.

    `jobs` and `memory_limit` (bytes) default to all that this process may use.
    """

    def __init__(
        self, *, jobs: int | None = None, seed: int = 0, memory_limit: int | None = None
    ) -> None:
        if jobs is not None and jobs < 1:
            raise HermlError(f"The number of jobs must be at least 1, not {jobs}.")
        if seed < 0:
            raise HermlError(f"The seed must be 0 or more, not {seed}.")
        self.jobs = operator.index(jobs or usable_cores())
        self.seed = operator.index(seed)
        self.memory_limit: int = memory_limit or usable_memory()
        self._cores = Cores(self.jobs)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return self.map_here(function, items)

    def map_here(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return self._cores.map(function, list(items))

    def cached(self, key: str, compute: Callable[[], State]) -> State:
        return compute()

    def progress(self, label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        return nullcontext(lambda steps: None)


def require_memory(
    ctx: Context, size: float, purpose: str, remedy: str, *, spooled: bool = False
) -> None:
    """Refuse work of `size` bytes that the context's limit cannot hold, before it starts.

    What a `Spool` holds may exceed the limit, but must fit the system's file cache to be of use.
    """
    if spooled and size > (cache := _CACHE_SHARE * usable_memory()):
        raise HermlError(
            f"{purpose} would take about {_in_units(size)} of memory, and this machine can map "
            f"{_in_units(cache)}. {remedy}."
        )
    if size > ctx.memory_limit * (_MOST_SPOOLED if spooled else 1):
        raise HermlError(
            f"{purpose} would take about {_in_units(size)} of memory, and the limit is "
            f"{_in_units(ctx.memory_limit)}. {remedy}, or raise --memory."
        )


def _in_units(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.3g} MB"
