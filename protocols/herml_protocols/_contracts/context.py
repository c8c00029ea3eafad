"""What a host lends to methods."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

from .arrays import State

Item = TypeVar("Item")
Result = TypeVar("Result")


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
